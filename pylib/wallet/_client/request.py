"""A sealed request, and the checks on its reply."""

import math
import os
import time
from dataclasses import dataclass
from typing import Any

import cbor2

from wallet._client.caller import Caller
from wallet._client.channel import Channel
from wallet._client.evidence import Appraiser, Attested
from wallet._client.hops import Hop, follow
from wallet._client.receipt import Receipt
from wallet._errors import FunctionError, Unavailable, VerificationError, WalletError
from wallet._formats import crypto, values
from wallet._formats.messages import (
    CALL,
    FAILED,
    ID,
    OUTCOME,
    REPLY,
    REQUEST,
    RETURNED,
    STOPPED,
)
from wallet._formats.policy import Plan, Policy
from wallet._formats.records import NONCE, Refused, frame, unframe
from wallet._formats.routing import is_intermediate
from wallet._formats.secrets import Concealer, Secret

_MAX_PROOF = 0xFFFF
_REPLY_START = REPLY.encode(nonce=bytes(NONCE))[:-NONCE]


@dataclass(frozen=True)
class Result:
    """What a function returned and printed, verified. `receipt` is None if none was asked for."""

    value: Any
    logs: str
    receipt: Receipt | None
    # How the function and the provider's records know the request.
    id: str


class Draft:
    """A request that the policy allows, before it is sealed."""

    def __init__(self, policy: Policy, plan: Plan, event: Any, timeout: float | None) -> None:
        if timeout is not None and not timeout > 0:
            raise WalletError(f"a timeout is a positive number of seconds, not {timeout}")
        self.policy, self.plan = policy, plan
        self._event, self._has_secrets = event, False
        self._input = values.encode(event, "event", self._measure)
        if (size := sum(map(len, self._input))) > self.plan.request:
            raise WalletError(
                f"the event takes {size} bytes, and {plan.name} accepts {self.plan.request}"
            )
        timeout_ms = 0 if timeout is None else math.ceil(min(timeout * 1000, self.plan.deadline))
        self._head = {
            "app": policy.app,
            "policy": policy.digest,
            "name": plan.name,
            "timeout": timeout_ms,
        }

    def _measure(self, secret: Secret) -> str:
        """Checks `secret`, and gives as many bytes as its handle will have."""
        self._has_secrets = True
        return " " * len(Concealer(self.plan, os.urandom(32))(secret))

    def input(self, schedule: crypto.Schedule) -> values.Encoding:
        """The event, with handles that only the request of `schedule` can use."""
        if not self._has_secrets:
            return self._input
        conceal = Concealer(self.plan, schedule.derive(b"secret input"))
        return values.encode(self._event, "event", conceal)

    def one_shot(self, appraiser: Appraiser, caller: Caller | None) -> "Request":
        head = REQUEST.encode(**self._head, time=time.time_ns() // 10**6, nonce=os.urandom(NONCE))
        schedule = crypto.Schedule(os.urandom(32), head)
        return Request(self, schedule, appraiser, caller, monitor=None, receipt=True)

    def call(
        self, appraiser: Appraiser, channel: Channel, sequence: int, receipt: bool
    ) -> "Request":
        # The nonce keeps keys apart even if a copy of this process repeats a sequence number.
        nonce = os.urandom(NONCE)
        head = CALL.encode(
            **self._head, channel=channel.id, sequence=sequence, nonce=nonce, receipt=receipt
        )
        schedule = crypto.Schedule(channel.secret, head)
        return Request(
            self, schedule, appraiser, channel.caller, monitor=channel.monitor, receipt=receipt
        )


class Request:
    """Send `data` to a node, and pass its answer to `open`. Without a `monitor` it is one-shot."""

    def __init__(
        self,
        draft: Draft,
        schedule: crypto.Schedule,
        appraiser: Appraiser,
        caller: Caller | None,
        *,
        monitor: Attested | None,
        receipt: bool,
    ) -> None:
        self._policy, self._plan = draft.policy, draft.plan
        self._schedule = schedule
        self._appraiser = appraiser
        self._caller, self._monitor = caller, monitor
        self._head = crypto.digest(schedule.head)
        lead, rest = draft.input(schedule)
        # Its digest, if there is to be a receipt.
        self._input_salt = schedule.derive(b"input salt") if receipt else b""
        self._input = crypto.digest(self._input_salt, lead, rest) if receipt else None
        prefix = frame(schedule.head)
        if monitor is None:
            assert self._input is not None
            prefix += crypto.wrap(self._policy.app_key, self._head, schedule.secret)
            proof = caller._pass(crypto.digest(self._head, self._input)) if caller else b""
            lead = frame(proof) + lead
        self.data = crypto.seal_stream(schedule.derive(b"body"), rest, prefix, lead)

    def open(self, reply: bytes) -> Result:
        """The verified result. Raises VerificationError, or FunctionError if it failed."""
        status, ran, public, output, logs, proofs = self._unseal(reply)
        receipt = None
        if self._input is not None:
            receipt = self._check_receipts(proofs, status, ran, output, logs)
        elif proofs:
            raise Refused("reply", "it is malformed")

        printed, id = _text(logs), self._head[:ID].hex()
        who = self._plan.rules[ran - 1].name
        if self._plan.is_chain:
            who += f" (stage {ran} of {self._plan.name})"
        if status == FAILED:
            kind, _, told = _text(output[:public]).removesuffix("\0").partition("\n")
            kind = kind or "RuntimeFailure"
            message = f"{who} failed with {kind} in request {id}" + (told and f": {told}")
            if cause := _text(output[public:]):
                message = f"{who} failed:\n{cause}" if self._plan.is_chain else cause
            raise FunctionError(message, printed, kind, id, told)
        if status == STOPPED:
            message = f"the monitor stopped {who}: {_text(output)} (request {id})"
            raise FunctionError(message, printed, "Stopped", id)
        try:
            return Result(values.decode(output), printed, receipt, id)
        except cbor2.CBORDecodeError as error:
            message = f"the result of {who} is not a valid value: {error}"
            raise FunctionError(message, printed, "InvalidResult", id) from error

    def _unseal(self, reply: bytes) -> tuple[int, int, int, memoryview, memoryview, memoryview]:
        head, sealed = unframe(reply, "reply")
        # All heads are alike but for the nonce, so one is parsed only to say what is wrong with it.
        if head[:-NONCE] != _REPLY_START:
            if is_intermediate(reply):
                raise Refused("reply", "it is an intermediate, for a node with the next stage")
            REPLY.decode(head, "reply")
        key = self._schedule.derive(b"reply" + crypto.digest(head))
        record, rest = unframe(crypto.open_stream(key, sealed, "reply"), "reply")
        outcome = OUTCOME.decode(record, "reply")
        status, ran, stages = outcome["status"], outcome["ran"], len(self._plan.rules)
        logs, proofs = outcome["output"], outcome["output"] + outcome["logs"]
        if (
            status not in (RETURNED, FAILED, STOPPED)
            or not (stages if status == RETURNED else 1) <= ran <= stages
            or proofs > len(rest)
        ):
            raise Refused("reply", "it is malformed")
        return status, ran, outcome["public"], rest[:logs], rest[logs:proofs], rest[proofs:]

    def _check_receipts(
        self, proofs: memoryview, status: int, ran: int, output: memoryview, logs: memoryview
    ) -> Receipt:
        hops = self._hops(proofs)
        if self._monitor is not None and [hop.monitor.id for hop in hops] != [self._monitor.id]:
            raise Refused("receipt", "it is not from the channel's monitor")
        input_salt, output_salt = self._input_salt, self._schedule.derive(b"output salt")
        start = {
            "policy": self._policy.digest,
            "request": self._head,
            "caller": self._caller.name if self._caller else "",
            "caller_id": bytes.fromhex(self._caller.id) if self._caller else bytes(ID),
            "name": self._plan.name,
            "salts": crypto.digest(input_salt, output_salt),
            "input": self._input,
        }
        end = {
            "status": status,
            "output": crypto.digest(output_salt, output),
            "logs": crypto.digest(self._schedule.derive(b"logs salt"), logs),
        }
        for hop, expected in ((hops[0], start), (hops[-1], end)):
            for key, value in expected.items():
                if hop.claims[key] != value:
                    raise Refused("receipt", f"the monitor signed for a different value of {key!r}")
        if len(follow(hops, self._policy)) != ran:
            raise Refused("receipt", "the monitor signed for a different number of stages")
        return Receipt._of(self._policy, hops, input_salt, output_salt)

    def _hops(self, proofs: memoryview) -> list[Hop]:
        """One for each framed proof: at least one, and at most one a stage."""
        hops = []
        for _ in self._plan.rules:
            proof, proofs = unframe(proofs, "receipt", _MAX_PROOF)
            hops.append(Hop.of(proof, self._appraise))
            if not proofs:
                return hops
        raise Refused("receipt", "it has more parts than the request has stages")

    def _appraise(self, evidence: bytes) -> Attested:
        try:
            return self._appraiser.appraise(evidence)
        except Unavailable as error:
            # The request may well have run, so this must not read as "safe to retry".
            raise Refused("receipt", f"its certificates are out of reach: {error}") from error
        except VerificationError as error:
            raise Refused("receipt", str(error)) from error


def _text(data: memoryview) -> str:
    return str(data, errors="replace")
