"""A node's answer to one HTTP request, as llhttp frames it. The node is hostile."""

import io
import socket
from collections import deque
from collections.abc import Callable, Iterator
from typing import Self

from httptools import (
    HttpParserCallbackError,
    HttpParserError,
    HttpParserUpgrade,
    HttpResponseParser,
)

# The most that may come before the body, or between two pieces of it.
MAX_HEAD = 64 << 10
_PIECE = 256 << 10


class Lost(Exception):
    """No whole answer came."""

    @property
    def is_late(self) -> bool:
        """Whether it was for want of time, so that the node may well be there."""
        return isinstance(self.__cause__, TimeoutError)


class Response:
    """Reads its head from `connection`, which goes to `keep` if it is left fit for another."""

    def __init__(self, connection: socket.socket, keep: Callable[[socket.socket], None]) -> None:
        self.status = 0
        self._connection, self._keep = connection, keep
        self._parser = HttpResponseParser(self)
        self._headers: dict[bytes, bytes] = {}
        self._pieces: deque[bytes] = deque()
        self._ended = self._is_reusable = False
        self._framing = 0
        while not self.status:
            if not self._receive():
                raise Lost("it closed the connection")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        del self._parser  # which holds this, and so the body, until the next collection
        if self._is_reusable and failure is None:
            self._keep(self._connection)
        else:
            self._connection.close()

    def header(self, name: str) -> str:
        return self._headers.get(name.lower().encode(), b"").strip().decode("latin-1")

    def pieces(self) -> Iterator[bytes]:
        """The body as it came, so that a node cannot have us inflate anything."""
        while self._pieces or not self._ended:
            if self._pieces:
                yield self._pieces.popleft()
            elif not self._receive():
                if self.header("content-length") or self.header("transfer-encoding"):
                    raise Lost("its answer ends early")
                return

    def read(self, limit: int) -> bytes:
        body = io.BytesIO()
        for piece in self.pieces():
            body.write(piece)
            if body.tell() > limit:
                raise Lost(f"its answer is longer than {limit} bytes")
        return body.getvalue()

    def _receive(self) -> bool:
        if self._framing >= MAX_HEAD:
            raise Lost(f"the head of its answer is longer than {MAX_HEAD} bytes")
        try:
            data = self._connection.recv(_PIECE if self.status else MAX_HEAD - self._framing)
            self._framing += len(data)
            self._parser.feed_data(data)
        except HttpParserCallbackError as error:
            raise Lost(error.__context__) from error
        except (OSError, HttpParserError, HttpParserUpgrade) as error:
            raise Lost(error) from error
        return bool(data)

    # The parser calls these.

    def on_message_begin(self) -> None:
        if self._ended:
            raise ValueError("it answered twice")
        self._headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # or else it is a trailer
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        self.status = status if status >= 200 else 0  # the real answer follows an interim one

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._framing = 0

    def on_message_complete(self) -> None:
        if self.status:
            self._ended, self._is_reusable = True, self._parser.should_keep_alive()
