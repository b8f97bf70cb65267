"""`wallet leaks`: what one request to a handler leaves for a later one."""

import json
import sys
from pathlib import Path

import click

from wallet._artifacts import prebuilt
from wallet._build import lock, project
from wallet._cli import calls
from wallet._errors import WalletError
from wallet._lab.leaks import report, session
from wallet._system.progress import note, step
from wallet._system.terminal import continued

_MAX_INPUTS = 100
_TIMEOUT = 120


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@calls.event_options
@click.option("--function", "name", metavar="NAME", help="Which function of a wallet.toml.")
@click.option("--format", "form", type=click.Choice(["text", "sarif"]), default="text")
def leaks(
    path: Path,
    inputs: tuple[str, ...],
    input_files: tuple[Path, ...],
    timeout: float | None,
    name: str | None,
    form: str,
) -> None:
    """Find data that flows from one request into a later one. Exits with 1 if there is any.

    PATH is a Python function, as `wallet run` takes it. It serves the inputs in order and then
    once more, in one process on this machine and with your rights, not in a trustlet.
    """
    events = calls.read_events(inputs, input_files)
    if len(events) > _MAX_INPUTS:
        raise click.UsageError(f"{len(events)} inputs are over the limit of {_MAX_INPUTS}")
    if (path / prebuilt.INDEX).is_file():
        raise WalletError(f"{path} is a built app: name its sources")
    app = project.load(path)
    sources = {source.name: source for source in app.functions}
    if name is None and len(sources) == 1:
        (name,) = sources
    if name not in sources:
        raise click.UsageError(f"--function must name one of: {', '.join(sources)}")

    if sources[name].settings.keep_state:
        note(f"{name} has keep_state, so on Wallet too its requests can see each other's state")

    pins = lock.Lock(app.folder and app.folder / lock.FILE, write=False, update=False)
    with step(f"tracing {2 * len(events)} requests to {name}"):
        outcome = session.trace(sources[name], pins, events * 2, timeout or _TIMEOUT)
    click.echo(
        report.text(outcome) if form == "text" else json.dumps(report.sarif(outcome), indent=2)
    )
    for failure in outcome.failures:
        click.echo(continued(f"wallet: {failure}", wrap=sys.stderr), err=True)
    if outcome.findings or outcome.failures:
        sys.exit(1)
