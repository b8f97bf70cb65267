"""The servers that four of SeBS's functions talk to, on one port of this machine's loopback."""

import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from typing import Any

from wallet._errors import WalletError

ADDRESS = "127.0.0.1"
GREETING = "hello from the host"
_POLL_SECONDS = 0.05


class _Echo(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        data, endpoint = self.request
        endpoint.sendto(data, self.client_address)


class _Greeting(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        self.request.sendall(GREETING.encode())


class _TcpServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True


@contextmanager
def serving(name: str, port: int, download: bytes) -> Iterator[None]:
    """Run the server of the function `name`. That of 120.uploader offers `download`."""

    class Download(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(200)
            self.send_header("Content-Length", str(len(download)))
            self.end_headers()
            self.wfile.write(download)

        def log_message(self, format: str, *args: Any) -> None:
            """Standard error is for Wallet's own progress."""

    streams = {"040.server-reply": _Greeting, "120.uploader": Download}
    kind = _TcpServer if name in streams else socketserver.UDPServer
    try:
        server = kind((ADDRESS, port), streams.get(name, _Echo))
    except OSError as error:
        raise WalletError(f"cannot serve on {ADDRESS}:{port}: {error.strerror}") from error
    with server:
        threading.Thread(target=server.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
