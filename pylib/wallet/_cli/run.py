"""`wallet run`: from a function's source to its verified results, in one command."""

import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from wallet import Client, _node
from wallet._artifacts.built import BuiltApp
from wallet._cli import calls
from wallet._cli.build import note_omissions, read_secrets, source_option
from wallet._client.remote import RemoteNode
from wallet._errors import Unavailable, WalletError
from wallet._node import trial
from wallet._node.reach import needed, note_unreachable
from wallet._provider import builder
from wallet._system.progress import failure, idle, note


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@calls.request_options
@click.option(
    "--function", "name", metavar="NAME", help="Which function or chain of a wallet.toml."
)
@calls.libos_option
@click.option("--name", "node_name", default=_node.DEFAULT, help="Which node, if it is up.")
@click.option("--watch", is_flag=True, help="Stay, and run again whenever a file is saved.")
@source_option
def run(
    path: Path,
    inputs: tuple[str, ...],
    input_files: tuple[Path, ...],
    timeout: float | None,
    receipt: Path | None,
    name: str | None,
    libos: str | None,
    node_name: str,
    watch: bool,
    build_from_source: bool,
) -> None:
    """Run the function at PATH in a trustlet, once for each input.

    PATH is a .py or .js file with handler(event), or a folder with a function.py, a function.js or
    a wallet.toml. A node is booted unless one is up. Each result is one line of JSON; all else goes
    to standard error.
    """
    # A pipe can be read only once.
    piped = {
        file: calls.read_events((), [file])
        for file in input_files
        if not file.is_file() or file == Path("-")
    }

    def once(stage: _Stage) -> bool:
        events = calls.read_events(inputs, ()) if inputs or not input_files else []
        for file in input_files:
            events += piped[file] if file in piped else calls.read_events((), [file])
        built = builder.build(path, build_from_source=build_from_source, libos=libos)
        chosen = _choose(built, name)
        built = read_secrets(_narrowed(built, chosen, timeout))
        return stage.run(built, chosen, events, timeout, receipt)

    with ExitStack() as cleanup:
        stage = _Stage(node_name, cleanup)
        if watch:
            _watch(stage, once, [path, *(set(input_files) - piped.keys())], receipt)
        elif not once(stage):
            raise SystemExit(1)


@dataclass
class _Stage:
    """The node and the app on it, from the first build that succeeds until the `cleanup`."""

    node_name: str
    cleanup: ExitStack
    parts: tuple[_node.RunningNode, RemoteNode, Callable[[BuiltApp], trial.Trial]] | None = None
    has_storage: bool = False

    def run(
        self,
        built: BuiltApp,
        name: str,
        events: list[Any],
        timeout: float | None,
        receipt: Path | None,
    ) -> bool:
        """Says whether every request succeeded."""
        functions = built.functions.values()
        for function in functions:
            note_omissions(function)
        if self.parts is None:
            network = needed([pattern for function in functions for pattern in function.network])
            enter = self.cleanup.enter_context
            node = enter(_node.session(self.node_name, _node.Settings(network=network)))
            remote = enter(node.remote())
            self.parts = node, remote, enter(trial.deployer(node, remote))
        node, remote, deploy = self.parts
        app = deploy(built).app
        for function in functions:
            note_unreachable(node, function)
        if any(function.storage for function in functions) and not self.has_storage:
            note("storage starts empty and ends with this command; `wallet deploy` keeps it")
            self.has_storage = True
        if receipt:
            app.save(f"{receipt}.app")
        note(f"running {name}")
        with Client(remote, app, node.test_root) as client:
            receipts = calls.invoke_each(client, name, events, timeout, receipt)
        if receipt and receipts:
            root = f" --test-root {node.test_root}" if node.test_root else ""
            note(f"`wallet verify` needs --app {receipt}.app{root}")
        calls.note_proof(receipts, app, node.test_root)
        return len(receipts) == len(events)


def _watch(
    stage: _Stage, once: Callable[[_Stage], bool], paths: list[Path], receipt: Path | None
) -> None:
    from wallet._cli import saves  # its library is slow to import

    # A shell's background job starts with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), saves.watching(paths, receipt) as next_save:
        while True:
            try:
                once(stage)
            except (WalletError, click.UsageError) as error:
                if stage.parts and not _node.find(stage.parts[0].name):
                    raise Unavailable(f"the node has stopped: {error}") from error
                failure("Error", error)
            note(f"watching {paths[0]}; Ctrl-C stops")
            with idle():
                note(f"{next_save()} has changed")
    note("stopped watching")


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
