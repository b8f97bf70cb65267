"""`wallet app`: an app's file, and its records. The first two commands run on any system."""

import importlib
from pathlib import Path

import click

from wallet import App
from wallet._cli import places
from wallet._client import following
from wallet._client.app import APP_FILE
from wallet._client.describing import describe
from wallet._errors import WalletError
from wallet._fleet.targets import Cluster
from wallet._system.progress import note

_RECORDS = {"logs": "Print the record of each request.", "usage": "Add up requests by caller."}


class _Commands(click.Group):
    """The provider's commands need Linux, so they are imported only when they are used."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _RECORDS:
            return super().get_command(ctx, cmd_name)
        command: click.Command = getattr(importlib.import_module("wallet._cli.records"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        own = [(name, command.get_short_help_str(70)) for name, command in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl([*own, *_RECORDS.items()])


@click.group(cls=_Commands)
def app() -> None:
    """Show or fetch an app file, or read an app's records."""


@app.command()
@click.argument("file", type=places.FILE, default=APP_FILE)
def show(file: Path) -> None:
    """Print an app file's measurements and rights."""
    click.echo("\n".join(describe(App.load(file))))


@app.command()
@click.argument("id", required=False)
@click.option(
    "--app",
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    default=APP_FILE,
    show_default=True,
    help="The app file to write, or to bring up to date.",
)
@places.node_option
@places.cluster_option
@click.option("--accept", is_flag=True, help="Take it even if it asks for more trust.")
def fetch(id: str | None, file: Path, node: str | None, cluster: str | None, accept: bool) -> None:
    """Get the current file of the app ID from a node, or a newer one than you have."""
    old = App.load(file) if file.exists() else None
    if old and id and id.lower() != old.id:
        raise WalletError(f"{file} is of another app, {old.id}")
    if not (id := old.id if old else id):
        raise click.UsageError(f"there is no {file}, so give the app's ID")
    place = places.choose(node, cluster, None)
    with (place.gateway() if isinstance(place, Cluster) else place).connect() as (remote, _):
        new = App.fetch(remote, id)
    if old and not following.follows(new, old):
        note(f"{file} stays at release {old.version}: the node has nothing newer")
        return
    if old and (wider := following.widenings(new, old)):
        if not accept:
            raise WalletError(f"release {new.version} allows {'; '.join(wider)}. --accept takes it")
        note(f"accepted: {'; '.join(wider)}")
    new.save(file)
    note(f"{file} has release {new.version}: `wallet app show` says what you trust with it")
