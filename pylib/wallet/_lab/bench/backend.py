"""An HTTPS server on this machine's loopback, under a certificate authority of its own."""

import socket
import ssl
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_POLL_SECONDS = 0.01


class Authority:
    """A new one, with its certificate in `pem`."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _named(f"Test authority {x509.random_serial_number()}")
        # It signs certificates and their revocations.
        signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        root = self._issue(self._name, self._key, x509.BasicConstraints(True, 0), signs)
        self.pem = root.decode()

    def credentials(self, host: str) -> bytes:
        """A new key and its certificate, in PEM, for a server that proves to be `host`."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([x509.DNSName(host)])
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return private + self._issue(_named(host), key, names)

    def server(self, host: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(self.credentials(host))
            context.load_cert_chain(file.name)
        return context

    def _issue(
        self, name: x509.Name, key: ec.EllipticCurvePrivateKey, *critical: x509.ExtensionType
    ) -> bytes:
        now, day, serial = datetime.now(UTC), timedelta(days=1), x509.random_serial_number()
        public = key.public_key()
        draft = x509.CertificateBuilder(self._name, name, public, serial, now - day, now + day)
        # Python demands these since 3.13.
        own = x509.SubjectKeyIdentifier.from_public_key(public)
        issuers = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (own, issuers, *critical):
            draft = draft.add_extension(extension, critical=extension in critical)
        return draft.sign(self._key, SHA256()).public_bytes(Encoding.PEM)


def _named(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


@contextmanager
def serving(
    handler: type[BaseHTTPRequestHandler],
    port: int,
    tls: ssl.SSLContext | None,
    address: str = "127.0.0.1",
) -> Iterator[None]:
    """Serve for a block. Without `tls`, it is plain HTTP."""
    with ThreadingHTTPServer((address, port), handler) as server:
        server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
