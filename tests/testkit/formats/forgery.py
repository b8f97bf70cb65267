"""Signs certificates, revocation lists and reports as AMD does, with keys that a test names."""

from collections.abc import Iterable
from datetime import datetime
from functools import cache

from cryptography import x509
from cryptography.hazmat import asn1
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding

AUTHORITY = x509.BasicConstraints(True, None)
_PSS = padding.PSS(padding.MGF1(hashes.SHA384()), 48)
_START = datetime(2020, 1, 1)
_ARCS = {"bootloader": "3.1", "tee": "3.2", "snp": "3.3", "microcode": "3.8", "fmc": "3.9"}


def amd_extensions(
    product: str, tcb: dict[str, int], chip: bytes | None, without: str = ""
) -> list[x509.ExtensionType]:
    """Those of a VCEK, or of a VLEK if there is no chip, but for the one with the arc `without`."""
    values = {"2": asn1.encode_der(asn1.IA5String(f"{product}-B0")), "4": chip}
    values |= {_ARCS[name]: asn1.encode_der(level) for name, level in tcb.items()}
    return [
        x509.UnrecognizedExtension(x509.ObjectIdentifier(f"1.3.6.1.4.1.3704.1.{arc}"), value)
        for arc, value in values.items()
        if value and arc != without
    ]


def certificate(
    subject: str,
    issuer: str,
    keys: tuple[str, str],
    serial: int,
    extensions: Iterable[x509.ExtensionType],
    until: int,
) -> bytes:
    """In DER. `keys` names the subject's key and the issuer's, and `until` is a year."""
    public, end = _key(keys[0]).public_key(), datetime(until, 1, 1)
    builder = x509.CertificateBuilder(_name(issuer), _name(subject), public, serial, _START, end)
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(_key(keys[1]), hashes.SHA384(), rsa_padding=_PSS).public_bytes(Encoding.DER)


def revocation_list(
    issuer: str,
    key: str,
    serials: Iterable[int],
    until: int,
    encoding: Encoding = Encoding.DER,
    since: datetime = _START,
) -> bytes:
    builder = x509.CertificateRevocationListBuilder(_name(issuer), since, datetime(until, 1, 1))
    for serial in serials:
        entry = x509.RevokedCertificateBuilder(serial, datetime(2035, 1, 1)).build()
        builder = builder.add_revoked_certificate(entry)
    return builder.sign(_key(key), hashes.SHA384(), rsa_padding=_PSS).public_bytes(encoding)


def signed_report(fields: dict[int, bytes], key: str) -> bytes:
    """`fields` maps offsets to the bytes to put there."""
    body = bytearray(0x2A0)
    for offset, value in fields.items():
        body[offset : offset + len(value)] = value
    r, s = decode_dss_signature(_key(key).sign(body, ec.ECDSA(hashes.SHA384())))
    return bytes(body + r.to_bytes(72, "little") + s.to_bytes(72, "little")).ljust(0x4A0, b"\0")


@cache
def _key(name: str) -> ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey:
    """A key whose name starts with "signer" signs reports, and any other is an authority's."""
    if name.startswith("signer"):
        return ec.generate_private_key(ec.SECP384R1())
    return rsa.generate_private_key(65537, 2048)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])
