"""Evidence for the verifier's tests: AMD's genuine reports, and a platform that signs anything."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from wallet._attestation import Expectations, verify_report
from wallet._attestation.refusal import FailedCheck
from wallet._attestation.tcb import LAYOUTS

from testkit.formats.forgery import amd_extensions, certificate, revocation_list, signed_report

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


def refusal(call, *args, **kwargs):
    with pytest.raises(FailedCheck) as caught:
        call(*args, **kwargs)
    return caught.value


def changed(data, offset, mask=1):
    return data[:offset] + bytes([data[offset] ^ mask]) + data[offset + 1 :]


class Case:
    """One report in the `amd` fixture's folder. `verify` passes unless an argument is replaced."""

    def __init__(self, amd, name):
        self.folder = amd / name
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


NOW = datetime(2030, 1, 1, tzinfo=UTC)
CHIP = bytes(range(1, 65))
TCB = bytes([3, 0, 0, 0, 0, 0, 8, 115])
# A Genoa with every fix: a report of version 5, the alias check, and both mitigation vectors.
PATCHED = {
    "product": "Genoa",
    "tcb": bytes([12, 0, 0, 0, 0, 0, 30, 91]),
    "fields": {0: b"\5", 0x40: b"\x20", 0x188: b"\x19\x11\1", 0x1F8: b"\x7f", 0x200: b"\x7f"},
}


@dataclass
class Forger:
    """A chain with the names of AMD's own, for the reports that real hardware would not sign."""

    signer_name: str = "SEV-VCEK"
    intermediate_is_ca: bool = True
    ends: tuple = (2040, 2040, 2040)
    without: str = ""
    product: str = "Milan"
    tcb: bytes = TCB
    # What else all of its reports say.
    fields: dict = field(default_factory=dict)

    def __post_init__(self):
        levels = {name: self.tcb[offset] for name, offset in LAYOUTS[self.product].items()}
        amd = amd_extensions(self.product, levels, CHIP, self.without)
        ca, maybe_ca = ([x509.BasicConstraints(b, None)] for b in (True, self.intermediate_is_ca))
        end, ask, ark = self.ends, f"SEV-{self.product}", f"ARK-{self.product}"
        self.signer = certificate(self.signer_name, ask, ("signer", "ask"), 1, amd, end[0])
        self.intermediate = certificate(ask, ark, ("ask", "ark"), 2, maybe_ca, end[1])
        self.root = certificate(ark, ark, ("ark", "ark"), 3, ca, end[2])
        self.certificates = [self.signer, self.intermediate, self.root]

    def report(self, fields=None):
        """A signed report; `fields` maps offsets to the bytes to put there."""
        usual = {0x00: b"\3", 0x0A: b"\3", 0x34: b"\1", 0x1A0: CHIP}
        usual |= dict.fromkeys((0x38, 0x180, 0x1E0, 0x1F0), self.tcb)
        return signed_report(usual | self.fields | (fields or {}), "signer")

    def crl(self, *serials, until=2031, key="ark"):
        return revocation_list(f"ARK-{self.product}", key, serials, until, Encoding.PEM)

    def verify(self, fields=None, crls=(), **expect):
        expect = Expectations(measurements=None, report_data=None, **expect)
        report = self.report(fields)
        return verify_report(
            report, self.certificates, expect, at=NOW, test_root=self.root, crls=crls
        )
