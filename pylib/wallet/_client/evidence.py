"""Decides whether evidence comes from a monitor that an app accepts."""

import functools
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from wallet._attestation import Expectations, Verified, verify_report
from wallet._attestation.certificates import load_certificates
from wallet._attestation.platform import CURRENT_CRL, Platform
from wallet._attestation.report import Report
from wallet._attestation.verify import signers
from wallet._client.node import Node
from wallet._errors import Unavailable, VerificationError
from wallet._formats import crypto
from wallet._formats.messages import EVIDENCE, PROOF
from wallet._formats.records import NONCE, Refused
from wallet._formats.released import EVIDENCE_1
from wallet._system import files

EMULATED = "emulated SEV-SNP: no secrecy from this machine, and reports are signed by a test root"
# A certificate, or the path of one.
TestRoot = bytes | files.StrPath | None
# Only a node's guest has this.
_GUEST_DEVICE = "/dev/wallet"


@dataclass(frozen=True)
class Attested:
    """A monitor whose evidence passed every check."""

    signing_key: bytes
    sealing_key: bytes
    verified: Verified

    @property
    def id(self) -> bytes:
        return crypto.digest(self.signing_key, self.sealing_key)


def load_test_root(test_root: TestRoot) -> bytes | None:
    """The root that the caller passed or, inside `wallet exec`, the one in WALLET_TEST_ROOT."""
    if test_root is None and os.path.exists(_GUEST_DEVICE):
        test_root = os.environ.get("WALLET_TEST_ROOT") or None
    if test_root is None or isinstance(test_root, bytes):
        return test_root
    return files.read(test_root, "test root")


def verify_evidence(
    evidence: bytes,
    certificates: Sequence[bytes],
    platform: Platform,
    *,
    test_root: bytes | None,
    at: datetime,
) -> Attested:
    """Checks all but freshness, the floor and revocation. Nothing is read or fetched."""
    kind = EVIDENCE_1 if EVIDENCE_1.describes(evidence) else EVIDENCE
    keys = kind.decode(evidence, "evidence")
    binding = crypto.digest(
        kind.type.encode(), keys["nonce"], keys["signing_key"], keys["sealing_key"]
    )
    expect = Expectations(
        measurements=None,
        firmwares=platform.monitors,
        report_data=binding.ljust(64, b"\0"),
        minimum_tcb=platform.min_tcb,
        product=platform.product,
        chips=platform.chips or None,
    )
    verified = verify_report(keys["report"], certificates, expect, at=at, test_root=test_root)
    return Attested(keys["signing_key"], keys["sealing_key"], verified)


class Appraiser:
    """Verifies the evidence of monitors, with certificates from `node` or else from `others`."""

    def __init__(
        self, node: Node, platform: Platform, test_root: TestRoot, others: Sequence[Node] = ()
    ) -> None:
        self._node, self._others = node, others
        self._platform = platform
        self._test_root = load_test_root(test_root)
        self._chain: Sequence[bytes] = ()
        # Receipts repeat the same evidence until somebody attests the monitor again.
        self.appraise = functools.lru_cache(maxsize=64)(self._appraise)

    def attest(self, node: Node | None = None) -> Attested:
        """The monitor that runs on `node` now, by default the first."""
        nonce = os.urandom(NONCE)
        evidence = (node or self._node).attest_monitor(nonce)
        if EVIDENCE.decode(evidence, "evidence")["nonce"] != nonce:
            raise Refused("evidence", "it answers another nonce")
        monitor = self.appraise(evidence)
        # Such an entry is of a firmware that leaks, or was copied from a node, whose host chose it.
        if monitor.verified.report.measurement in self._platform.monitors:
            raise Refused(
                "evidence",
                "the app lists this node's whole launch digest, which serves only to verify old "
                "receipts. In `monitors`, list what `wallet measure` prints without --cpus or "
                "--direct-vmsa. If that is the same value, the node's firmware needs an upgrade",
            )
        return monitor

    def open_proof(self, proof: bytes, what: str) -> tuple[Attested, bytes]:
        """The monitor that signed `proof`, and the record that it signed."""
        keys = PROOF.decode(proof, what)
        try:
            monitor = self.appraise(keys["evidence"])
        except VerificationError as error:
            raise Refused(what, str(error)) from error
        return monitor, crypto.Signed(keys["signed"], what).verify(monitor.signing_key)

    def _appraise(self, evidence: bytes) -> Attested:
        monitor = self._authenticate(evidence)
        self._platform.check_running(monitor.verified)
        # Nobody publishes a list for a test root.
        if not monitor.verified.emulated:
            from wallet._client import revocation

            revocation.check(monitor.verified, required=CURRENT_CRL not in self._platform.waive)
        return monitor

    def _authenticate(self, evidence: bytes) -> Attested:
        # First, as only a saved receipt may hold the evidence of an older monitor.
        report = EVIDENCE.decode(evidence, "evidence")["report"]
        if self._chain:
            # The chain changes with the chip and its TCB, and then is fetched again.
            with suppress(VerificationError):
                return self._verify(evidence, self._chain)
        certificates = self._certificates(report)
        if self._test_root is None:
            from wallet._client import kds

            certificates = kds.complete(report, certificates)
        monitor = self._verify(evidence, certificates)
        self._chain = monitor.verified.chain
        return monitor

    def _certificates(self, report: bytes) -> list[bytes]:
        """Those for the chip that made `report`, so that no other node's can spoil its chain."""
        for node in self._others:
            with suppress(Unavailable, VerificationError):
                if chosen := _choose(report, node.certificates()):
                    return chosen
        files = self._node.certificates()
        return (_choose(report, files) if len(files) > 1 else None) or files

    def _verify(self, evidence: bytes, certificates: Sequence[bytes]) -> Attested:
        return verify_evidence(
            evidence, certificates, self._platform, test_root=self._test_root, at=datetime.now(UTC)
        )


def _choose(report: bytes, files: list[bytes]) -> list[bytes] | None:
    """Of one node's `files`, those that go with the signer of `report`, if that is among them.

    A node that stands for several has a table for each. Otherwise a file may be a single link.
    """
    parsed = Report.parse(report)
    for file in files:
        with suppress(VerificationError):
            found = load_certificates([file])
            if any(parsed.is_signed_by(signer.key) for signer in signers(parsed, found)):
                return [file] if len(found) > 1 else files
    return None
