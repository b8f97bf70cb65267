"""A stand-in for AMD's key server, on the loopback interface."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from wallet._client import kds


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.asked.append(self.path)
        server.times.append(time.time())
        body = server.files.get(self.path, b"")
        status, retry_after = server.failures.pop(0) if server.failures else (200, None)
        self.send_response(status if body else 404)
        if retry_after:
            self.send_header("Retry-After", retry_after)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class KeyServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.failures, self.asked, self.times = {}, [], [], []


@contextmanager
def key_server(home, monkeypatch):
    """The only key server during the block. It serves its `files`, and nothing is cached yet."""
    with KeyServer() as server:
        monkeypatch.setenv("WALLET_HOME", str(home))
        monkeypatch.setenv("WALLET_KDS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(kds, "_SPACING", 0.01)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
