"""Records: typed CBOR maps whose keys come in a fixed order, and their framing."""

import io
from collections.abc import Callable
from operator import call
from typing import Any

import cbor2

from wallet._errors import VerificationError

DIGEST = 48
NONCE = 32
PUBLIC_KEY = 97
MAX_HEAD = 512

# What a key holds: an exact type, a byte string of that length, a map, or a list of one shape.
Shape = type | int | dict[str, "Shape"] | list["Shape"]


class Refused(VerificationError):
    """The message or file `what` failed a check."""

    def __init__(self, what: str, why: str) -> None:
        super().__init__(what, why)

    def __str__(self) -> str:
        return "{} refused: {}".format(*self.args)


class _Tags(dict[int, Any]):
    """Decoders that refuse every CBOR tag but `allowed`. cbor2's own even compile patterns."""

    def __init__(self, *allowed: int) -> None:
        self._allowed = allowed

    def __missing__(self, tag: int) -> Any:
        if tag in self._allowed:
            raise KeyError(tag)
        return self._refuse

    @staticmethod
    def _refuse(*_: object) -> None:
        raise ValueError("this tag is not allowed")


def decode_item(data: bytes | memoryview, *, depth: int, tags: tuple[int, ...] = ()) -> Any:
    """The one CBOR item that hostile `data` is, or else a CBORDecodeError."""
    stream = io.BytesIO(data)
    decoder = cbor2.CBORDecoder(
        stream, semantic_decoders=_Tags(*tags), max_depth=depth, allow_duplicate_keys=False
    )
    item = decoder.decode()
    if stream.tell() != len(data):
        raise cbor2.CBORDecodeError("more follows the first item")
    return item


def decode_exact(data: bytes, what: str) -> Any:
    """A shallow item that is in the one encoding which we write, so that no byte can vary."""
    try:
        item = decode_item(data, depth=6)
    except cbor2.CBORDecodeError as error:
        raise Refused(what, "it is malformed") from error
    if cbor2.dumps(item) != data:
        raise Refused(what, "it is malformed")
    return item


def _checker(shape: Shape) -> Callable[[Any], bool]:
    """Tells whether a value has `shape`. Made once for each record, as every request needs some."""
    if isinstance(shape, dict):
        keys, checks = list(shape), [_checker(inner) for inner in shape.values()]
        return lambda value: (
            type(value) is dict and list(value) == keys and all(map(call, checks, value.values()))
        )
    if isinstance(shape, list):
        check = _checker(shape[0])
        return lambda value: type(value) is list and all(map(check, value))
    if isinstance(shape, int):
        return lambda value: type(value) is bytes and len(value) == shape
    if shape is int:
        return lambda value: type(value) is int and 0 <= value < 1 << 64
    return lambda value: type(value) is shape


class Record:
    """One kind of record, as KIND or KIND/VERSION, with the shape of each of its keys."""

    def __init__(self, kind: str, /, **shapes: Shape) -> None:
        kind, _, version = kind.partition("/")
        self._kind = f"wallet/{kind}/"
        self.type = self._kind + (version or "1")
        self._fits = _checker(shapes)
        self._start = cbor2.dumps("type") + cbor2.dumps(self.type)

    def encode(self, **values: Any) -> bytes:
        if not self._fits(values):
            raise ValueError(f"these values do not make a {self.type} record")
        return cbor2.dumps({"type": self.type, **values})

    def describes(self, data: bytes) -> bool:
        """Whether `data` claims to be of this kind."""
        return data.startswith(self._start, 1)

    def decode(self, data: bytes, what: str) -> dict[str, Any]:
        """The keys of `data` after `type`. A refusal names the message `what`."""
        item = decode_exact(data, what)
        found = item.get("type") if type(item) is dict else None
        if found != self.type:
            if type(found) is str and found.startswith(self._kind):
                raise Refused(what, f"its format is {found[:40]!r}; this version reads {self.type}")
            raise Refused(what, f"it is not a {self.type} record")
        keys: dict[str, Any] = item
        del keys["type"]
        if not (self.describes(data) and self._fits(keys)):
            raise Refused(what, f"its keys or values are not those of {self.type}")
        return keys


def split(data: bytes, size: int, what: str) -> tuple[bytes, ...]:
    """The items of `size` bytes that were joined into `data`."""
    if len(data) % size:
        raise Refused(what, "it is malformed")
    return tuple(data[start : start + size] for start in range(0, len(data), size))


def frame(record: bytes) -> bytes:
    return len(record).to_bytes(2) + record


def unframe(
    message: bytes | memoryview, what: str, limit: int = MAX_HEAD
) -> tuple[bytes, memoryview]:
    """The framed record at the start of `message`, and the rest."""
    length = int.from_bytes(message[:2])
    if length > limit or len(message) < 2 + length:
        raise Refused(what, "it is malformed")
    return bytes(message[2 : 2 + length]), memoryview(message)[2 + length :]
