"""The client of the node's storage service. Nothing that the service says is trusted."""

import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase

from . import wire
from .wire import Entries, StorageError

_MAX_STREAMS = 8


class Remote:
    """A `wire.Backend` over streams from `connect`. Threads and forked children may share it."""

    def __init__(self, connect: Callable[[], socket.socket]) -> None:
        self._connect = connect
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def put(self, path: str, pieces: Iterable[bytes], condition: str = "") -> bool:
        with self._stream() as stream:
            _send(stream, f"PUT {path} {condition}".rstrip(), pieces)
            return _answer(stream, "DONE", "CONFLICT") == "DONE"

    def get(self, path: str) -> Entries:
        return self._ask("GET", path)

    def head(self, path: str) -> Entries:
        return self._ask("HEAD", path)

    def scan(self, path: str) -> Entries:
        return self._ask("SCAN", path)

    def delete(self, path: str) -> None:
        list(self._ask("DELETE", path))

    def reset(self) -> None:
        """Use none of the streams that are open."""
        self._idle: list[BufferedIOBase] = []
        self._places = threading.Semaphore(_MAX_STREAMS)

    def _ask(self, verb: str, path: str) -> Entries:
        with self._stream() as stream:
            _send(stream, f"{verb} {path}")
            while (line := _answer(stream, "DONE", "OBJECT")) != "DONE":
                yield line.partition(" ")[2], wire.read_body(stream)

    @contextmanager
    def _stream(self) -> Iterator[BufferedIOBase]:
        """A stream that is used again only if its exchange ran to the end."""
        with self._places:
            try:
                stream = self._idle.pop()
            except IndexError:
                stream = wire.buffered(self._connect())
            try:
                yield stream
            except BaseException:
                with suppress(OSError):
                    stream.close()
                raise
            self._idle.append(stream)


def _send(stream: BufferedIOBase, request: str, body: Iterable[bytes] | None = None) -> None:
    wire.write_frame(stream, f"{wire.VERSION} {request}".encode())
    if body is not None:
        wire.write_body(stream, body)
    stream.flush()


def _answer(stream: BufferedIOBase, *words: str) -> str:
    """The next line, which must start with one of `words`."""
    line = wire.read_frame(stream).decode(errors="replace")
    word, _, rest = line.partition(" ")
    if word not in words:
        raise StorageError(f"the node's storage failed: {rest!r:.300}")
    return line
