"""A handler that does what its event's "do" says, on AWS's client for Python."""

import random

from snapshot_restore_py import register_after_restore, register_before_snapshot

first, calls, hooks = random.getrandbits(63), [], []
register_before_snapshot(lambda: hooks.append("before"))
register_after_restore(lambda: hooks.append("after"))


class OutOfStock(Exception):
    pass


def handler(event, context):
    calls.append(event)
    if isinstance(event, bytes):
        return event[::-1]
    match event.get("do"):
        case "draw":
            return [first, random.getrandbits(63)]
        case "count":
            return len(calls)
        case "hooks":
            return hooks
        case "context":
            left = context.get_remaining_time_in_millis() / 1000
            caller = context.identity.cognito_identity_id
            return [context.aws_request_id, context.invoked_function_arn, caller, left]
        case "fail":
            raise OutOfStock("private " * 20_000)
        case "infinity":
            return [float("-inf")]
    return event["value"]
