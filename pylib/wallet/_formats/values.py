"""Events and results as CBOR."""

import io
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from operator import length_hint
from typing import Any

import cbor2

from wallet._errors import WalletError
from wallet._formats.policy import MAX_BODY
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


class _TooLong(Exception):
    """A value takes more than any request or reply may."""


class _Bounded(io.BytesIO):
    """cbor2 aborts the process if it runs out of memory, so it writes here, a piece at a time."""

    def write(self, data: Any) -> int:
        if self.tell() + len(data) > MAX_BODY:
            raise _TooLong
        return super().write(data)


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
        cbor2.dump(value, out := _Bounded(), default=lambda to, secret: to.encode(conceal(secret)))
        return b"", out.getvalue()
    except _TooLong:
        raise WalletError(f"the {what} takes over {MAX_BODY >> 20} MiB, the limit of any") from None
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
    """cbor2 would write dates and sets as tags, overflow the stack, or take long to say no."""
    # Most events are one dict of plain values.
    if type(value) is dict and _EXACT.issuperset(map(type, chain(value, value.values()))):
        return
    # The items at one depth, by how often the encoding repeats them. A container is looked into
    # once for each depth, or one that holds another twice would double the work with each level.
    level, least_size = {1: [value]}, 0
    for _ in range(MAX_DEPTH + 1):
        containers: dict[int, Any] = {}
        repeats: defaultdict[int, int] = defaultdict(int)
        for times, items in level.items():
            kinds = {kind for kind in set(map(type, items)) if not issubclass(kind, _SCALARS)}
            for kind in kinds:
                if not issubclass(kind, (list, tuple, dict)):
                    raise ValueError(f"found {kind.__name__}")
            # Each character, byte or member takes a byte at least.
            least_size += times * sum(map(length_hint, items))
            for item in (item for item in items if type(item) in kinds) if kinds else ():
                containers[id(item)] = item
                repeats[id(item)] += times
        if not containers:
            break
        level = defaultdict(list)
        for identity, item in containers.items():
            level[repeats[identity]] += (
                chain(item, item.values()) if isinstance(item, dict) else item
            )
    else:
        raise ValueError("it is nested deeper, or holds itself")
    if least_size > MAX_BODY:
        raise _TooLong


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
