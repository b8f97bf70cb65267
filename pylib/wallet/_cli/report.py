"""`wallet report verify`: checks one SEV-SNP attestation report, Wallet's or any other."""

import json
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, BinaryIO

import click

from wallet._attestation import Expectations, Tcb, Verified, floor, verify_report
from wallet._attestation.certificates import MAX_FILE_SIZE, load_certificates, load_crl
from wallet._attestation.refusal import FailedCheck
from wallet._attestation.report import decode_report_file
from wallet._attestation.tcb import LAYOUTS
from wallet._client import kds
from wallet._errors import WalletError

_JSON_VERSION = 1
_FILE = click.File("rb")


def parse_time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"{text!r} is not an ISO 8601 time like 2026-02-06T12:00:00Z") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _hex(text: str) -> bytes:
    try:
        return bytes.fromhex(text.strip().lower().removeprefix("0x"))
    except ValueError:
        raise ValueError(f"{text!r} is not an even number of hex digits") from None


def _measurement(text: str) -> bytes:
    if len(value := _hex(text)) != 48:
        raise ValueError(f"a measurement has 96 hex digits, not {2 * len(value)}")
    return value


def _report_data(text: str) -> bytes:
    if not 1 <= len(value := _hex(text)) <= 64:
        raise ValueError(f"report data has 2 to 128 hex digits, not {2 * len(value)}")
    return value.ljust(64, b"\0")


@click.group()
def report() -> None:
    """Work with SEV-SNP attestation reports."""


@report.command()
@click.argument("report_file", metavar="REPORT", type=_FILE)
@click.option("--certs", type=_FILE, multiple=True, help="DER, PEM or a certificate table.")
@click.option("--node", metavar="URL", help="Take certificates from this node, by URL or name.")
@click.option("--crl", "crls", type=_FILE, multiple=True, help="AMD's revocation list.")
@click.option("--offline", is_flag=True, help="Do not ask AMD's key server or its cache.")
@click.option("--test-root", type=_FILE, help="Also trust this root of an emulated platform.")
@click.option(
    "--at", type=parse_time, metavar="TIME", help="ISO 8601, UTC unless it says; default now."
)
@click.option(
    "--measurement",
    "measurements",
    type=_measurement,
    metavar="HEX",
    multiple=True,
    help="Accept only this launch digest, or this output of `wallet measure`; repeat for several.",
)
@click.option("--report-data", type=_report_data, metavar="HEX", help="Padded with zeros.")
@click.option("--min-tcb", type=Tcb.parse, metavar="LEVELS", help="Such as snp=30,microcode=91.")
@click.option("--product", type=click.Choice(list(LAYOUTS), case_sensitive=False))
@click.option("--vmpl", type=click.IntRange(0, 3), default=0, show_default=True)
@click.option("--allow-debug", is_flag=True, help="Accept a guest whose memory its host can read.")
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as one JSON object.")
def verify(
    report_file: BinaryIO,
    certs: tuple[BinaryIO, ...],
    node: str | None,
    crls: tuple[BinaryIO, ...],
    offline: bool,
    test_root: BinaryIO | None,
    at: datetime | None,
    measurements: tuple[bytes, ...],
    report_data: bytes | None,
    min_tcb: Tcb | None,
    product: str | None,
    vmpl: int,
    allow_debug: bool,
    as_json: bool,
) -> None:
    """Verify REPORT (binary, hex or base64; - for standard input) up to AMD's roots.

    Certificates may come in any order. Those that are missing are fetched from AMD's key server.
    """
    expect = Expectations(
        measurements=measurements or None,
        report_data=report_data,
        minimum_tcb=min_tcb or Tcb(),
        product=product,
        vmpl=vmpl,
        allow_debug=allow_debug,
    )
    try:
        raw = decode_report_file(_read(report_file, decode_report_file))
        certificates = [_read(file, lambda data: load_certificates([data])) for file in certs]
        lists = [_read(file, load_crl) for file in crls]
        root = _read(test_root, lambda data: load_certificates([data])) if test_root else None
        if node is not None:
            offered, own_root = _ask_node(node)
            certificates += offered
            root = own_root if root is None else root
        if root is None and not offline:
            certificates = kds.complete(raw, certificates)
        at = at or datetime.now(UTC)
        verified = verify_report(raw, certificates, expect, at=at, test_root=root, crls=lists)
    except WalletError as error:
        if as_json:
            _print_json({"verified": False, "error": str(error), **_failed_check(error)})
        raise
    optional = {
        "measurement": measurements,
        "report data": report_data,
        "minimum TCB": min_tcb,
        "revocation": crls,
    }
    facts = _facts(verified, at, [name for name, given in optional.items() if not given])
    if as_json:
        _print_json({"verified": True, **facts})
    else:
        _print_text(verified, facts)


def _read(file: BinaryIO, parse: Callable[[bytes], object]) -> bytes:
    """The file's bytes, parsed once here so that a refusal can name the file."""
    data = file.read(MAX_FILE_SIZE + 1)
    name = getattr(file, "name", "standard input")
    if not data:
        raise WalletError(f"{name} is empty")
    try:
        parse(data)
    except FailedCheck as refusal:
        raise FailedCheck(refusal.check, refusal.expected, f"{refusal.found} in {name}") from None
    return data


def _ask_node(node: str) -> tuple[list[bytes], bytes | None]:
    """The node's certificates, and its test root if it was booted on this machine."""
    from wallet._fleet.targets import Target  # Slow to import.

    with Target(node, None).connect() as (remote, root):
        return remote.certificates(), root.read_bytes() if root else None


def _failed_check(error: WalletError) -> dict[str, str]:
    if not isinstance(error, FailedCheck):
        return {}
    return {"check": error.check, "expected": error.expected, "found": error.found}


def _facts(verified: Verified, at: datetime, not_checked: list[str]) -> dict[str, Any]:
    fields = verified.report
    return {
        "emulated": verified.emulated,
        "product": verified.product,
        "signer": fields.signer,
        "version": fields.version,
        "measurement": fields.measurement.hex(),
        "report_data": fields.report_data.hex(),
        "host_data": fields.host_data.hex(),
        "chip_id": fields.chip_id.hex(),
        "tcb": asdict(verified.tcb),
        "vmpl": fields.vmpl,
        "guest_svn": fields.guest_svn,
        "policy": fields.policy,
        "debug_allowed": fields.debug_allowed,
        "floor": floor.DATE,
        "under_floor": [asdict(each) for each in verified.under_floor],
        "verified_at": at.isoformat(timespec="seconds"),
        "not_checked": not_checked,
    }


def _print_json(verdict: dict[str, Any]) -> None:
    click.echo(json.dumps({"format": _JSON_VERSION, **verdict}))


def _print_text(verified: Verified, facts: dict[str, Any]) -> None:
    if verified.emulated:
        click.echo("Verified against a test root. The platform is EMULATED and keeps no secrets.")
    else:
        click.echo(f"Verified: an AMD {verified.product} processor signed this report.")
    debug = "ALLOWED: the host can read the guest's memory" if facts["debug_allowed"] else "off"
    rows = {
        "measurement": facts["measurement"],
        "report data": facts["report_data"],
        "chip id": facts["chip_id"],
        "TCB": verified.tcb,
        "VMPL": facts["vmpl"],
        "debugging": debug,
        "report": f"version {facts['version']}, signed with a {facts['signer']}",
        "valid at": facts["verified_at"],
        "not checked": ", ".join(facts["not_checked"]),
    }
    for name, value in rows.items():
        if value != "":
            click.echo(f"  {name:<12} {value}")
    echo_shortfalls(verified)


def echo_shortfalls(verified: Verified) -> None:
    """Say so if a report is under today's floor."""
    if shortfalls := verified.under_floor:
        click.echo(f"UNDER THE FLOOR of {floor.DATE}: the host could use these published breaks.")
        for each in shortfalls:
            click.echo(f"  {each}")
