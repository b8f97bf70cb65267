"""Decides whether a report is genuine and says what the caller expects."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from wallet._attestation.certificates import Certificate, load_certificates
from wallet._attestation.chain import (
    CertificateChain,
    build_chain,
    check_revocation,
    check_validity,
)
from wallet._attestation.floor import Shortfall, shortfalls
from wallet._attestation.launch import launched_firmware
from wallet._attestation.refusal import FailedCheck
from wallet._attestation.report import Report
from wallet._attestation.tcb import Tcb


@dataclass(frozen=True, kw_only=True)
class Expectations:
    """What a genuine report must say. The first two have no default: skipping one takes a None."""

    # The launch digests, or Wallet firmwares, to accept. An empty collection accepts none.
    measurements: Collection[bytes] | None
    report_data: bytes | None
    # The same for an app's `monitors`, where a refusal must not offer a digest to copy.
    firmwares: Collection[bytes] | None = None
    minimum_tcb: Tcb = field(default_factory=Tcb)
    # Each product numbers its patch levels on its own, so a minimum TCB is exact only with this.
    product: str | None = None
    # The ids of the chips to accept, or None for any.
    chips: Collection[bytes] | None = None
    vmpl: int = 0
    allow_debug: bool = False


@dataclass(frozen=True)
class Verified:
    """A report that passed every check."""

    report: Report
    product: str
    tcb: Tcb
    # The root is the caller's test root: no hardware vouches for the report.
    emulated: bool
    # Signer, intermediate and root in DER: all that is needed to verify the report again.
    chain: tuple[bytes, ...]
    # Which of the expected firmwares was launched, in hex as `wallet measure` prints it.
    firmware: str | None

    @property
    def under_floor(self) -> tuple[Shortfall, ...]:
        """The published breaks whose fixes the report does not show."""
        return shortfalls(self.report, self.product)


def verify_report(
    report: bytes,
    certificates: Sequence[bytes],
    expect: Expectations,
    *,
    at: datetime,
    test_root: bytes | None = None,
    crls: Sequence[bytes] = (),
) -> Verified:
    """Verifies a binary report as of the time `at`, or raises VerificationError.

    Only `expect`, `at` and `test_root` are trusted. Nothing is read from disk or the network.
    """
    if at.utcoffset() is None:
        raise ValueError("the time of verification needs a time zone")
    parsed = Report.parse(report)
    chain = _authenticate(parsed, load_certificates(certificates), _load_root(test_root), at)
    if crls:
        check_revocation(chain, crls, at)
    product = chain.product
    _check_expectations(parsed, product, expect)
    if expect.chips is not None:
        _check_chip(parsed, chain, expect.chips)
    firmware = None if expect.firmwares is None else _check_firmware(parsed, expect.firmwares)
    return Verified(
        report=parsed,
        product=product,
        tcb=Tcb.decode(parsed.reported_tcb, product),
        emulated=chain.emulated,
        chain=tuple(link.der for link in chain),
        firmware=firmware,
    )


def signers(report: Report, certificates: Sequence[Certificate]) -> list[Certificate]:
    """The certificates of the kind that `report` says signed it."""
    return [c for c in certificates if c.name == f"SEV-{report.signer}"]


def _load_root(data: bytes | None) -> Certificate | None:
    if data is None:
        return None
    roots = load_certificates([data])
    if len(roots) != 1:
        raise FailedCheck("test root", "one certificate", len(roots))
    return roots[0]


def _authenticate(
    report: Report, certificates: list[Certificate], test_root: Certificate | None, at: datetime
) -> CertificateChain:
    """The chain that vouches for `report`. Other chips' and expired signers may be mixed in."""
    candidates = signers(report, certificates)
    if not candidates:
        found = ", ".join(sorted({c.name for c in certificates})) or "no certificate"
        raise FailedCheck("signer", f"the certificate of the report's {report.signer}", found)
    refusals = []
    # The order decides only which refusal is shown, and keeps that independent of the input's.
    for signer in sorted(candidates, key=lambda c: (not report.is_signed_by(c.key), c.der)):
        try:
            chain = build_chain(signer, certificates, test_root)
            check_validity(chain, at)
            _check_signer(report, chain)
        except FailedCheck as refusal:
            refusals.append(refusal)
        else:
            return chain
    raise refusals[0]


def _check_signer(report: Report, chain: CertificateChain) -> None:
    signer = chain.signer
    # A VLEK belongs to a cloud provider, not a chip, and a host may mask the id with zeros.
    if report.signer == "VCEK" and any(report.chip_id) and report.chip_id != signer.chip_id():
        raise FailedCheck("chip id", f"the certificate's {signer.chip_id().hex()}", report.chip_id)
    # Without this, a key taken from old firmware could sign for any patch level.
    certified, reported = signer.tcb(chain.product), Tcb.decode(report.reported_tcb, chain.product)
    if reported != certified:
        raise FailedCheck("TCB", f"the certificate's {certified}", reported)
    if not report.is_signed_by(signer.key):
        raise FailedCheck(
            "signature",
            f"the report to be signed by the {report.signer} with SHA-256 "
            + signer.fingerprint.hex(),
            "that it was changed or signed by another key",
        )


def _check_expectations(report: Report, product: str, expect: Expectations) -> None:
    if report.vmpl != expect.vmpl:
        raise FailedCheck("VMPL", expect.vmpl, report.vmpl)
    policy = f"guest policy {report.policy:#x}, which allows"
    if report.debug_allowed and not expect.allow_debug:
        raise FailedCheck("debug", "a guest that its host cannot debug", f"{policy} it")
    if report.migration_agent_allowed:
        raise FailedCheck("migration agent", "none", f"{policy} one")
    if expect.product is not None and product != expect.product:
        raise FailedCheck("product", expect.product, product)
    for name, tcb in report.tcbs(product).items():
        if not tcb.meets(expect.minimum_tcb):
            raise FailedCheck("minimum TCB", f"at least {expect.minimum_tcb}", f"{name} TCB {tcb}")
    accepted = expect.measurements
    if accepted is not None and launched_firmware(report.measurement, accepted) is None:
        advice = "What a report shows never belongs in `monitors`"
        raise FailedCheck("measurement", _any_of(accepted), report.measurement, advice)
    if expect.report_data is not None and report.report_data != expect.report_data:
        raise FailedCheck("report data", expect.report_data, report.report_data)


def _check_chip(report: Report, chain: CertificateChain, accepted: Collection[bytes]) -> None:
    """By AMD's certificate: a report's own id can be masked, and a VLEK can sign for any chip."""
    if report.signer != "VCEK":
        raise FailedCheck("chip", "a listed chip's own VCEK", "a VLEK, which belongs to no chip")
    if (chip := chain.signer.chip_id()) not in accepted:
        raise FailedCheck("chip", "a chip that is listed", chip)


def _check_firmware(report: Report, accepted: Collection[bytes]) -> str:
    if (firmware := launched_firmware(report.measurement, accepted)) is not None:
        return firmware.hex()
    # Never the whole digest: it may be that of a launch which gives the host VMPL-0, and whoever
    # pasted it into wallet.toml would accept that launch's receipts.
    raise FailedCheck(
        "measurement",
        f"a launch of the firmware {_any_of(accepted)}",
        f"a launch digest that starts with {report.measurement[:6].hex()}",
        "The node runs another firmware, or was launched wrongly. "
        "Only `wallet measure` of a build that you trust gives a measurement to accept",
    )


def _any_of(digests: Collection[bytes]) -> str:
    return " or ".join(digest.hex() for digest in digests) or "one of an empty list"
