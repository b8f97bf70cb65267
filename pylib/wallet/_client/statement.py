"""Checks the monitor's signed statement of what a zygote, function snapshot or trustlet is."""

from dataclasses import dataclass

from wallet._client.evidence import Appraiser, Attested
from wallet._formats.messages import FUNCTION, ZYGOTE
from wallet._formats.records import Refused

_WHAT = "statement"


@dataclass(frozen=True)
class Statement:
    """The measurements of a handle. A zygote has no app, name or function."""

    monitor: Attested
    zygote: bytes
    app: bytes | None = None
    name: str | None = None
    function: bytes | None = None


def verify_statement(proof: bytes, nonce: bytes, appraiser: Appraiser) -> Statement:
    monitor, record = appraiser.open_proof(proof, _WHAT)
    keys = (ZYGOTE if ZYGOTE.describes(record) else FUNCTION).decode(record, _WHAT)
    if keys.pop("nonce") != nonce:
        raise Refused(_WHAT, "it answers another nonce")
    return Statement(monitor, **keys)
