"""The requests that arrive on one connection, as llhttp frames them."""

import socket
from collections import deque

from httptools import HttpParserCallbackError, HttpParserError, HttpParserUpgrade, HttpRequestParser

from wallet._errors import WalletError

MAX_HEAD = 32 << 10
_MOST_RECEIVED = 256 << 10


class HttpError(WalletError):
    """A request that is wrong as HTTP, or that its sender may not make."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Request:
    """A head, and what has come of its body and has not been taken."""

    __slots__ = ("coming", "ended", "headers", "keep_alive", "method", "pieces", "target")

    def __init__(self) -> None:
        self.method = self.target = b""
        self.headers: dict[bytes, bytes] = {}  # by their names in lower case
        self.keep_alive = self.ended = False
        self.pieces: deque[bytes] = deque()
        self.coming = 0  # of its Content-Length


class Inflow:
    """Reads only when it is asked for more than it has, so an unwanted body takes no memory."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._parser = HttpRequestParser(self)
        self._arriving = Request()
        self._heads: deque[Request] = deque()
        self._fault: HttpError | None = None  # which the requests before it do not suffer for
        self._framing = 0  # the bytes since the last head or piece of a body

    def request(self) -> Request | None:
        """The next one, once its head is here. None if the caller has closed."""
        while not self._heads:
            if not self._receive():
                return None
        return self._heads.popleft()

    def piece(self, request: Request, most: int) -> bytes:
        """More of its body, or nothing at the end."""
        while not request.pieces:
            if request.ended:
                return b""
            if not self._receive():
                raise HttpError(400, "the body ends early")
        piece = request.pieces.popleft()
        if len(piece) > most:
            request.pieces.appendleft(piece[most:])
        return piece[:most]

    def _receive(self) -> bool:
        if self._fault:
            raise self._fault
        if self._framing >= MAX_HEAD:
            raise HttpError(431, f"a request's line and headers take at most {MAX_HEAD} bytes")
        most = min(self._arriving.coming, _MOST_RECEIVED) or MAX_HEAD - self._framing
        data = self._connection.recv(most)
        self._framing += len(data)
        unparsed = data
        while unparsed:
            try:
                self._parser.feed_data(unparsed)
                break
            except HttpParserUpgrade as upgrade:
                unparsed = self._decline_upgrade() + unparsed[upgrade.args[0] :]
            except HttpParserError as error:
                cause = error.__context__ if isinstance(error, HttpParserCallbackError) else error
                self._fault = HttpError(400, f"the request is malformed: {cause}")
                break
        return bool(data)

    def _decline_upgrade(self) -> bytes:
        """The last head without its offer of HTTP/2, after which the parser skips the body."""
        offer, self._parser = self._heads.pop(), HttpRequestParser(self)
        if offer.headers.pop(b"upgrade", None) is None:
            raise HttpError(400, "a node is not a proxy")
        lines = b"".join(b"%b: %b\r\n" % header for header in offer.headers.items())
        return b"%b %b HTTP/1.1\r\n%b\r\n" % (offer.method, offer.target, lines)

    # The parser calls these.

    def on_url(self, part: bytes) -> None:
        self._arriving.target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        request, name = self._arriving, name.lower()
        if request.method:
            raise ValueError("its body has trailers")
        headers = request.headers
        headers[name] = headers[name] + b"," + value if name in headers else value

    def on_headers_complete(self) -> None:
        request, parser = self._arriving, self._parser
        request.method = parser.get_method()
        request.keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        request.coming = int(request.headers.get(b"content-length", 0))
        self._heads.append(request)
        self._framing = 0

    def on_body(self, piece: bytes) -> None:
        request = self._arriving
        request.pieces.append(piece)
        if request.coming:
            request.coming -= len(piece)
        self._framing = 0

    def on_message_complete(self) -> None:
        self._arriving.ended = True
        self._arriving = Request()
        self._framing = 0
