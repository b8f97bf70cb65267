"""`wallet caller`: the credentials with which others call a private app."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from wallet import App, Provider
from wallet._cli.managing import json_option, keys_option, manages, path_argument
from wallet._provider.management import Management
from wallet._system.progress import note


@click.group()
def caller() -> None:
    """Give out, list and revoke the credentials of an app's callers."""


@caller.command()
@click.argument("name")
@path_argument
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The new file that gets the credential.",
)
@click.option(
    "--function",
    "functions",
    multiple=True,
    metavar="NAME",
    help="A function or chain that it may call. By default all, later ones too.",
)
@keys_option
def add(name: str, path: Path, output: Path, functions: tuple[str, ...], keys: Path | None) -> None:
    """Make a credential for the caller NAME of the app at PATH. It needs no deploy."""
    provider = Provider(path, keys=keys)
    offered = App.load(provider.app_file).functions if provider.app_file.exists() else functions
    made = provider.add_caller(name, functions, output=output)
    if unknown := [function for function in functions if function not in offered]:
        note(f"the current release has no entry point {', '.join(unknown)}")
    note(f"{name}, with the id {made.id}, may call {', '.join(functions) or 'every function'}")
    note(f"give {name} the app file and, in private, {output}: whoever has it calls as {name}")


@caller.command("list")
@path_argument
@keys_option
@json_option
def list_callers(path: Path, keys: Path | None, as_json: bool) -> None:
    """List the credentials of the app at PATH."""
    for each in Provider(path, keys=keys).callers():
        rights = "revoked" if each.revoked else ", ".join(each.functions or ["every function"])
        click.echo(json.dumps(asdict(each)) if as_json else f"{each.id}  {each.name}  {rights}")


@caller.command()
@click.argument("name")
@manages
def revoke(app: Management, name: str) -> None:
    """End the credential of the caller NAME, or with that id. Each node must confirm it."""
    app.revoke(name)
    note(f"{name} is revoked: a monitor has acknowledged it at each of {', '.join(app.nodes)}")
    if name == "provider":
        note("this machine has a new credential of that name. Another gets it by deploying")
