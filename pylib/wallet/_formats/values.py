"""Events and results as CBOR."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import cbor2

from wallet._errors import WalletError
from wallet._formats.records import decode_item
from wallet._formats.secrets import Secret

MAX_DEPTH = 200
_BIGNUMS = (2, 3)
# Tag 64, an array of bytes (RFC 8746). Around a whole value, it marks a data object.
_OBJECT = b"\xd8\x40"
_SCALARS = (type(None), int, float, str, bytes, bytearray, Secret)
_EXACT = frozenset((*_SCALARS, bool))
_ALLOWED = f"None, bool, int, float, str, bytes, list and dict, nested at most {MAX_DEPTH} deep"

# A value's CBOR: a few bytes, then the rest. Kept apart, so that a long byte string is not copied.
Encoding = tuple[bytes, bytes | memoryview]


@dataclass(frozen=True)
class Encoded:
    """A value that is CBOR already, and is to be taken byte for byte."""

    data: bytes


def _no_handle(_: Secret) -> str:
    raise WalletError(
        "a receipt is of the handles that the function got, which cannot be made again from a "
        "secret: verify it without the input"
    )


def encode(value: Any, what: str, conceal: Callable[[Secret], str] = _no_handle) -> Encoding:
    """A `memoryview` makes a data object, and `conceal` gives the handle of each secret."""
    if isinstance(value, Encoded):
        return b"", value.data
    if isinstance(value, memoryview):
        flat = value.cast("B") if value.c_contiguous and value.nbytes else value.tobytes()
        return _OBJECT + _bytes_head(len(flat)), flat
    if isinstance(value, bytes):
        return _bytes_head(len(value)), value
    try:
        _check(value)
        return b"", cbor2.dumps(value, default=lambda to, secret: to.encode(conceal(secret)))
    except (cbor2.CBORError, ValueError) as error:
        raise WalletError(f"the {what} may hold only {_ALLOWED}: {error}") from error


def encodings(value: Any, what: str) -> list[Encoding]:
    """Each way in which `value` may have been sent: bytes come plain or as a data object."""
    if isinstance(value, bytes | bytearray | memoryview):
        head, data = encode(memoryview(value), what)
        return [(head.removeprefix(_OBJECT), data), (head, data)]
    return [encode(value, what)]


def _bytes_head(length: int) -> bytes:
    """What precedes a byte string: its length as CBOR, with major type 2 in place of 0."""
    number = cbor2.dumps(length)
    return bytes([number[0] | 0x40]) + number[1:]


def _check(value: Any) -> None:
    """cbor2 would write dates, sets and more as tags, and overflows the stack on deep nesting."""
    # Most events are one dict of plain values.
    if type(value) is dict and _EXACT.issuperset(map(type, chain(value, value.values()))):
        return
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


def decode(data: bytes | memoryview) -> Any:
    """The value in hostile `data`, or else a CBORDecodeError. A data object gives bytes."""
    is_object = data[:2] == _OBJECT
    item = memoryview(data)[2 * is_object :]
    # The decoder would copy a long byte string twice.
    if len(item) > 5 + 0xFFFF and item[:5] == _bytes_head(len(item) - 5):
        return bytes(item[5:])
    value = decode_item(item, depth=MAX_DEPTH, tags=_BIGNUMS)
    if is_object and type(value) is not bytes:
        raise cbor2.CBORDecodeError("a data object holds no byte string")
    return value
