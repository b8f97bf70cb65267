"""The connections to one node. A call costs the same however many threads share them.

httpx's client takes longer over a request than all of a call's cryptography. Its pool looks at
every connection for each one, and it sends a head apart from its body, which wakes the node twice.
"""

import base64
import os
import socket
import ssl
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from urllib.parse import quote

import httpx

from wallet._client.response import Lost, Response
from wallet._formats import api

_CONNECT_SECONDS = 10
_ONE_SEND = 64 << 10
# Well before the node closes it, which could cross a request.
_KEPT_SECONDS = api.IDLE_SECONDS / 2


class NotSent(Lost):
    """There was no connection, so the node has none of the request."""


class Connections:
    """For the paths under `url`. Threads and forked processes may share it."""

    def __init__(self, url: httpx.URL) -> None:
        secure = url.scheme == "https"
        self._address = url.raw_host.decode(), url.port or (443 if secure else 80)
        self._tls = httpx.create_ssl_context(trust_env=False) if secure else None
        self._root, self._host = url.raw_path.decode(), url.netloc.decode()
        login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        self._login = f"Basic {login}" if url.userinfo else ""
        self._idle: deque[tuple[float, socket.socket]] = deque()  # the latest last
        self._process = os.getpid()
        self._closed = False

    def send(
        self,
        method: str,
        path: str,
        body: Iterable[bytes],
        length: int,
        token: str,
        seconds: float | None,
    ) -> Response:
        """The response to a request, as far as its head. No wait takes over `seconds`."""
        # Each header costs the node time, so it gets only those that it needs.
        head = f"{method} {self._root}{quote(path)} HTTP/1.1\r\nHost: {self._host}\r\n"
        head += "User-Agent: wallet\r\n"  # without which a firewall in front may refuse it
        if length or method != "GET":
            head += f"Content-Length: {length}\r\n"
        if authorization := f"Bearer {token}" if token else self._login:
            head += f"Authorization: {authorization}\r\n"
        connection = self._take() or self._connect()
        try:
            connection.settimeout(seconds)
            is_whole = _send(connection, f"{head}\r\n".encode(), body)
            return Response(connection, self._keep if is_whole else socket.socket.close)
        except BaseException:
            connection.close()
            raise

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    def _keep(self, connection: socket.socket) -> None:
        self._idle.append((now := time.monotonic(), connection))
        with suppress(IndexError):
            while self._closed or self._idle[0][0] < now - _KEPT_SECONDS:
                self._idle.popleft()[1].close()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[1].close()

    def _take(self) -> socket.socket | None:
        if self._process != os.getpid():  # on its parent's connections it would get their replies
            self._close_idle()
            self._process = os.getpid()
        with suppress(IndexError):
            while True:
                since, connection = self._idle.pop()
                if time.monotonic() - since < _KEPT_SECONDS and _is_quiet(connection):
                    return connection
                connection.close()
        return None

    def _connect(self) -> socket.socket:
        try:
            connection = socket.create_connection(self._address, _CONNECT_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                return self._tls.wrap_socket(connection, server_hostname=self._address[0])
        except OSError as error:
            raise NotSent(error) from error
        return connection


def _send(connection: socket.socket, head: bytes, body: Iterable[bytes]) -> bool:
    """Whether all of it went. If not, the node may have said why."""
    pieces = iter(body)
    first = next(pieces, b"")
    for piece in chain([head + first] if len(first) <= _ONE_SEND else [head, first], pieces):
        try:
            connection.sendall(piece)
        except TimeoutError as error:
            raise Lost(error) from error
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
