"""The agent's HTTP server: it refuses what it can before reading a body, then calls a route."""

import io
import json
import logging
import re
import socket
import socketserver
import struct
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Literal, NamedTuple

from wallet._agent.inflow import HttpError, Inflow, Request
from wallet._errors import Busy, OutcomeUnknown, WalletError
from wallet._formats import api

MAX_CONNECTIONS = 256
MAX_BUFFERED = 2 * api.MAX_SEALED  # all the bodies in memory that are longer than a piece
MAX_JSON_ITEMS = 1 << 14  # parsed, an item takes some forty times its bytes
PARAMETERS = {
    "measurement": "[0-9a-f]{96}",
    "app": "[0-9a-f]{96}",
    "number": "[0-9]{1,18}",
    "what": "functions|zygotes",
    "function": "[A-Za-z0-9._-]{1,64}",
    "node": "[A-Za-z0-9._-]{1,64}",
}
_PIECE = 1 << 20
_LINGER_SECONDS = 10
# A connection that has been idle for less keeps its place, as its request is likely on its way.
_GRACE_SECONDS = 1
_LOOPBACK_HOST = re.compile(rb"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_STATUS_LINES = {int(status): f"HTTP/1.1 {status} {status.phrase}\r\n" for status in HTTPStatus}
_TIMEVAL = struct.Struct("ll")
_GONE = (ConnectionError, BlockingIOError, TimeoutError)  # or idle for too long
_ONE_SEND = 64 << 10  # a body up to this size is copied, to leave together with its head

Access = Literal["anyone", "deployer", "operator"]
BYTES, JSON = "application/octet-stream", "application/json"
_OF_BYTES = f"Content-Type: {BYTES}\r\n"


class Endpoint(NamedTuple):
    """`serve` gets the exchange and the `{PARAMETERS}` of `path`. `limit` bounds the body."""

    method: str
    path: str
    serve: Callable[..., None]
    summary: str
    limit: int = 0
    access: Access = "anyone"
    takes: tuple[str, ...] = (BYTES,)
    gives: tuple[str, ...] = (BYTES,)
    chunked: bool = False  # whether a body may come without its length
    json_errors: bool = False


class Exchange(socketserver.BaseRequestHandler):
    """One connection, and the request on it that is being served."""

    server: "Server"
    connection: socket.socket
    close_connection: bool  # after this request's answer
    route: Endpoint | None
    tenant: api.Tenant | None  # who deploys, unless it is the operator or the node is open to all
    unread: int  # of the body's Content-Length
    _request: Request
    _chunked: bool
    _answered: bool
    _expects_continue: bool
    _buffered = 0

    def header(self, name: str) -> str | None:
        """`name` is in lower case."""
        value = self._request.headers.get(name.encode())
        return None if value is None else value.strip().decode("latin-1")

    def body(self) -> bytes:
        return (
            self._read_held() if self._chunked or self.unread > _PIECE else self.read(self.unread)
        )

    def pieces(self) -> Iterator[bytes]:
        """The rest of the body, without holding all of it."""
        while self.unread:
            yield self.read(min(self.unread, _PIECE))

    def read(self, length: int) -> bytes:
        body = io.BytesIO()
        while left := length - body.tell():
            if not (piece := self._piece(left)):
                raise HttpError(400, "the body ends early")
            if len(piece) == length:
                return piece
            body.write(piece)
        return body.getvalue()

    def json_object(self) -> dict[str, Any]:
        body = self.body()
        if sum(map(body.count, b",[{")) > MAX_JSON_ITEMS:
            raise HttpError(413, f"a JSON body has at most {MAX_JSON_ITEMS} of `,`, `[` and `{{`")
        try:
            value = json.loads(body)
        except (ValueError, RecursionError) as error:
            raise HttpError(400, f"the body is not JSON: {error}") from error
        if not isinstance(value, dict):
            raise HttpError(400, "the body is not a JSON object")
        return value

    def answer(
        self, body: bytes = b"", headers: Mapping[str, str] | None = None, status: int = 200
    ) -> None:
        head = self._head(headers or {}, status, f"Content-Length: {len(body)}\r\n")
        if len(body) <= _ONE_SEND:
            self.connection.sendall(head + body)
        else:
            self.connection.sendall(head)
            self.connection.sendall(body)

    def answer_json(self, value: object, headers: Mapping[str, str] | None = None) -> None:
        self.answer(json.dumps(value).encode(), {"Content-Type": JSON, **(headers or {})})

    def stream(self) -> None:
        """Begin an answer that ends with `connection`, whose caller may be slow to read it."""
        self.close_connection = True
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _TIMEVAL.pack(0, 0))
        self.connection.sendall(self._head({}, 200))

    def linger(self) -> None:
        """Wait until the caller has all of an answer that was sent with `close_connection`."""
        _linger(self.connection, _LINGER_SECONDS)

    def setup(self) -> None:
        self.connection = self.request
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Python's own time-out would add a system call to each of these.
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self.connection.setsockopt(
                socket.SOL_SOCKET, option, _TIMEVAL.pack(api.IDLE_SECONDS, 0)
            )
        self._inflow = Inflow(self.connection)
        self._request = Request()

    def handle(self) -> None:
        self.close_connection = False
        with suppress(*_GONE):
            while not self.close_connection:
                self._serve()

    def _serve(self) -> None:
        self.route, self.unread = None, 0
        self._chunked = self._answered = self._expects_continue = False
        try:
            request = self._next_request()
            self._request, self.close_connection = request, not request.keep_alive
            route, parameters = self._admit(request)
            route.serve(self, *parameters)
        except _GONE:
            raise
        except WalletError as error:
            self._fail(error)
        except Exception as error:
            logging.exception("%.100r", self._request.target)
            self._fail(OutcomeUnknown(f"the node agent failed: {error!r}"))
        finally:
            if self._buffered:
                self._hold(-self._buffered)

    def _next_request(self) -> Request:
        """Until its head is here the connection is idle, and may lose its place."""
        server = self.server
        with server.counting:
            server.idle[self.connection] = time.monotonic()
        try:
            request = self._inflow.request()
        finally:
            with server.counting:
                has_place = server.idle.pop(self.connection, None) is not None
        if not has_place:
            # So that a caller whose request crosses the close knows that it did not run.
            self.close_connection = True
            self._answer_error(Busy("the node is busy: it closed this idle connection"))
        if not (request and has_place):
            raise ConnectionAbortedError
        return request

    def _admit(self, request: Request) -> tuple[Endpoint, Sequence[str]]:
        server, headers = self.server, request.headers
        # A browser names the page's origin, or after DNS rebinding the page's host.
        if b"origin" in headers:
            raise HttpError(403, "a node does not answer to web pages")
        if not server.public and not _LOOPBACK_HOST.fullmatch(headers.get(b"host", b"").strip()):
            raise HttpError(403, "this port answers only to a loopback address: see `up --public`")
        route, parameters = server.find(request.method.decode(), request.target.decode("latin-1"))
        self.route = route
        if route.access != "anyone":
            token = (self.header("authorization") or "").removeprefix("Bearer ")
            self.tenant = server.authorise(route.access, token, server.public)

        if b"transfer-encoding" in headers:
            if not route.chunked or headers[b"transfer-encoding"].strip().lower() != b"chunked":
                raise HttpError(411, "a body needs a Content-Length")
            self._chunked = True
        elif (length := int(headers.get(b"content-length", 0))) > route.limit:
            raise HttpError(413, f"the body has {length} bytes, and this route takes {route.limit}")
        else:
            self.unread = length
        self._expects_continue = headers.get(b"expect", b"").lower() == b"100-continue"
        return route, parameters

    def _piece(self, most: int) -> bytes:
        if self._expects_continue:  # not before now, as the request might have been refused
            self._expects_continue = False
            self.connection.sendall(f"{_STATUS_LINES[100]}\r\n".encode())
        piece = self._inflow.piece(self._request, most)
        if self._chunked:
            self._chunked = bool(piece)
        else:
            self.unread -= len(piece)
        return piece

    def _read_held(self) -> bytes:
        """The body, charged as it arrives: until then its buffer takes no memory."""
        assert self.route
        body, is_large = io.BytesIO(bytes(self.unread)), self.unread > _PIECE
        while piece := self._piece(_PIECE):
            if (length := body.tell() + len(piece)) > self.route.limit:
                raise HttpError(413, f"this route takes a body of {self.route.limit} bytes")
            if is_large or length > _PIECE:
                self._hold(length - self._buffered)
            body.write(piece)
        return body.getvalue()

    def _head(self, headers: Mapping[str, str], status: int, length: str = "") -> bytes:
        self._answered = True
        # A caller that has been served makes way for one that waits to be accepted.
        if self.server.crowded or self.unread or self._chunked:
            self.close_connection = True
        head = _STATUS_LINES[status] + length + ("" if "Content-Type" in headers else _OF_BYTES)
        for name, value in headers.items():
            head += f"{name}: {value}\r\n"
        return (head + ("Connection: close\r\n\r\n" if self.close_connection else "\r\n")).encode()

    def _hold(self, size: int) -> None:
        with self.server.counting:
            if self.server.buffered + size > MAX_BUFFERED:
                # In the same step, or the bodies that arrive beside this one would fail too.
                self.server.buffered -= self._buffered
                self._buffered = 0
                raise Busy(f"the node is busy with {MAX_BUFFERED >> 20} MiB of other bodies")
            self.server.buffered += size
        self._buffered += size

    def _fail(self, error: WalletError) -> None:
        with self.server.counting:
            self.server.errors[_classify(error)[1]] += 1
        self.close_connection = True  # some of the body may be unread, or its place is needed
        # Shedding load must be cheap, and its answer must not be lost to a reset.
        busy = isinstance(error, Busy) and not (self._chunked or self._expects_continue)
        if busy and not self._answered:
            with suppress(HttpError):
                deque(self.pieces(), maxlen=0)
        else:
            route = self.route
            logging.info("%s: %r", f"{route.method} {route.path}" if route else "no route", error)
        if not self._answered:
            self._answer_error(error)

    def _answer_error(self, error: WalletError) -> None:
        name, status = _classify(error)
        text, headers = str(error), {"Content-Type": "text/plain; charset=utf-8"}
        if self.route and self.route.json_errors:
            text, headers = json.dumps({"error": text}), {"Content-Type": JSON}
        if status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        if status == 429:
            headers["Retry-After"] = "1"
        self.answer(text.encode(errors="replace"), {api.ERROR_HEADER: name, **headers}, status)


class Server(socketserver.ThreadingTCPServer):
    """A thread for each connection. One past MAX_CONNECTIONS displaces an idle one, or waits.

    `authorise` gives the tenant of a token or refuses it. A `public` server is for other machines:
    it answers to any host name, and lacks the operator's routes.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(
        self,
        address: tuple[str, int],
        routes: Sequence[Endpoint],
        authorise: Callable[[Access, str, bool], api.Tenant | None],
        public: bool = False,
    ) -> None:
        super().__init__(address, Exchange)
        self.authorise = authorise
        self.public = public
        self.routes = [route for route in routes if not (public and route.access == "operator")]
        self.counting = threading.Lock()
        self.buffered = 0
        self.crowded = False  # whether a connection waits for a place
        self.idle: dict[socket.socket, float] = {}  # since when, the longest first
        self.errors: Counter[int] = Counter()  # by HTTP status
        self._plain = {(r.method, r.path): r for r in self.routes if "{" not in r.path}
        self._places = threading.Semaphore(MAX_CONNECTIONS)
        self._stopping = False

    def find(self, method: str, target: str) -> tuple[Endpoint, Sequence[str]]:
        """The route of a request, and its parameters."""
        path = target.partition("?")[0]
        if route := self._plain.get((method, path)):
            return route, ()
        groups = {name: f"({pattern})" for name, pattern in PARAMETERS.items()}
        for route in self.routes:
            if route.method != method or "{" not in route.path:
                continue
            if match := re.fullmatch(route.path.format_map(groups), path):
                return route, match.groups()
        raise HttpError(404, f"no such route: {api.PREFIX}/openapi.json lists this port's")

    def process_request(self, request: Any, client_address: Any) -> None:
        self.crowded = not self._places.acquire(blocking=False)
        while self.crowded:
            if self._stopping:
                self.close_request(request)
                return
            self._displace()
            self.crowded = not self._places.acquire(timeout=0.25)
        super().process_request(request, client_address)

    def shutdown(self) -> None:
        self._stopping = True
        super().shutdown()

    def shutdown_request(self, request: Any) -> None:
        # Closing with unread bytes resets the connection, which can lose a refusal on its way.
        _linger(request, 1)
        self.close_request(request)
        self._places.release()

    def _displace(self) -> None:
        """Wake the thread of the connection that has been idle longest, which then closes it."""
        with self.counting:
            connection = next(iter(self.idle), None)
            if connection and time.monotonic() - self.idle[connection] >= _GRACE_SECONDS:
                del self.idle[connection]
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RD)


def _classify(error: WalletError) -> tuple[str, int]:
    """Its name in the API, and its HTTP status."""
    name, _, status = next(entry for entry in api.ERRORS if isinstance(error, entry[1]))
    return name, error.status if isinstance(error, HttpError) else status


def _linger(connection: socket.socket, seconds: float) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
        connection.settimeout(seconds)
        for _ in range(16):
            if not connection.recv(_PIECE):
                break
