"""The agent's HTTP server: it refuses what it can before reading a body, then calls a route."""

import hashlib
import hmac
import logging
import re
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from wallet._agent import api
from wallet._errors import OutcomeUnknown, WalletError

MAX_CONNECTIONS = 128
_PIECE = 1 << 20
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)


class Route(NamedTuple):
    """`serve` gets the exchange and the groups of `path`. `limit` bounds the body."""

    method: str
    path: str
    serve: Callable[..., None]
    limit: int = 0
    operator: bool = False


class Refusal(WalletError):
    """A request that is wrong as HTTP."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Exchange(BaseHTTPRequestHandler):
    """One connection, and the request on it that is being served."""

    server: "Server"
    protocol_version = "HTTP/1.1"
    timeout = api.IDLE_SECONDS
    disable_nagle_algorithm = True
    wbufsize = 64 << 10  # so that a short answer is one packet

    unread = 0
    _answered = False

    def body(self) -> bytes:
        return self.read(self.unread)

    def pieces(self) -> Iterator[bytes]:
        """The rest of the body, without holding all of it."""
        while self.unread:
            yield self.read(min(self.unread, _PIECE))

    def read(self, length: int) -> bytes:
        data = self.rfile.read(min(length, self.unread))
        self.unread -= len(data)
        if len(data) < length:
            raise Refusal(400, "the body ends early")
        return data

    def answer(
        self, body: bytes = b"", headers: Mapping[str, str] | None = None, status: int = 200
    ) -> None:
        self.begin({"Content-Length": str(len(body)), **(headers or {})}, status)
        self.wfile.write(body)
        self.wfile.flush()

    def begin(self, headers: Mapping[str, str], status: int = 200) -> None:
        """Send the head of the answer."""
        self._answered = True
        self.send_response_only(status)
        for name, value in {"Content-Type": "application/octet-stream", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def handle_expect_100(self) -> bool:
        return True  # not yet: the request may be refused

    def log_message(self, format: str, *args: Any) -> None:
        """Say nothing of idle connections and of what is not HTTP."""

    def _serve(self) -> None:
        self._answered = False
        try:
            route, groups = self._admit()
            route.serve(self, *groups)
        except (ConnectionError, TimeoutError):
            self.close_connection = True
        except WalletError as error:
            self._fail(error)
        except Exception as error:
            logging.exception("%s %r", self.command, self.path)
            self._fail(OutcomeUnknown(f"the node agent failed: {error!r}"))

    do_GET = do_POST = do_PUT = _serve

    def _admit(self) -> tuple[Route, Sequence[str]]:
        # A browser names the page's origin, or after DNS rebinding the page's host.
        if "Origin" in self.headers or not _LOOPBACK_HOST.fullmatch(self.headers.get("Host", "")):
            raise Refusal(403, "a node answers only to a loopback address, and not to web pages")
        for route in self.server.routes:
            match = re.fullmatch(api.PREFIX + route.path, self.path)
            if match and route.method == self.command:
                break
        else:
            raise Refusal(404, f"no such route: this node serves {api.PREFIX}")
        if route.operator and not self._has_token():
            raise Refusal(401, "this route needs the node's token")

        length = ",".join(self.headers.get_all("Content-Length", ["0"]))
        if "Transfer-Encoding" in self.headers or not re.fullmatch("[0-9]{1,19}", length):
            raise Refusal(411, "a body needs one Content-Length")
        self.unread = int(length)
        if self.unread > route.limit:
            raise Refusal(413, f"the body has {length} bytes, and this route takes {route.limit}")
        if self.headers.get("Expect", "").lower() == "100-continue":
            super().handle_expect_100()
            self.wfile.flush()
        return route, match.groups()

    def _has_token(self) -> bool:
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        return hmac.compare_digest(
            hashlib.sha256(token.encode()).digest(), self.server.token_digest
        )

    def _fail(self, error: WalletError) -> None:
        logging.info("%s %.100r: %r", self.command, self.path, error)
        self.close_connection = True  # some of the body may be unread
        if self._answered:
            return
        name, _, status = next(entry for entry in api.ERRORS if isinstance(error, entry[1]))
        headers = {
            api.ERROR_HEADER: name,
            "Content-Type": "text/plain; charset=utf-8",
            "Connection": "close",
        }
        status = error.status if isinstance(error, Refusal) else status
        self.answer(str(error).encode(), headers, status)


class Server(socketserver.ThreadingTCPServer):
    """A thread for each connection. Those past MAX_CONNECTIONS wait to be accepted."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(
        self, address: tuple[str, int], routes: Sequence[Route], token_digest: bytes
    ) -> None:
        super().__init__(address, Exchange)
        self.routes = routes
        self.token_digest = token_digest
        self._places = threading.Semaphore(MAX_CONNECTIONS)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._places.acquire()
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        # Closing with unread bytes resets the connection, which can lose a refusal on its way.
        with suppress(OSError):
            request.shutdown(socket.SHUT_WR)
            request.settimeout(1)
            for _ in range(16):
                if not request.recv(_PIECE):
                    break
        self.close_request(request)
        self._places.release()
