"""Servers on loopback for tests: MinIO, HTTPS, and static files."""

import datetime
import json
import secrets
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from agent import serving
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from minio import Minio
from wallet._build.firmware import CHECKOUT

MINIO = CHECKOUT / "build/minio/bin/minio"
BUCKET = "wallet-test"


@contextmanager
def s3_server(folder, port):
    """A real MinIO with the empty `BUCKET`. Gives a client, and its credentials as variables."""
    if not MINIO.exists():
        pytest.skip("MinIO is not installed: `make minio` needs micromamba for that")
    user, password, address = secrets.token_hex(8), secrets.token_hex(16), f"127.0.0.1:{port}"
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
        body = json.dumps({"sum": sum(numbers), "agent": self.headers["User-Agent"]}).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def https_server(folder, name, port, address="127.0.0.1"):
    """Sums the JSON numbers posted to it. Gives its self-signed certificate for `name`, in PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "server.pem").write_bytes(private + certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")
    with ThreadingHTTPServer((address, port), _Summer) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield certificate.decode()
        finally:
            server.shutdown()


def static_server(folder):
    """Serves the files under `folder` over HTTP for a block, and gives its URL."""
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    return serving(ThreadingHTTPServer(("127.0.0.1", 0), handler))
