"""`wallet run`: from a function's source to its verified results, in one command."""

from dataclasses import replace
from pathlib import Path

import click

from wallet import _node
from wallet._build import app as builder
from wallet._cli import calls, trial
from wallet._cli.build import note_omissions
from wallet._cli.reach import needed, note_unreachable
from wallet._progress import note
from wallet._protocol.client import Client


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@calls.request_options
@click.option("--function", "name", metavar="NAME", help="Which function of a wallet.toml.")
@click.option("--name", "node_name", default=_node.DEFAULT, help="Which node, if it is up.")
def run(
    path: Path,
    inputs: tuple[str, ...],
    input_files: tuple[Path, ...],
    timeout: float | None,
    receipt: Path | None,
    name: str | None,
    node_name: str,
) -> None:
    """Run the function at PATH in a trustlet, once for each input.

    PATH is a .py or .js file with handler(event), or a folder with a function.py, a function.js or
    a wallet.toml. A node is booted unless one is up. Each result is one line of JSON; all else goes
    to standard error.
    """
    events = calls.read_events(inputs, input_files)
    built = builder.build(path)
    function = built.functions[_choose(built, name)]
    note_omissions(function)
    function = replace(function, timeout=max(function.timeout, timeout or 0))
    built = replace(built, functions={function.name: function})

    with (
        _node.session(node_name, _node.Settings(network=needed(function.network))) as node,
        node.remote() as remote,
        trial.deployed(built, node, remote) as deployed,
        Client(remote, app := deployed.app, node.test_root) as client,
    ):
        note_unreachable(node, function)
        if function.storage:
            note("storage starts empty and ends with this command; `wallet deploy` keeps it")
        if receipt:
            app.save(f"{receipt}.app")
        note(f"running {function.name}")
        receipts = calls.invoke_each(client, function.name, events, timeout, receipt)
        if receipt and receipts:
            note(f"`wallet verify` needs --app {receipt}.app --test-root {node.test_root}")
        calls.finish(receipts, len(events), app, node.test_root)


def _choose(built: builder.Build, name: str | None) -> str:
    entries = [each.name for each in built.functions.values() if each.entry]
    if name is None and len(entries) == 1:
        return entries[0]
    if name is None or name not in entries:
        choices = ", ".join(entries) or "none"
        raise click.UsageError(f"--function must name one of the app's entry points: {choices}")
    return name
