"""The connections to one node. A call costs the same however many threads share them.

httpx's own pool looks at every connection for each request, and sends a head apart from its body,
which wakes the node twice.
"""

import socket
import ssl
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from itertools import chain

import httpx

from wallet._formats import api

_ONE_SEND = 64 << 10
_PIECE = 256 << 10
# Well before the node closes it, which could cross a request.
_KEPT_SECONDS = api.IDLE_SECONDS / 2


class Connections(httpx.BaseTransport):
    """For requests that state their length."""

    def __init__(self, url: httpx.URL) -> None:
        secure = url.scheme == "https"
        self._address = url.raw_host.decode(), url.port or (443 if secure else 80)
        self._tls = httpx.create_ssl_context(trust_env=False) if secure else None
        self._idle: deque[tuple[float, socket.socket]] = deque()  # the latest last
        self._closed = False

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        seconds = request.extensions["timeout"]
        with _raising(httpx.ConnectError, httpx.ConnectTimeout):
            connection = self._take() or self._connect(seconds["connect"])
        response = HTTPResponse(connection, method=request.method)
        body = _Body(self, connection, response)
        try:
            connection.settimeout(seconds["read"])
            body.reusable = _send(connection, request)
            with _raising(httpx.ReadError, httpx.ReadTimeout):
                response.begin()
        except BaseException:
            body.reusable = False
            body.close()
            raise
        headers = httpx.Headers(response.getheaders(), encoding="latin-1")
        return httpx.Response(response.status, headers=headers, stream=body)

    def keep(self, connection: socket.socket) -> None:
        self._idle.append((now := time.monotonic(), connection))
        with suppress(IndexError):
            while self._closed or self._idle[0][0] < now - _KEPT_SECONDS:
                self._idle.popleft()[1].close()

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop()[1].close()

    def _take(self) -> socket.socket | None:
        with suppress(IndexError):
            while True:
                since, connection = self._idle.pop()
                if time.monotonic() - since < _KEPT_SECONDS and _is_quiet(connection):
                    return connection
                connection.close()
        return None

    def _connect(self, seconds: float) -> socket.socket:
        connection = socket.create_connection(self._address, seconds)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls:
            return self._tls.wrap_socket(connection, server_hostname=self._address[0])
        return connection


class _Body(httpx.SyncByteStream):
    def __init__(self, pool: Connections, connection: socket.socket, answer: HTTPResponse) -> None:
        self._pool, self._connection, self._answer = pool, connection, answer
        self._ended = self.reusable = False

    def __iter__(self) -> Iterator[bytes]:
        with _raising(httpx.ReadError, httpx.ReadTimeout):
            while piece := self._answer.read1(_PIECE):
                yield piece
        if self._answer.length:
            raise httpx.ReadError(f"its answer lacks the last {self._answer.length} bytes")
        self._ended = True

    def close(self) -> None:
        self._answer.close()
        if self.reusable and self._ended and not self._answer.will_close:
            self._pool.keep(self._connection)
        else:
            self._connection.close()


def _send(connection: socket.socket, request: httpx.Request) -> bool:
    """Whether all of it went. If not, the node may have said why."""
    head = b"%b %b HTTP/1.1\r\n" % (request.method.encode(), request.url.raw_path)
    head += b"".join(b"%b: %b\r\n" % header for header in request.headers.raw) + b"\r\n"
    assert isinstance(request.stream, httpx.SyncByteStream)
    pieces = iter(request.stream)
    first = next(pieces, b"")
    start = [head + first] if len(first) <= _ONE_SEND else [head, first]
    for piece in chain(start, pieces):
        try:
            connection.sendall(piece)
        except TimeoutError as error:
            raise httpx.WriteTimeout(str(error)) from error
        except OSError:
            return False
    return True


def _is_quiet(connection: socket.socket) -> bool:
    """Whether the node has neither closed an idle connection nor sent anything on it."""
    try:
        connection.settimeout(0)
        connection.recv(1)
    except OSError as error:
        return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
    return False


@contextmanager
def _raising(
    failure: type[httpx.TransportError], timeout: type[httpx.TimeoutException]
) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise timeout(str(error)) from error
    except (OSError, HTTPException, ValueError) as error:
        raise failure(str(error)) from error
