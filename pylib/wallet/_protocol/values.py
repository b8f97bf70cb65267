"""Events and results as CBOR."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import cbor2

from wallet._errors import WalletError
from wallet._protocol.records import decode_item

MAX_DEPTH = 200
_BIGNUMS = (2, 3)
_SCALARS = (type(None), int, float, str, bytes, bytearray)
_ALLOWED = f"None, bool, int, float, str, bytes, list and dict, nested at most {MAX_DEPTH} deep"


@dataclass(frozen=True)
class Encoded:
    """A value that is CBOR already, and is to be taken byte for byte."""

    data: bytes


def encode(value: Any, what: str) -> bytes:
    if isinstance(value, Encoded):
        return value.data
    try:
        _check(value)
        return cbor2.dumps(value)
    except (cbor2.CBORError, ValueError) as error:
        raise WalletError(f"the {what} may hold only {_ALLOWED}: {error}") from error


def _check(value: Any) -> None:
    """cbor2 would write dates, sets and more as tags, and overflows the stack on deep nesting."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        kinds = {kind for kind in set(map(type, level)) if not issubclass(kind, _SCALARS)}
        if not kinds:
            return
        for kind in kinds:
            if not issubclass(kind, (list, tuple, dict)):
                raise ValueError(f"found {kind.__name__}")
        # By identity, or a list that holds itself twice would double with each level.
        containers = {id(item): item for item in level if type(item) in kinds}.values()
        level = [*chain.from_iterable(containers)]
        level += chain.from_iterable(item.values() for item in containers if isinstance(item, dict))
    raise ValueError("it is nested deeper, or holds itself")


def decode(data: bytes) -> Any:
    """The value in hostile `data`, or else a CBORDecodeError."""
    return decode_item(data, depth=MAX_DEPTH, tags=_BIGNUMS)
