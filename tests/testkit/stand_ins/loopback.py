"""Servers on loopback for tests: MinIO, HTTPS, and static files."""

import json
import secrets
import select
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler

import httpx
import pytest
from minio import Minio
from wallet._build.firmware import CHECKOUT
from wallet._lab.bench import backend

from testkit.stand_ins.agent import serving

MINIO = CHECKOUT / "build/minio/bin/minio"
BUCKET = "wallet-test"


@contextmanager
def s3_server(folder, port, password=None):
    """A real MinIO with the empty `BUCKET`. Gives a client, and its credentials as variables."""
    if not MINIO.exists():
        pytest.skip("MinIO is not installed: `make minio` needs micromamba for that")
    user, address = secrets.token_hex(8), f"127.0.0.1:{port}"
    password = password or secrets.token_hex(16)
    environment = {"HOME": str(folder), "MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}
    # By default it asks its makers for updates, and serves a console on every address.
    environment |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
    command = [MINIO, "server", "--quiet", "--address", address, folder / "data"]
    with subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *command], env=environment) as server:
        try:
            _wait_for(server, f"http://{address}/minio/health/cluster")
            client = Minio(address, access_key=user, secret_key=password, secure=False)
            client.make_bucket(BUCKET)
            yield client, {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": password}
        finally:
            server.kill()


def _wait_for(server, url):
    deadline = time.monotonic() + 180
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(url, trust_env=False).is_success:
                return
        time.sleep(0.2)
    pytest.fail("MinIO did not start")


class _Summer(BaseHTTPRequestHandler):
    def do_POST(self):
        numbers = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        _answer(self, {"sum": sum(numbers), "agent": self.headers["User-Agent"]})


def _answer(handler, value, status=200, headers=()):
    body = json.dumps(value).encode()
    handler.send_response_only(status)
    for name, text in (*headers, ("Content-Length", str(len(body)))):
        handler.send_header(name, text)
    handler.end_headers()
    handler.wfile.write(body)


@contextmanager
def https_server(name, port, address="127.0.0.1"):
    """Sums the JSON numbers posted to it, as `name`. Gives its authority's certificate, in PEM."""
    authority = backend.Authority()
    with backend.serving(_Summer, port, authority.server(name), address):
        yield authority.pem


@contextmanager
def echo_server(port, tls):
    """Answers each request with all of it, and gives the list of them.

    The path /to/URL redirects there.
    """
    seen = []

    class Echo(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            headers = {name.lower(): text for name, text in self.headers.items()}
            seen.append(request := {"path": self.path, "headers": headers, "body": body})
            if self.path.startswith("/to/"):
                _answer(self, None, 302, [("Location", self.path.removeprefix("/to/"))])
            else:
                _answer(self, request, headers=[("X-Echo", headers.get("authorization", ""))])

        do_POST = do_GET

    with backend.serving(Echo, port, tls):
        yield seen


def tls_in_front(behind, port, tls):
    """Ends TLS on `port` for a block, and passes the bytes to the port `behind`."""

    class Pass(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", behind)) as inner, suppress(OSError):
                other = {self.request: inner, inner: self.request}
                # A read that has room for a whole record leaves nothing for `select` to miss.
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    return backend.serving(Pass, port, tls)


def static_server(folder):
    """Serves the files under `folder` over HTTP for a block, and gives its URL."""
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    return serving(ThreadingHTTPServer(("127.0.0.1", 0), handler))
