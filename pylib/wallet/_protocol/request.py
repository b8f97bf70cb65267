"""A sealed request, and the checks on its reply."""

import math
import os
from dataclasses import dataclass
from typing import Any

import cbor2

from wallet._errors import FunctionError, Unavailable, WalletError
from wallet._protocol import crypto, values
from wallet._protocol.channel import Channel
from wallet._protocol.evidence import Appraiser, Attested
from wallet._protocol.messages import CALL, OUTCOME, PROOF, RECEIPT, RECEIPT_FILE, REPLY, REQUEST
from wallet._protocol.policy import Policy
from wallet._protocol.receipt import Receipt
from wallet._protocol.records import NONCE, Refused, frame, unframe

_RETURNED, _FAILED, _STOPPED = range(3)


@dataclass(frozen=True)
class Result:
    """What a function returned and printed, verified. `receipt` is None if none was asked for."""

    value: Any
    logs: str
    receipt: Receipt | None


class Draft:
    """A request that the policy allows, before it is sealed."""

    def __init__(self, policy: Policy, name: str, event: Any, timeout: float | None) -> None:
        entries = {rule.name: rule for rule in policy.rules if rule.entry}
        if name not in entries:
            raise WalletError(f"the app has no entry point {name!r}, only: {', '.join(entries)}")
        if timeout is not None and not timeout > 0:
            raise WalletError(f"a timeout is a positive number of seconds, not {timeout}")
        self.policy = policy
        self.rule = entries[name]
        self.input = values.encode(event, "event")
        if len(self.input) > self.rule.request:
            raise WalletError(
                f"the event takes {len(self.input)} bytes, and {name} accepts {self.rule.request}"
            )
        timeout_ms = 0 if timeout is None else math.ceil(min(timeout * 1000, self.rule.deadline))
        self._head = {
            "app": policy.app,
            "policy": policy.digest,
            "name": name,
            "timeout": timeout_ms,
        }

    def one_shot(self, appraiser: Appraiser) -> "Request":
        schedule = crypto.Schedule(os.urandom(32), REQUEST.encode(**self._head))
        wrapped = crypto.wrap(self.policy.app_key, crypto.digest(schedule.head), schedule.secret)
        return Request(self, schedule, wrapped, appraiser, monitor=None, receipt=True)

    def call(self, appraiser: Appraiser, channel: Channel, receipt: bool) -> "Request":
        # The nonce keeps keys apart even if a copy of this process repeats a sequence number.
        head = CALL.encode(
            **self._head,
            channel=channel.id,
            sequence=channel.next_sequence(),
            nonce=os.urandom(NONCE),
            receipt=receipt,
        )
        schedule = crypto.Schedule(channel.secret, head)
        return Request(self, schedule, b"", appraiser, monitor=channel.monitor, receipt=receipt)


class Request:
    """Send `data` to a node, and pass its answer to `open`."""

    def __init__(
        self,
        draft: Draft,
        schedule: crypto.Schedule,
        wrapped: bytes,
        appraiser: Appraiser,
        *,
        monitor: Attested | None,
        receipt: bool,
    ) -> None:
        self._policy, self._rule = draft.policy, draft.rule
        self._schedule = schedule
        self._appraiser = appraiser
        self._monitor = monitor
        # Its digest, if there is to be a receipt.
        self._input = self._salted(b"input", draft.input) if receipt else None
        self.data = crypto.seal_stream(
            schedule.derive(b"body"), draft.input, frame(schedule.head) + wrapped
        )

    def open(self, reply: bytes) -> Result:
        """The verified result. Raises VerificationError, or FunctionError if it failed."""
        status, output, logs, proof = self._unseal(reply)
        receipt = None
        if self._input is not None:
            receipt = self._check_receipt(proof, status, output, logs)
        elif proof:
            raise Refused("reply", "it is malformed")

        printed = logs.decode(errors="replace")
        if status == _FAILED:
            raise FunctionError(output.decode(errors="replace"), printed)
        if status == _STOPPED:
            cause = output.decode(errors="replace")
            raise FunctionError(f"the monitor stopped {self._rule.name}: {cause}", printed)
        try:
            return Result(values.decode(output), printed, receipt)
        except cbor2.CBORDecodeError as error:
            message = f"the result of {self._rule.name} is not a valid value: {error}"
            raise FunctionError(message, printed) from error

    def _unseal(self, reply: bytes) -> tuple[int, bytes, bytes, bytes]:
        head, sealed = unframe(reply, "reply")
        REPLY.decode(head, "reply")
        key = self._schedule.derive(b"reply" + crypto.digest(head))
        record, rest = unframe(crypto.open_stream(key, sealed, "reply"), "reply")
        outcome = OUTCOME.decode(record, "reply")
        logs, proof = outcome["output"], outcome["output"] + outcome["logs"]
        if outcome["status"] not in (_RETURNED, _FAILED, _STOPPED) or proof > len(rest):
            raise Refused("reply", "it is malformed")
        return outcome["status"], bytes(rest[:logs]), bytes(rest[logs:proof]), bytes(rest[proof:])

    def _check_receipt(self, proof: bytes, status: int, output: bytes, logs: bytes) -> Receipt:
        try:
            monitor, record = self._appraiser.open_proof(proof, "receipt")
        except Unavailable as error:
            # The request may well have run, so this must not read as "safe to retry".
            raise Refused("receipt", f"its certificates are out of reach: {error}") from error
        if self._monitor is not None and monitor.id != self._monitor.id:
            raise Refused("receipt", "it is not from the channel's monitor")
        input_salt = self._schedule.derive(b"input salt")
        output_salt = self._schedule.derive(b"output salt")
        expected = {
            "evidence": crypto.digest(PROOF.decode(proof, "receipt")["evidence"]),
            "policy": self._policy.digest,
            "request": crypto.digest(self._schedule.head),
            "stages": [self._rule.stage],
            "status": status,
            "salts": crypto.digest(input_salt, output_salt),
            "input": self._input,
            "output": self._salted(b"output", output),
            "logs": self._salted(b"logs", logs),
        }
        for key, claimed in RECEIPT.decode(record, "receipt").items():
            if claimed != expected[key]:
                raise Refused("receipt", f"the monitor signed for a different value of {key!r}")
        file = RECEIPT_FILE.encode(
            policy=self._policy.record,
            proof=proof,
            certificates=list(monitor.verified.chain),
            input_salt=input_salt,
            output_salt=output_salt,
        )
        return Receipt(file)

    def _salted(self, name: bytes, data: bytes) -> bytes:
        return crypto.digest(self._schedule.derive(name + b" salt"), data)
