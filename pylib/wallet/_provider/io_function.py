"""The function of an app's I/O trustlets. It has no code: its archive holds the app's secrets."""

import hmac
import io
import json
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

from wallet._artifacts.archive import File, pack
from wallet._artifacts.built import BuiltApp, BuiltFunction
from wallet._formats import crypto
from wallet._formats.messages import IO_FUNCTION
from wallet._provider.provisioning import app_secret

_FILE = "secrets.json"
_MEMORY = 256 << 20
# Only to start: in a request, the deadline is that of the function that it serves.
_SECONDS = 300
_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Wallet I/O trustlet")])
# Only a rotation ends it. The last is the date that RFC 5280 gives for "never".
_VALID = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


@dataclass(frozen=True)
class Completed:
    """All of an app's functions, and the `authority` of its policy."""

    functions: dict[str, BuiltFunction]
    authority: bytes = b""


def complete(built: BuiltApp, app_key: crypto.PrivateKey) -> Completed:
    """Adds the I/O trustlet's function if `built`, which has its values, needs it.

    The same arguments give the same bytes. The authority's key makes their public hash unguessable.
    """
    if built.io is None:
        return Completed(built.functions)
    assert built.io.values is not None
    keys = crypto.Schedule(app_secret(app_key), b"")
    certificate, key = _authority(keys.derive(b"authority key"))
    users = [function for function in built.functions.values() if function.secrets is not None]
    hosts = {pattern.rpartition(":")[0] for function in users for pattern in function.network}
    contents = {
        "version": 1,
        "authority": {"certificate": certificate.decode(), "key": key.decode()},
        "hosts": sorted(host for host in hosts if "*" not in host),
        "secrets": [
            {
                "name": secret.name,
                "handle": _handle(keys.derive(b"handle key"), secret.name),
                "value": built.io.values[secret.name],
                "hosts": secret.hosts,
                "operations": secret.operations,
                "headers": secret.headers,
                "functions": [each.name for each in users if secret.name in (each.secrets or ())],
            }
            for secret in built.io.secrets
        ],
    }
    archive = io.BytesIO()
    pack({_FILE: File(json.dumps(contents).encode())}, archive)
    function = BuiltFunction(
        IO_FUNCTION,
        built.io.zygote,
        archive.getvalue(),
        entry=False,
        memory=_MEMORY,
        timeout=_SECONDS,
        request=1,
        reply=1,
        object=1,
        processes=2,
    )
    return Completed(built.functions | {IO_FUNCTION: function}, certificate)


def _handle(key: bytes, name: str) -> str:
    return f"wallet-secret-{hmac.digest(key, name.encode(), 'sha384')[:16].hex()}"


def _authority(seed: bytes) -> tuple[bytes, bytes]:
    """A certificate and its private key, in PEM."""
    curve = ec.SECP256R1()
    key = ec.derive_private_key(1 + int.from_bytes(seed) % (curve.group_order - 1), curve)
    uses = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    certificate = (
        x509.CertificateBuilder(_NAME, _NAME, key.public_key(), 1, *_VALID)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(uses, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, SHA256(), ecdsa_deterministic=True)
    )
    pem = serialization.Encoding.PEM
    private = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return certificate.public_bytes(pem), key.private_bytes(pem, *private)
