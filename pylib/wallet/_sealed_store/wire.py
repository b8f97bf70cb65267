"""The stream between a trustlet and the node's storage service, and what stands behind it."""

import os
import re
import socket
import struct
from collections.abc import Generator, Iterable, Iterator
from io import BufferedIOBase, BufferedRWPair
from typing import Protocol, cast

VERSION = "1"
MAX_FRAME = 1 << 20
HEAD = 65 << 10  # room for an object's header and first chunk
MAX_DEPTH = 24  # so that a path fits in an S3 key
PATH = re.compile(rf"[0-9a-f]{{32}}(/[0-9a-f]{{32}}){{0,{MAX_DEPTH - 1}}}")
# No frame starts so. A probe has no zero byte, and so cannot end a body that was cut short.
PROBE_MARK = b"?"
PROBE_SIZE = 33

_LENGTH = struct.Struct(">I")
_BUFFER = 256 << 10  # each read or write leaves the trustlet, so few and large is quicker

# Each stored object's path and its bytes, which must be read to their end before the next one's.
Entries = Generator[tuple[str, Iterator[bytes]], None, None]


class StorageError(OSError):
    """The node's storage failed, or refused."""


class BrokenStream(StorageError):
    """The stream is out of step, and of no more use."""


class Backend(Protocol):
    """Holds one app's ciphertext, by paths that match `PATH`."""

    def put(self, path: str, pieces: Iterable[bytes], condition: str = "") -> bool:
        """Replace the object at `path`, whole or not at all, and say whether it did.

        It does if the object meets the `versions.CONDITION` at the very moment of the change.
        """

    def get(self, path: str) -> Entries:
        """The object at `path`, if there is one."""

    def head(self, path: str) -> Entries:
        """As `get`, but it may stop after `HEAD` bytes."""

    def scan(self, path: str) -> Entries:
        """Every object below `path`, in any order."""

    def delete(self, path: str) -> None:
        """Remove the object at `path`, if there is one."""


def new_probe() -> bytes:
    """What the service echoes if it is between two exchanges."""
    return PROBE_MARK + os.urandom(PROBE_SIZE // 2).hex().encode()


def buffered(connection: socket.socket) -> BufferedRWPair:
    """A blocking stream that takes over `connection`, whatever default time-out is set."""
    with connection:
        connection.settimeout(None)
        return cast(BufferedRWPair, connection.makefile("rwb", _BUFFER))


def write_frame(stream: BufferedIOBase, data: bytes) -> None:
    stream.write(_LENGTH.pack(len(data)) + data)


def write_body(stream: BufferedIOBase, pieces: Iterable[bytes]) -> None:
    """A frame for each piece, then an empty one."""
    for piece in filter(None, pieces):
        write_frame(stream, piece)
    write_frame(stream, b"")


def read_frame(stream: BufferedIOBase) -> bytes:
    (length,) = _LENGTH.unpack(read_exactly(stream, _LENGTH.size))
    if length > MAX_FRAME:
        raise BrokenStream(f"a frame has {length} bytes, and the limit is {MAX_FRAME}")
    return read_exactly(stream, length)


def read_body(stream: BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: read_frame(stream), b"")


def read_exactly(stream: BufferedIOBase, length: int) -> bytes:
    data = stream.read(length)
    if len(data) < length:
        raise BrokenStream("the storage stream ended early: see `wallet logs storage` on the node")
    return data
