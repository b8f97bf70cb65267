"""The agent's HTTP server: it refuses what it can before reading a body, then calls a route."""

import io
import json
import logging
import re
import socket
import socketserver
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, Literal, NamedTuple

from wallet._agent.inflow import Inflow
from wallet._errors import Busy, OutcomeUnknown, WalletError
from wallet._formats import api

MAX_CONNECTIONS = 256
MAX_BUFFERED = 2 * api.MAX_SEALED  # all the bodies in memory that are longer than a piece
MAX_HEAD = 32 << 10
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
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_LENGTH = re.compile("[0-9]{1,19}")
_CHUNK_HEAD = re.compile(rb"([0-9A-Fa-f]{1,16})(;[^\r\n]*)?\r\n")

Access = Literal["anyone", "deployer", "operator"]
BYTES, JSON = "application/octet-stream", "application/json"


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


class HttpError(WalletError):
    """A request that is wrong as HTTP, or that its sender may not make."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Exchange(BaseHTTPRequestHandler):
    """One connection, and the request on it that is being served."""

    server: "Server"
    rfile: io.BufferedReader
    protocol_version = "HTTP/1.1"
    timeout = api.IDLE_SECONDS
    disable_nagle_algorithm = True
    wbufsize = 64 << 10  # so that a short answer is one packet

    route: Endpoint | None
    tenant: api.Tenant | None  # who deploys, unless it is the operator or the node is open to all
    unread: int
    _chunked: bool
    _answered: bool
    _expects_continue = False
    _buffered = 0

    def body(self) -> bytes:
        if self._chunked:
            return self._read_chunks()
        return self._read_held() if self.unread > _PIECE else self.read(self.unread)

    def pieces(self) -> Iterator[bytes]:
        """The rest of the body, without holding all of it."""
        while self.unread:
            yield self.read(min(self.unread, _PIECE))

    def read(self, length: int) -> bytes:
        self._invite_body()
        data = self.rfile.read(min(length, self.unread))
        self.unread -= len(data)
        if len(data) < length:
            raise HttpError(400, "the body ends early")
        return data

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
        self.begin({"Content-Length": str(len(body)), **(headers or {})}, status)
        self.wfile.write(body)
        self.wfile.flush()

    def answer_json(self, value: object, headers: Mapping[str, str] | None = None) -> None:
        self.answer(json.dumps(value).encode(), {"Content-Type": JSON, **(headers or {})})

    def begin(self, headers: Mapping[str, str], status: int = 200) -> None:
        """Send the head of the answer."""
        self._answered = True
        self.send_response_only(status)
        for name, value in {"Content-Type": BYTES, **headers}.items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()

    def linger(self) -> None:
        """Wait until the caller has all of an answer that was sent with `close_connection`."""
        _linger(self.connection, _LINGER_SECONDS)

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._inflow = Inflow(self.connection)
        self.rfile = io.BufferedReader(self._inflow)

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def handle_one_request(self) -> None:
        self.route, self.unread, self._chunked, self._answered = None, 0, False, False
        self._inflow.meter(_room_in_head)
        try:
            super().handle_one_request()
        except HttpError as error:  # of the head, whose first line may not have ended
            self.command, self.path, self.request_version = "", "", self.protocol_version
            self._fail(error)

    def handle_expect_100(self) -> bool:
        self._expects_continue = True  # not yet: the request may be refused
        return True

    def log_message(self, format: str, *args: Any) -> None:
        """Say nothing of idle connections and of what is not HTTP."""

    def _serve(self) -> None:
        self._inflow.meter(None)
        try:
            route, parameters = self._admit()
            route.serve(self, *parameters)
        except (ConnectionError, TimeoutError):
            self.close_connection = True
        except WalletError as error:
            self._fail(error)
        except Exception as error:
            logging.exception("%s %r", self.command, self.path)
            self._fail(OutcomeUnknown(f"the node agent failed: {error!r}"))
        finally:
            self._expects_continue = False
            if self._buffered:
                self._hold(-self._buffered)

    do_GET = do_POST = do_PUT = _serve

    def _admit(self) -> tuple[Endpoint, Sequence[str]]:
        server, headers = self.server, self.headers
        # A browser names the page's origin, or after DNS rebinding the page's host.
        if "Origin" in headers:
            raise HttpError(403, "a node does not answer to web pages")
        if not server.public and not _LOOPBACK_HOST.fullmatch(headers.get("Host", "")):
            raise HttpError(403, "this port answers only to a loopback address: see `up --public`")
        route, parameters = server.find(self.command, self.path)
        self.route = route
        if route.access != "anyone":
            token = headers.get("Authorization", "").removeprefix("Bearer ")
            self.tenant = server.authorise(route.access, token, server.public)

        lengths, codings = headers.get_all("Content-Length"), headers.get_all("Transfer-Encoding")
        if route.chunked and not lengths and codings and ",".join(codings).lower() == "chunked":
            self._chunked = True
        elif codings or not _LENGTH.fullmatch(length := ",".join(lengths or ["0"])):
            raise HttpError(411, "a body needs one Content-Length")
        elif int(length) > route.limit:
            raise HttpError(413, f"the body has {length} bytes, and this route takes {route.limit}")
        else:
            self.unread = int(length)
        return route, parameters

    def _invite_body(self) -> None:
        if self._expects_continue:
            self._expects_continue = False
            super().handle_expect_100()
            self.wfile.flush()

    def _read_chunks(self) -> bytes:
        """A chunked body (RFC 9112, 7.1). Each chunk meets the limits before it is read."""
        assert self.route
        self._invite_body()
        body = bytearray()
        while head := _CHUNK_HEAD.fullmatch(self.rfile.readline(256)):
            self.unread = length = int(head[1], 16)
            if len(body) + length > self.route.limit:
                raise HttpError(413, f"this route takes a body of {self.route.limit} bytes")
            body += self._read_held() if len(body) + length > _PIECE else self.read(length)
            if self.rfile.read(2) != b"\r\n":
                break
            if not length:
                self._chunked = False
                return bytes(body)
        raise HttpError(400, "the body's chunks are malformed, or have trailers")

    def _read_held(self) -> bytes:
        """The unread bytes, charged as they arrive: until then their buffer takes no memory."""
        self._invite_body()
        length, before, early = self.unread, self._buffered, len(self.rfile.peek())

        def charge(arrived: int) -> int:
            self.unread = length - early - arrived
            self._hold(before + early + arrived - self._buffered)
            return _PIECE

        self._inflow.meter(charge)
        try:
            data = self.rfile.read(length)
        finally:
            self._inflow.meter(None)
        self.unread = length - len(data)
        if self.unread:
            raise HttpError(400, "the body ends early")
        self._hold(before + length - self._buffered)
        return data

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
        name, _, status = next(entry for entry in api.ERRORS if isinstance(error, entry[1]))
        status = error.status if isinstance(error, HttpError) else status
        with self.server.counting:
            self.server.errors[status] += 1
        # Shedding load must be cheap, and its answer must not be lost to a reset.
        busy = isinstance(error, Busy) and not (self._chunked or self._expects_continue)
        if busy and not self._answered:
            with suppress(HttpError):
                deque(self.pieces(), maxlen=0)
        else:
            logging.info("%s %.100r: %r", self.command, self.path, error)
            self.close_connection = True  # some of the body may be unread
        if self._answered:
            return
        text, headers = str(error), {"Content-Type": "text/plain; charset=utf-8"}
        if self.route and self.route.json_errors:
            text, headers = json.dumps({"error": text}), {"Content-Type": JSON}
        if status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        if status == 429:
            headers["Retry-After"] = "1"
        self.answer(text.encode(errors="replace"), {api.ERROR_HEADER: name, **headers}, status)


class Server(socketserver.ThreadingTCPServer):
    """A thread for each connection. Those past MAX_CONNECTIONS wait to be accepted.

    `authorise` gives the tenant of a token or refuses it. A `public` server is for other machines:
    it answers to any host name, and lacks the operator's routes.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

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
        while not self._places.acquire(timeout=0.25):
            if self._stopping:
                self.close_request(request)
                return
        super().process_request(request, client_address)

    def shutdown(self) -> None:
        self._stopping = True
        super().shutdown()

    def shutdown_request(self, request: Any) -> None:
        # Closing with unread bytes resets the connection, which can lose a refusal on its way.
        _linger(request, 1)
        self.close_request(request)
        self._places.release()


def _room_in_head(arrived: int) -> int:
    if arrived >= MAX_HEAD:
        raise HttpError(431, f"a request's line and headers take at most {MAX_HEAD} bytes")
    return MAX_HEAD - arrived


def _linger(connection: socket.socket, seconds: float) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
        connection.settimeout(seconds)
        for _ in range(16):
            if not connection.recv(_PIECE):
                break
