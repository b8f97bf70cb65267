"""Changes a monitor call from a second vCPU while the first one makes it."""

import os
import signal
import time
from collections.abc import Callable
from functools import partial

from wallet.guest._device import Op

from testkit.guest.caller import Caller
from testkit.guest.core_calls import PVALIDATE, core


def race(caller: Caller, address: int, values: list[int], attempt: Callable, enough: int) -> set:
    """Makes attempts on one vCPU while the other flips the word at `address` between `values`."""
    words, at = caller.words, caller.place(address) // 8
    words[at] = values[0]
    if not (racer := os.fork()):
        os.sched_setaffinity(0, [1])
        signal.alarm(300)
        while True:
            for value in values:
                words[at] = value
    os.sched_setaffinity(0, [0])
    outcomes, deadline = {}, time.monotonic() + 120
    while len(outcomes) < 2 or min(outcomes.values()) < enough:
        if time.monotonic() > deadline:
            break
        outcome = attempt()
        outcomes[outcome] = outcomes.get(outcome, 0) + 1
    os.kill(racer, signal.SIGKILL)
    os.wait()
    return set(outcomes)


def race_five_calls(
    caller: Caller, secrets: int, code: int, requests: list[bytes]
) -> tuple[list[set], list[bytes]]:
    """Each race's outcomes, and the replies to `requests`. `secrets` and `code` are pages."""
    lay_out, send, trustlet, input = caller.lay_out, caller.send, caller.trustlet, caller.input
    replies = []

    def attest() -> tuple[str, bool]:
        status, statement, _ = send()
        return status, b"n" * 32 in statement

    def validate() -> int:
        caller.words[caller.place(input) // 8] = 1
        return core(caller, PVALIDATE, input)

    def invoke(request: bytes) -> str:
        lay_out(Op.INVOKE, trustlet, input=(caller.in_list, 0, len(request)))
        status, reply, _ = send()
        while status == "AGAIN":
            status, reply, _ = caller.raw(Op.RUN, trustlet)
        if status == "DONE":
            replies.append(reply)
        return status

    lay_out(Op.ATTEST, trustlet, b"n" * 32)
    found = [race(caller, caller.in_list, [input, secrets], attest, 8)]
    lay_out(Op.INFO)
    found += [race(caller, caller.out_list, [caller.output, code], lambda: send()[0], 100)]
    lay_out(Op.INFO)
    length = caller.call_page + 64
    found += [race(caller, length, [4096, 1 << 63], lambda: send()[0], 100)]
    found += [race(caller, input + 8, [caller.scratch | 0xC, secrets | 0xC], validate, 100)]
    statuses = set()
    for request in requests:  # each runs only once
        lay_out(Op.INVOKE, data=request)
        body = input + (len(request) - 24) // 8 * 8
        right = caller.words[caller.place(body) // 8]
        statuses |= race(caller, body, [right, right ^ 1], partial(invoke, request), 1)
    return [*found, statuses], replies
