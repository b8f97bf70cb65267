"""A locally made ARK, ASK and VCEK in AMD's format (publication 57230), for emulated reports."""

import os
import struct
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

from cryptography import x509
from cryptography.hazmat import asn1
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from wallet._build.cache import cached

_FORMAT = "v2"
_AMD = "1.3.6.1.4.1.3704.1"
# For each part of Genoa's TCB version: its byte, the last number of its OID, its patch level.
_TCB = [(0, 1, 12), (1, 2, 0), (2, 4, 0), (3, 5, 0), (4, 6, 0), (5, 7, 0), (6, 3, 30), (7, 8, 91)]
_GUIDS = {
    "vcek": UUID("63da758d-e664-4564-adc5-f4b93be8accd"),
    "ask": UUID("4ab7b379-bbac-4fe4-a02f-05aef327c782"),
    "ark": UUID("c0b406a4-a803-4952-9743-3fb6014cd0ae"),
}
_TABLE_ENTRY = struct.Struct("<16sII")


@dataclass(frozen=True)
class EmulatedChain:
    """A folder with ark.pem, ask.pem, vcek.pem and vcek.key. The other two keys were not kept."""

    folder: Path

    @property
    def root(self) -> Path:
        """The ARK's certificate, which a verifier must be given to accept an emulated report."""
        return self.folder / "ark.pem"

    def tcb(self) -> int:
        """The TCB version that the VCEK is certified for, as a report has it."""
        return sum(
            asn1.decode_der(int, self._extension(f"3.{arc}")) << 8 * byte for byte, arc, _ in _TCB
        )

    def chip_id(self) -> bytes:
        return self._extension("4")

    def vcek_scalar(self) -> bytes:
        key = serialization.load_pem_private_key((self.folder / "vcek.key").read_bytes(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return key.private_numbers().private_value.to_bytes(48)

    def certificate_table(self) -> bytes:
        """The three certificates as a host returns them (GHCB specification, 4.1.8.1)."""
        entries, bodies = b"", b""
        start = (len(_GUIDS) + 1) * _TABLE_ENTRY.size
        for name, guid in _GUIDS.items():
            body = self._certificate(name).public_bytes(serialization.Encoding.DER)
            entries += _TABLE_ENTRY.pack(guid.bytes, start + len(bodies), len(body))
            bodies += body
        return entries + bytes(_TABLE_ENTRY.size) + bodies

    def _certificate(self, name: str) -> x509.Certificate:
        return x509.load_pem_x509_certificate((self.folder / f"{name}.pem").read_bytes())

    def _extension(self, arcs: str) -> bytes:
        extensions = self._certificate("vcek").extensions
        return extensions.get_extension_for_oid(_oid(arcs)).value.public_bytes()


def test_chain() -> EmulatedChain:
    """This WALLET_HOME's chain, made on first use."""
    return EmulatedChain(cached("test-chain", _FORMAT, _make))


def _make(folder: Path) -> None:
    ark, ask = (rsa.generate_private_key(65537, 4096) for _ in range(2))
    vcek = ec.generate_private_key(ec.SECP384R1())
    amd = {"1": asn1.encode_der(0), "2": asn1.encode_der(asn1.IA5String("Genoa"))}
    amd |= {f"3.{arc}": asn1.encode_der(level) for _, arc, level in _TCB}
    amd["4"] = os.urandom(64)

    chip = _unsigned("SEV-VCEK", "SEV-Genoa", vcek.public_key())
    for arcs, value in amd.items():
        chip = chip.add_extension(x509.UnrecognizedExtension(_oid(arcs), value), critical=False)
    for name, builder, signer in [
        ("ark", _authority("ARK-Genoa", ark.public_key(), path_length=None), ark),
        ("ask", _authority("SEV-Genoa", ask.public_key(), path_length=0), ark),
        ("vcek", chip, ask),
    ]:
        pss = padding.PSS(padding.MGF1(hashes.SHA384()), salt_length=48)
        certificate = builder.sign(signer, hashes.SHA384(), rsa_padding=pss)
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    key = vcek.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_secret(folder / "vcek.key", key)


def write_secret(path: Path, data: bytes) -> None:
    """Write a new file that only its owner can read."""
    path.unlink(missing_ok=True)
    path.touch(mode=0o600, exist_ok=False)
    path.write_bytes(data)


def _authority(
    subject: str, key: rsa.RSAPublicKey, path_length: int | None
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=path_length is None,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        _unsigned(subject, "ARK-Genoa", key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=path_length), critical=True)
        .add_extension(usage, critical=True)
    )


def _unsigned(
    subject: str, issuer: str, key: rsa.RSAPublicKey | ec.EllipticCurvePublicKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=_name(issuer),
        subject_name=_name(subject),
        public_key=key,
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=25 * 365),
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name.from_rfc4514_string(f"CN={common_name},O=SEV-SNP emulator (not AMD)")


def _oid(arcs: str) -> x509.ObjectIdentifier:
    return x509.ObjectIdentifier(f"{_AMD}.{arcs}")
