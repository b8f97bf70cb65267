"""Records: typed CBOR maps whose keys come in a fixed order, and their framing."""

import io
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


def _fits(value: Any, shape: Shape) -> bool:
    if isinstance(shape, dict):
        return (
            type(value) is dict
            and list(value) == list(shape)
            and all(_fits(value[key], inner) for key, inner in shape.items())
        )
    if isinstance(shape, list):
        return type(value) is list and all(_fits(item, shape[0]) for item in value)
    if isinstance(shape, int):
        return type(value) is bytes and len(value) == shape
    if shape is int:
        return type(value) is int and 0 <= value < 1 << 64
    return type(value) is shape


class Record:
    """One kind of record, with the shape of each of its keys."""

    def __init__(self, kind: str, /, **shapes: Shape) -> None:
        self._kind = f"wallet/{kind}/"
        self.type = f"{self._kind}1"
        self._shapes = shapes

    def encode(self, **values: Any) -> bytes:
        if not _fits(values, self._shapes):
            raise ValueError(f"these values do not make a {self.type} record")
        return cbor2.dumps({"type": self.type, **values})

    def describes(self, data: bytes) -> bool:
        """Whether `data` claims to be of this kind."""
        return data.startswith(cbor2.dumps("type") + cbor2.dumps(self.type), 1)

    def decode(self, data: bytes, what: str) -> dict[str, Any]:
        """The keys of `data` after `type`. A refusal names the message `what`."""
        item = decode_exact(data, what)
        found = item.get("type") if type(item) is dict else None
        if found != self.type:
            if type(found) is str and found.startswith(self._kind):
                raise Refused(what, f"its format is {found[:40]!r}; this version reads {self.type}")
            raise Refused(what, f"it is not a {self.type} record")
        if not _fits(item, {"type": str, **self._shapes}):
            raise Refused(what, f"its keys or values are not those of {self.type}")
        return {key: item[key] for key in self._shapes}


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
