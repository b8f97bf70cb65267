"""Checks that the receipts of one request, one from each monitor on its way, fit together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from wallet._client.evidence import Attested
from wallet._formats import crypto
from wallet._formats.messages import HANDED_ON, ID, PROOF, RECEIPT, RETURNED
from wallet._formats.policy import Policy, Rule
from wallet._formats.records import Refused
from wallet._formats.released import RECEIPT_1

_WHAT = "receipt"
# What a receipt of format 1 does not say.
_UNSAID: dict[str, Any] = {
    "roster": 0,
    "caller": b"",
    "caller_id": bytes(ID),
    "reads": b"",
    "read_count": 0,
}
_SHARED = ("policy", "request", "caller", "caller_id", "name", "salts")


@dataclass(frozen=True)
class Hop:
    """What one accepted monitor signed for the stages that it ran."""

    proof: bytes
    monitor: Attested
    claims: dict[str, Any]

    @classmethod
    def of(cls, proof: bytes, appraise: Callable[[bytes], Attested]) -> Self:
        """`appraise` verifies the proof's evidence, and gives the monitor that it is of."""
        keys = PROOF.decode(proof, _WHAT)
        monitor = appraise(keys["evidence"])
        record = crypto.Signed(keys["signed"], _WHAT).verify(monitor.signing_key)
        claims = _UNSAID | (RECEIPT_1 if RECEIPT_1.describes(record) else RECEIPT).decode(
            record, _WHAT
        )
        claims["caller"] = claims["caller"].rstrip(b"\0").decode(errors="replace")
        if claims["evidence"] != crypto.digest(keys["evidence"]):
            raise Refused(_WHAT, "its evidence is not the one that the monitor signed")
        return cls(proof, monitor, claims)


def follow(hops: Sequence[Hop], policy: Policy) -> tuple[Rule, ...]:
    """The stages that ran, if `hops` are one request's way through `policy`, from its start.

    A holder of the app key can remake any intermediate, so nothing here rests on their seals.
    """
    first, last = hops[0].claims, hops[-1].claims
    if first["name"] not in policy.entries:
        raise Refused(_WHAT, "it names a function or chain that its policy does not offer")
    plan = policy.entries[first["name"]].rules
    position, taken = 0, first["input"]
    for hop in hops:
        claims = hop.claims
        if any(claims[key] != first[key] for key in _SHARED):
            raise Refused(_WHAT, "its parts are not of the same request")
        end = position + len(claims["stages"])
        expected = [rule.stage for rule in plan[position:end]]
        if claims["position"] != position or not expected or claims["stages"] != expected:
            raise Refused(_WHAT, "its stages are not the policy's, in the policy's order")
        if claims["input"] != taken:
            raise Refused(_WHAT, "a monitor did not take what the one before it handed on")
        if (claims["status"] == HANDED_ON) != (claims is not last):
            raise Refused(_WHAT, "it does not end where the request did")
        position, taken = end, claims["output"]
    if last["status"] == RETURNED and position != len(plan):
        raise Refused(_WHAT, "it does not end where the request did")
    return plan[:position]
