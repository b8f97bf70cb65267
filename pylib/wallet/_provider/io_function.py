"""The function of an app's I/O trustlets. It has no code, and its archive no secret's value."""

import hmac
import io
import json
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256

from wallet._artifacts.archive import File, pack
from wallet._formats import crypto
from wallet._formats.messages import IO_FUNCTION
from wallet._formats.policy import Rule
from wallet._provider.provisioning import app_secret

_FILE = "secrets.json"
_MEMORY = 256 << 20
# Only to start: in a request, the deadline is that of the function that it serves.
_MILLISECONDS = 300_000
_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Wallet I/O trustlet")])
# Only a rotation ends it. The last is the date that RFC 5280 gives for "never".
_VALID = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


def archive(
    rules: Sequence[Rule], grants: Mapping[str, Collection[str]], app_key: crypto.PrivateKey
) -> tuple[bytes, bytes]:
    """Its archive, and the `authority` of the policy. The same arguments give the same bytes."""
    certificate, key = _authority(_derive(app_key, b"authority key"))
    hosts = {each.rpartition(":")[0] for rule in rules if rule.secrets for each in rule.network}
    contents = {
        "version": 2,
        "authority": {"certificate": certificate.decode(), "key": key.decode()},
        "hosts": sorted(host for host in hosts if "*" not in host),
        "grants": grants,
    }
    packed = io.BytesIO()
    pack({_FILE: File(json.dumps(contents).encode())}, packed)
    return packed.getvalue(), certificate


def rule(zygote: bytes, archive: bytes) -> Rule:
    return Rule(
        IO_FUNCTION,
        zygote,
        crypto.digest(archive),
        entry=False,
        request=1,
        reply=1,
        object=1,
        memory=_MEMORY,
        deadline=_MILLISECONDS,
        processes=2,
    )


def handle(app_key: crypto.PrivateKey, name: str) -> str:
    digest = hmac.digest(_derive(app_key, b"handle key"), name.encode(), "sha384")
    return f"wallet-secret-{digest[:16].hex()}"


def _derive(app_key: crypto.PrivateKey, label: bytes) -> bytes:
    return crypto.Schedule(app_secret(app_key), b"").derive(label)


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
