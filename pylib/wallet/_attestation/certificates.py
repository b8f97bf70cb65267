"""Reads certificates and revocation lists, and AMD's extensions (VCEK and KDS specification)."""

import re
import struct
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self
from uuid import UUID

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat import asn1
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding

from wallet._attestation.refusal import FailedCheck
from wallet._attestation.tcb import LAYOUTS, Tcb

MAX_FILE_SIZE = 256 * 1024
MAX_CERTIFICATES = 32

# AMD gives every VCEK and VLEK the serial number 0, which RFC 5280 forbids.
warnings.filterwarnings("ignore", "Parsed a serial number", module=re.escape(__name__))

# All the ways in which `cryptography` rejects X.509. It parses lazily, so any access may raise one.
_MALFORMED = (
    ValueError,
    TypeError,
    KeyError,
    UnsupportedAlgorithm,
    x509.DuplicateExtension,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)

_AMD = "1.3.6.1.4.1.3704.1."
_PRODUCT_NAME = "2"
_LEVELS = {"bootloader": "3.1", "tee": "3.2", "snp": "3.3", "microcode": "3.8", "fmc": "3.9"}
_HARDWARE_ID = "4"

# The table that comes with an extended report (GHCB specification, section 4.1.8.1).
_TABLE_ENTRY = struct.Struct("<16sII")
_TABLE_CERTIFICATES = {
    UUID("63da758d-e664-4564-adc5-f4b93be8accd").bytes,  # VCEK
    UUID("a8074bc2-a25a-483e-aae6-39c045a0b8a1").bytes,  # VLEK
    UUID("4ab7b379-bbac-4fe4-a02f-05aef327c782").bytes,  # ASK or ASVK
    UUID("c0b406a4-a803-4952-9743-3fb6014cd0ae").bytes,  # ARK
}


@dataclass(frozen=True)
class Certificate:
    """A certificate that has been parsed in full, so that reading it cannot fail later."""

    parsed: x509.Certificate
    der: bytes
    fingerprint: bytes
    name: str
    issuer_name: str
    key: CertificatePublicKeyTypes
    is_authority: bool
    amd_extensions: dict[str, bytes]

    @classmethod
    def _read(cls, parsed: x509.Certificate) -> Self:
        _check_signature_encoding(parsed)
        extensions = [extension.value for extension in parsed.extensions]
        return cls(
            parsed=parsed,
            der=parsed.public_bytes(Encoding.DER),
            fingerprint=parsed.fingerprint(hashes.SHA256()),
            name=_common_name(parsed.subject),
            issuer_name=_common_name(parsed.issuer),
            key=parsed.public_key(),
            is_authority=any(isinstance(e, x509.BasicConstraints) and e.ca for e in extensions),
            amd_extensions={
                e.oid.dotted_string.removeprefix(_AMD): e.value
                for e in extensions
                if isinstance(e, x509.UnrecognizedExtension)
                and e.oid.dotted_string.startswith(_AMD)
            },
        )

    def is_issued_by(self, issuer: "Certificate") -> bool:
        """Whether `issuer` is a certificate authority that signed this certificate."""
        try:
            self.parsed.verify_directly_issued_by(issuer.parsed)
        except (InvalidSignature, *_MALFORMED):
            return False
        return issuer.is_authority

    def product(self) -> str:
        """The product that a VCEK or VLEK names, without the stepping."""
        try:
            name = asn1.decode_der(asn1.IA5String, self.amd_extensions[_PRODUCT_NAME]).as_str()
        except (KeyError, ValueError):
            name = "none"
        if (product := name.partition("-")[0]) not in LAYOUTS:
            raise FailedCheck("product", f"one of {', '.join(LAYOUTS)} in {self.name}", name)
        return product

    def tcb(self, product: str) -> Tcb:
        """The patch levels that a VCEK or VLEK was derived for."""
        try:
            levels = {name: self.amd_extensions[_LEVELS[name]] for name in LAYOUTS[product]}
            return Tcb(**{name: asn1.decode_der(int, der) for name, der in levels.items()})
        except (KeyError, ValueError):
            raise FailedCheck(
                "TCB", f"patch levels in {self.name}", "none that can be read"
            ) from None

    def chip_id(self) -> bytes:
        """The chip that a VCEK belongs to, as a report spells it: Turin's 8 bytes are padded."""
        if not (hardware_id := self.amd_extensions.get(_HARDWARE_ID)):
            raise FailedCheck("chip id", f"a hardware id in {self.name}", "none")
        return hardware_id.ljust(64, b"\0")


def load_certificates(files: Iterable[bytes]) -> list[Certificate]:
    """The distinct certificates in `files`, each of which is DER, PEM or a certificate table."""
    found: dict[bytes, Certificate] = {}
    for file in files:
        _check_size("certificate", file)
        # A host that has no certificates hands out a table of zeros.
        for data in _table_entries(file) or ([file] if any(file) else []):
            for certificate in _load(data):
                found[certificate.der] = certificate
                if len(found) > MAX_CERTIFICATES:
                    raise FailedCheck("certificate count", f"at most {MAX_CERTIFICATES}", "more")
    return list(found.values())


def load_crl(data: bytes) -> tuple[str, x509.CertificateRevocationList]:
    """A revocation list in DER or PEM, after the name of its issuer."""
    _check_size("CRL", data)
    try:
        if data.count(b"-----BEGIN X509 CRL") > 1:
            raise FailedCheck("CRL format", "one list in a file", "several")
        crl = x509.load_pem_x509_crl(data) if _is_pem(data) else x509.load_der_x509_crl(data)
        _check_signature_encoding(crl)
        return _common_name(crl.issuer), crl
    except _MALFORMED:
        raise FailedCheck("CRL format", "DER, or PEM in UTF-8", _describe(data)) from None


def _load(data: bytes) -> list[Certificate]:
    try:
        if _is_pem(data):
            return [Certificate._read(c) for c in x509.load_pem_x509_certificates(data)]
        return [Certificate._read(x509.load_der_x509_certificate(data))]
    except _MALFORMED:
        forms = "DER, PEM in UTF-8 or a certificate table"
        raise FailedCheck("certificate format", forms, _describe(data)) from None


def _table_entries(data: bytes) -> list[bytes]:
    """The certificates in `data` if it is a certificate table, or else none."""
    entries = []
    count = min(len(data) // _TABLE_ENTRY.size, MAX_CERTIFICATES)
    for guid, offset, size in _TABLE_ENTRY.iter_unpack(data[: count * _TABLE_ENTRY.size]):
        if not any(guid):
            break
        if guid in _TABLE_CERTIFICATES:
            if offset + size > len(data):
                expected = f"entries within its {len(data)} bytes"
                raise FailedCheck(
                    "certificate table", expected, f"one that ends at {offset + size}"
                )
            entries.append(data[offset : offset + size])
    return entries


def _check_signature_encoding(signed: x509.Certificate | x509.CertificateRevocationList) -> None:
    # The byte that counts the signature's unused bits is unsigned, and `cryptography` ignores it.
    if not signed.public_bytes(Encoding.DER).endswith(b"\0" + signed.signature):
        raise ValueError("the signature is not whole bytes")


def _is_pem(data: bytes) -> bool:
    return b"-----BEGIN " in data


def _check_size(what: str, data: bytes) -> None:
    if len(data) > MAX_FILE_SIZE:
        raise FailedCheck(f"{what} size", f"at most {MAX_FILE_SIZE} bytes", "more")


def _describe(data: bytes) -> str:
    if _is_pem(data):
        return "PEM that is damaged or holds something else"
    return f"{len(data)} bytes that start with {data[:12]!r}"


def _common_name(name: x509.Name) -> str:
    names = name.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return str(names[0].value)[:64] if names else "(unnamed)"
