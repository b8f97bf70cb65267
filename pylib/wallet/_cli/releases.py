"""`wallet releases`, `retire` and `rollback`: which of an app's releases serve."""

import json
import sys
from collections.abc import Sequence
from datetime import UTC, datetime

import click

from wallet._cli.managing import json_option, manages
from wallet._provider.management import Management, Release
from wallet._system.progress import note, note_failure

retire_earlier_option = click.option(
    "--retire-earlier", is_flag=True, help="End all earlier releases in the same switch."
)


def note_serving(versions: Sequence[int]) -> None:
    """`versions` are those that serve, the current one first."""
    if earlier := ", ".join(map(str, versions[1:])):
        note(
            f"earlier releases still serve those who pinned them, until `wallet retire`: {earlier}"
        )
    else:
        note("no earlier release serves")


def _serving(app: Management) -> list[int]:
    return [release.version for release in app.releases() if release.state != "retired"]


@click.command()
@json_option
@manages
def releases(app: Management, as_json: bool) -> None:
    """List the releases of the app at PATH: those that serve, and those kept for a rollback."""
    for release in app.releases():
        code = {
            rule.name: rule.function.hex()
            for rule in (release.policy.rules if release.policy else ())
        }
        fields = {"version": release.version, "state": release.state, "nodes": release.nodes}
        click.echo(json.dumps(fields | {"functions": code}) if as_json else _line(release, code))
    for name, error in app.failures.items():
        note_failure(f"{name} did not say what it serves", error)
    if app.failures:
        sys.exit(1)


def _line(release: Release, code: dict[str, str]) -> str:
    # A version is the time of its deploy, unless many came in one second.
    made = datetime.fromtimestamp(release.version, UTC).strftime("%Y-%m-%d %H:%M UTC")
    functions = ", ".join(f"{name} {digest[:8]}" for name, digest in code.items())
    where = f"on {', '.join(release.nodes)}" if release.nodes else "on no node"
    return f"{release.version}  {release.state:<7}  {made}  {where}  {functions or 'not kept here'}"


@click.command()
@click.option(
    "--release",
    "versions",
    type=int,
    multiple=True,
    metavar="VERSION",
    help="Which to end. By default all but the current one.",
)
@manages
def retire(app: Management, versions: tuple[int, ...]) -> None:
    """End earlier releases of the app at PATH. Their callers need the current app file."""
    before = _serving(app)
    app.retire(versions or None)
    ended = ", ".join(str(version) for version in before if version not in _serving(app))
    note(
        f"retired {ended}: who pinned that needs the current app file" if ended else "retired none"
    )
    note_serving(_serving(app))


@click.command()
@click.option(
    "--release",
    "version",
    type=int,
    metavar="VERSION",
    help="Which to return to. By default the one before the current one.",
)
@retire_earlier_option
@manages
def rollback(app: Management, version: int | None, retire_earlier: bool) -> None:
    """Make an earlier release of the app at PATH current again, under a higher version."""
    before = _serving(app)[:1]
    new = app.rollback(version, retire_earlier=retire_earlier)
    if before == [new.version]:
        note("the current release is that same code already")
    who = "anyone" if new.public else "known callers"
    note(f"rolled back, as release {new.version}: for {who}, with logs for {new.logs}")
    note_serving(_serving(app))
    click.echo(app.app_file)
