"""Evidence for the verifier's tests: AMD's genuine reports, and a platform that signs anything."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

import pytest
from cryptography import x509
from cryptography.hazmat import asn1
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding
from wallet._attestation import Expectations, verify_report
from wallet._attestation.refusal import FailedCheck

from testkit import TESTS

DATA = TESTS.parents[1] / "shared/data/amd"
CASES = [
    "genoa-v3-vcek-microsoft",
    "genoa-v5-vcek-oak",
    "milan-v2-vcek-azure-trustee",
    "milan-v2-vcek-gosev-debug",
    "milan-v2-vcek-trustee",
    "milan-v2-vcek-virtee",
    "milan-v3-vcek-azure-trustee",
    "milan-v3-vcek-microsoft",
    "milan-v3-vlek-trustee-vmpl1",
    "turin-v5-vcek-microsoft",
]
GENOA, GENOA_V5, _, DEBUG, MILAN_V2, _, _, MILAN, VLEK, TURIN = CASES


def amd_file(name):
    if not DATA.is_dir():
        pytest.skip(f"AMD's reports and certificates are not in {DATA}")
    return DATA / name


def refusal(call, *args, **kwargs):
    with pytest.raises(FailedCheck) as caught:
        call(*args, **kwargs)
    return caught.value


def changed(data, offset, mask=1):
    return data[:offset] + bytes([data[offset] ^ mask]) + data[offset + 1 :]


class Genuine:
    """One of AMD's reports. `verify` passes unless an argument is replaced."""

    def __init__(self, name):
        self.folder = amd_file(name)
        self.facts = json.loads((self.folder / "expected.json").read_text())
        self.signer_file = self.folder / f"{self.facts['signer'].lower()}.der"
        self.report = (self.folder / "report.bin").read_bytes()
        self.signer = self.signer_file.read_bytes()
        self.chain = (self.folder / "chain.pem").read_bytes()
        self.at = datetime.fromisoformat(self.facts["verify_at"])

    def verify(self, report=None, certificates=None, at=None, test_root=None, crls=(), **expect):
        expect = {
            "measurements": None,
            "report_data": None,
            "vmpl": self.facts["vmpl"],
            "allow_debug": self.facts["debug_allowed"],
            **expect,
        }
        return verify_report(
            report or self.report,
            [self.signer, self.chain] if certificates is None else certificates,
            Expectations(**expect),
            at=at or self.at,
            test_root=test_root,
            crls=crls,
        )


PSS = padding.PSS(padding.MGF1(hashes.SHA384()), 48)
NOW = datetime(2030, 1, 1, tzinfo=UTC)
CHIP = bytes(range(1, 65))
TCB = bytes([3, 0, 0, 0, 0, 0, 8, 115])


@cache
def _key(name):
    if name == "signer":
        return ec.generate_private_key(ec.SECP384R1())
    return rsa.generate_private_key(65537, 2048)


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _issue(subject, issuer, keys, serial, extensions, until):
    builder = x509.CertificateBuilder(
        _name(issuer),
        _name(subject),
        _key(keys[0]).public_key(),
        serial,
        datetime(2020, 1, 1),
        datetime(until, 1, 1),
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(_key(keys[1]), hashes.SHA384(), rsa_padding=PSS).public_bytes(Encoding.DER)


@dataclass
class Forger:
    """A chain with the names of AMD's own, for the reports that real hardware would not sign."""

    signer_name: str = "SEV-VCEK"
    intermediate_is_ca: bool = True
    ends: tuple = (2040, 2040, 2040)
    without: str = ""

    def __post_init__(self):
        values = {"2": asn1.encode_der(asn1.IA5String("Milan-B0")), "4": CHIP}
        for arc, offset in ("3.1", 0), ("3.2", 1), ("3.3", 6), ("3.8", 7):
            values[arc] = asn1.encode_der(TCB[offset])
        amd = [
            x509.UnrecognizedExtension(x509.ObjectIdentifier(f"1.3.6.1.4.1.3704.1.{arc}"), value)
            for arc, value in values.items()
            if arc != self.without
        ]
        ca, maybe_ca = ([x509.BasicConstraints(b, None)] for b in (True, self.intermediate_is_ca))
        end = self.ends
        self.signer = _issue(self.signer_name, "SEV-Milan", ("signer", "ask"), 1, amd, end[0])
        self.intermediate = _issue("SEV-Milan", "ARK-Milan", ("ask", "ark"), 2, maybe_ca, end[1])
        self.root = _issue("ARK-Milan", "ARK-Milan", ("ark", "ark"), 3, ca, end[2])
        self.certificates = [self.signer, self.intermediate, self.root]

    def report(self, fields=None):
        """A signed report; `fields` maps offsets to the bytes to put there."""
        body = bytearray(0x2A0)
        usual = {0x00: b"\3", 0x0A: b"\3", 0x34: b"\1", 0x1A0: CHIP}
        usual |= dict.fromkeys((0x38, 0x180, 0x1E0, 0x1F0), TCB)
        for offset, value in (usual | (fields or {})).items():
            body[offset : offset + len(value)] = value
        r, s = decode_dss_signature(_key("signer").sign(body, ec.ECDSA(hashes.SHA384())))
        return bytes(body + r.to_bytes(72, "little") + s.to_bytes(72, "little")).ljust(0x4A0, b"\0")

    def crl(self, *serials, until=2031, key="ark"):
        builder = x509.CertificateRevocationListBuilder(
            _name("ARK-Milan"), datetime(2020, 1, 1), datetime(until, 1, 1)
        )
        for serial in serials:
            entry = x509.RevokedCertificateBuilder(serial, datetime(2035, 1, 1)).build()
            builder = builder.add_revoked_certificate(entry)
        return builder.sign(_key(key), hashes.SHA384(), rsa_padding=PSS).public_bytes(Encoding.PEM)

    def verify(self, fields=None, crls=(), **expect):
        expect = Expectations(measurements=None, report_data=None, **expect)
        report = self.report(fields)
        return verify_report(
            report, self.certificates, expect, at=NOW, test_root=self.root, crls=crls
        )
