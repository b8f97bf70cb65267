"""`wallet attest`: challenges a node, and says whether an app file accepts it. It runs anywhere."""

import shlex
import ssl
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from wallet import App
from wallet._attestation import Verified
from wallet._attestation.certificates import load_certificates
from wallet._attestation.chain import AMD_ROOTS
from wallet._attestation.platform import Platform
from wallet._attestation.refusal import FailedCheck
from wallet._cli import places
from wallet._cli.report import echo_shortfalls
from wallet._client.app import APP_FILE
from wallet._client.evidence import Appraiser
from wallet._client.remote import RemoteNode
from wallet._errors import VerificationError, WalletError
from wallet._fleet.targets import Target
from wallet._system import files
from wallet._system.home import DEFAULT_NAME
from wallet._system.terminal import continued, one_line

_REPORT, _CHAIN = "report.bin", "chain.pem"


@click.command()
@click.option("--app", "app_file", type=places.FILE, default=APP_FILE, show_default=True)
@places.node_option
@places.test_root_option
@click.option(
    "--save",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    metavar="FOLDER",
    help=f"If the node passes, write {_REPORT} and {_CHAIN} here, for `wallet report verify`.",
)
def attest(app_file: Path, node: str | None, test_root: Path | None, save: Path | None) -> None:
    """Challenge a node with a fresh nonce, and check its answer against an app file."""
    app = App.load(app_file)
    platform = app._platform  # noqa: SLF001
    with Target(DEFAULT_NAME if node is None else node, test_root).connect() as (remote, root):
        try:
            verified = Appraiser(remote, platform, root).attest().verified
        except VerificationError as refusal:
            _explain_refusal(remote, refusal, rooted=root is not None)
            sys.exit(1)
    _explain(remote, app, verified)
    if save:
        _save(verified, save)
        click.echo("Saved. A saved report does not show when it was made. To check it again:")
        click.echo(f"  {shlex.join(_recheck(verified, platform, save, root))}")


def _explain(remote: RemoteNode, app: App, verified: Verified) -> None:
    if verified.emulated:
        click.echo("Attested against a test root. The node is EMULATED: whoever runs it can read")
        click.echo("all that it holds, and could have forged this answer.")
    else:
        click.echo(f"Attested: an AMD {verified.product} processor vouches for the monitor.")
    click.echo("A monitor that the app file accepts has just answered a fresh challenge.")
    rows = [
        ("node", remote.url),
        ("app", app.id),
        ("monitor", str(verified.firmware)),
        ("processor", verified.product + " (emulated)" * verified.emulated),
        ("chip id", verified.report.chip_id.hex()),
        ("TCB", str(verified.tcb)),
        ("debugging", "off"),
    ]
    for label, text in rows:
        click.echo(f"  {label:<9} {one_line(text)}")
    echo_shortfalls(verified)
    click.echo("Not checked: that the app is deployed there. Each call checks the node again.")


def _explain_refusal(remote: RemoteNode, refusal: VerificationError, *, rooted: bool) -> None:
    click.echo(f"REFUSED: the node at {remote.url} did not show that the app file accepts it.")
    rows = [("cause", str(refusal))]
    if isinstance(refusal, FailedCheck):
        rows = [
            ("failed check", refusal.check),
            ("expected", refusal.expected),
            ("the node has", refusal.found),
            *([("advice", refusal.advice)] if refusal.advice else []),
        ]
    for label, text in rows:
        click.echo(continued(f"  {label:<12} {one_line(text)}", wrap=sys.stdout))
    if _offers_a_test_root(remote):
        click.echo(
            "The node is EMULATED, or a fake: its certificates end in a root that is not AMD's."
        )
        if not rooted:
            click.echo(
                "It keeps no secret from its host. To test with it anyway, pass --test-root."
            )


def _offers_a_test_root(remote: RemoteNode) -> bool:
    """This is the node's own word, which serves only to explain a refusal."""
    with suppress(WalletError):
        return any(
            each.fingerprint not in AMD_ROOTS and each.is_issued_by(each)
            for each in load_certificates(remote.certificates())
        )
    return False


def _save(verified: Verified, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WalletError(f"cannot make the folder {folder}: {error.strerror}") from error
    chain = "".join(map(ssl.DER_cert_to_PEM_cert, verified.chain))
    files.write(folder / _CHAIN, chain.encode(), "certificates")
    files.write(folder / _REPORT, verified.report.raw, "report")


def _recheck(
    verified: Verified, platform: Platform, folder: Path, root: Path | None
) -> Sequence[str]:
    """The command that checks the saved files as the node was checked."""
    options = {
        "--certs": folder / _CHAIN,
        "--test-root": root if verified.emulated else None,
        "--measurement": verified.firmware,
        "--report-data": verified.report.report_data.hex(),
        "--min-tcb": platform.min_tcb,
        "--product": platform.product,
    }
    given = (str(word) for option in options.items() if option[1] for word in option)
    return ["wallet", "report", "verify", str(folder / _REPORT), "--offline", *given]
