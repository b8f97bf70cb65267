"""`wallet run`: from a function's source to its verified results, in one command."""

from dataclasses import replace
from pathlib import Path

import click

from wallet import Client, _node
from wallet._artifacts.built import BuiltApp
from wallet._cli import calls
from wallet._cli.build import note_omissions, read_secrets
from wallet._node import trial
from wallet._node.reach import needed, note_unreachable
from wallet._provider import builder
from wallet._system.progress import note


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@calls.request_options
@click.option(
    "--function", "name", metavar="NAME", help="Which function or chain of a wallet.toml."
)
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
    name = _choose(built, name)
    built = read_secrets(_narrowed(built, name, timeout))
    functions = built.functions.values()
    for function in functions:
        note_omissions(function)
    patterns = [pattern for function in functions for pattern in function.network]

    with (
        _node.session(node_name, _node.Settings(network=needed(patterns))) as node,
        node.remote() as remote,
        trial.deployed(built, node, remote) as deployed,
        Client(remote, app := deployed.app, node.test_root) as client,
    ):
        for function in functions:
            note_unreachable(node, function)
        if any(function.storage for function in functions):
            note("storage starts empty and ends with this command; `wallet deploy` keeps it")
        if receipt:
            app.save(f"{receipt}.app")
        note(f"running {name}")
        receipts = calls.invoke_each(client, name, events, timeout, receipt)
        if receipt and receipts:
            root = f" --test-root {node.test_root}" if node.test_root else ""
            note(f"`wallet verify` needs --app {receipt}.app{root}")
        calls.finish(receipts, len(events), app, node.test_root)


def _choose(built: BuiltApp, name: str | None) -> str:
    entries = [each.name for each in built.functions.values() if each.entry]
    entries += [chain.name for chain in built.chains if chain.entry]
    if name is None and len(entries) == 1:
        return entries[0]
    if name is None or name not in entries:
        choices = ", ".join(entries) or "none"
        raise click.UsageError(f"--function must name one of the app's entry points: {choices}")
    return name


def _narrowed(built: BuiltApp, name: str, timeout: float | None) -> BuiltApp:
    """`built` with only what a call of `name` runs, and with deadlines that allow `timeout`."""
    chains = tuple(chain for chain in built.chains if chain.name == name)
    names = [step.function for step in chains[0].steps] if chains else [name]
    functions = {
        each: replace(function, timeout=max(function.timeout, timeout or 0))
        for each, function in built.functions.items()
        if each in names
    }
    has_io = any(function.secrets is not None for function in functions.values())
    return replace(built, functions=functions, chains=chains, io=built.io if has_io else None)
