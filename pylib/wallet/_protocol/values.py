"""Events and results as CBOR."""

from dataclasses import dataclass
from typing import Any

import cbor2

from wallet._errors import WalletError
from wallet._protocol.records import decode_item

MAX_DEPTH = 200
_BIGNUMS = (2, 3)
_ALLOWED = f"None, bool, int, float, str, bytes, list and dict, nested at most {MAX_DEPTH} deep"


@dataclass(frozen=True)
class Encoded:
    """A value that is CBOR already, and is to be taken byte for byte."""

    data: bytes


def encode(value: Any, what: str) -> bytes:
    if isinstance(value, Encoded):
        return value.data
    try:
        data = cbor2.dumps(value)
        # cbor2 also writes dates, sets and more, as tags that no function would understand.
        decode(data)
    except (cbor2.CBORError, RecursionError, UnicodeError) as error:
        raise WalletError(f"the {what} may hold only {_ALLOWED}: {error}") from error
    return data


def decode(data: bytes) -> Any:
    """The value in hostile `data`, or else a CBORDecodeError."""
    return decode_item(data, depth=MAX_DEPTH, tags=_BIGNUMS)
