"""The layout of an attestation report (SEV-SNP firmware ABI, section 7.3, ATTESTATION_REPORT)."""

import base64
import re
from dataclasses import dataclass
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

from wallet._attestation.refusal import FailedCheck
from wallet._attestation.tcb import Tcb

SIZE = 0x4A0
SIGNED_SIZE = 0x2A0
MAX_FILE_SIZE = 16 * 1024

_VERSIONS = range(2, 6)
_ECDSA_P384_SHA384 = 1
_SIGNERS = {0: "VCEK", 1: "VLEK"}
_POLICY_MIGRATE_MA = 1 << 18
_POLICY_DEBUG = 1 << 19
_PLATFORM_ALIAS_CHECK_COMPLETE = 1 << 5
_SIGNATURE_R, _SIGNATURE_S, _SIGNATURE_END = 0x2A0, 0x2E8, 0x330


@dataclass(frozen=True)
class Report:
    """A report's fields. They are mere claims until `verify_report` has returned them."""

    raw: bytes
    version: int
    guest_svn: int
    policy: int
    vmpl: int
    platform_info: int
    signer: str
    report_data: bytes
    measurement: bytes
    host_data: bytes
    report_id: bytes
    chip_id: bytes
    # CPUID family, model and stepping, from version 3 on.
    cpu: tuple[int, int, int] | None
    # The bits that are set in both the launch and the current mitigation vector, from version 5 on.
    mitigations: int
    # Undecoded, as the layout depends on the product, which only the chain's root establishes.
    current_tcb: bytes
    reported_tcb: bytes
    committed_tcb: bytes
    launch_tcb: bytes

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        """Reads a binary report, refusing any form that this verifier does not understand."""
        raw = bytes(raw)
        if len(raw) != SIZE:
            raise FailedCheck("report size", f"{SIZE} bytes", len(raw))

        def field(offset: int, size: int) -> bytes:
            return raw[offset : offset + size]

        def number(offset: int, size: int) -> int:
            return int.from_bytes(field(offset, size), "little")

        if (version := number(0x00, 4)) not in _VERSIONS:
            raise FailedCheck("report version", f"{_VERSIONS[0]} to {_VERSIONS[-1]}", version)
        if (algorithm := number(0x34, 4)) != _ECDSA_P384_SHA384:
            raise FailedCheck("signature algorithm", "1 (ECDSA P-384 with SHA-384)", algorithm)
        if (signer := number(0x48, 4) >> 2 & 0b111) not in _SIGNERS:
            raise FailedCheck("signing key", "0 (VCEK) or 1 (VLEK)", signer)
        # Nothing signs these bytes, so they could otherwise carry anything.
        if any(raw[_SIGNATURE_END:]):
            raise FailedCheck("signature padding", "zeros after the signature", "other bytes")
        return cls(
            raw=raw,
            version=version,
            guest_svn=number(0x04, 4),
            policy=number(0x08, 8),
            vmpl=number(0x30, 4),
            current_tcb=field(0x38, 8),
            platform_info=number(0x40, 8),
            signer=_SIGNERS[signer],
            report_data=field(0x50, 64),
            measurement=field(0x90, 48),
            host_data=field(0xC0, 32),
            report_id=field(0x140, 32),
            reported_tcb=field(0x180, 8),
            cpu=(raw[0x188], raw[0x189], raw[0x18A]) if version >= 3 else None,
            mitigations=number(0x1F8, 8) & number(0x200, 8) if version >= 5 else 0,
            chip_id=field(0x1A0, 64),
            committed_tcb=field(0x1E0, 8),
            launch_tcb=field(0x1F0, 8),
        )

    @property
    def debug_allowed(self) -> bool:
        return bool(self.policy & _POLICY_DEBUG)

    @property
    def migration_agent_allowed(self) -> bool:
        return bool(self.policy & _POLICY_MIGRATE_MA)

    @property
    def alias_check_complete(self) -> bool:
        return bool(self.platform_info & _PLATFORM_ALIAS_CHECK_COMPLETE)

    def tcbs(self, product: str) -> dict[str, Tcb]:
        """All four count: the host can go back to the committed, and the guest ran at launch's."""
        raw = {
            "reported": self.reported_tcb,
            "current": self.current_tcb,
            "committed": self.committed_tcb,
            "launch": self.launch_tcb,
        }
        return {name: Tcb.decode(levels, product) for name, levels in raw.items()}

    def is_signed_by(self, key: object) -> bool:
        """Whether `key` is a P-384 public key that made this report's signature."""
        if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP384R1)):
            return False
        r = int.from_bytes(self.raw[_SIGNATURE_R:_SIGNATURE_S], "little")
        s = int.from_bytes(self.raw[_SIGNATURE_S:_SIGNATURE_END], "little")
        try:
            key.verify(
                encode_dss_signature(r, s), self.raw[:SIGNED_SIZE], ec.ECDSA(hashes.SHA384())
            )
        except InvalidSignature:
            return False
        return True


def decode_report_file(data: bytes) -> bytes:
    """The binary report in a file that holds it as binary, hex or base64."""
    forms = f"a report of {SIZE} bytes as binary, or as hex or base64 in UTF-8"
    if len(data) > MAX_FILE_SIZE:
        raise FailedCheck("report format", forms, f"more than {MAX_FILE_SIZE} bytes")
    # Every report holds zero bytes, so a text that is cut to a report's size is still text.
    if len(data) == SIZE and b"\0" in data:
        return data
    text = "".join(data.decode("utf-8-sig", "replace").split())
    # Base64 spells a report's first bytes with a g, w or Q, so it is never taken for hex.
    if match := re.fullmatch(r"(?:0[xX])?([0-9a-fA-F]*)", text):
        if len(match[1]) != 2 * SIZE:
            raise FailedCheck("report format", forms, f"{len(match[1])} hex digits of {2 * SIZE}")
        return bytes.fromhex(match[1])
    if match := re.fullmatch(r"([A-Za-z0-9+/_-]+)=*", text):
        if (size := len(match[1]) * 3 // 4) != SIZE:
            raise FailedCheck("report format", forms, f"base64 for {size} bytes")
        return base64.urlsafe_b64decode(match[1] + "==")
    raise FailedCheck("report format", forms, f"{len(data)} bytes that start with {data[:12]!r}")
