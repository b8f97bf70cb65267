"""`wallet deploy`, `withdraw` and `invoke`: an app on a node."""

import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from wallet import _node
from wallet._build import app as builder
from wallet._build import config
from wallet._cli import calls
from wallet._cli.build import note_omissions, publish, registry_option
from wallet._cli.reach import note_unreachable
from wallet._errors import WalletError
from wallet._node.remote import RemoteNode
from wallet._progress import note
from wallet._protocol.app import App
from wallet._protocol.client import Client
from wallet._protocol.evidence import load_test_root
from wallet._protocol.keys import Keys, open_keys
from wallet._protocol.provider import APP_FILE, Provider

_WATCH_SECONDS = 2
_ONLY_ROTATION = (
    "a confirmation speaks only for the monitor that answered, which the host picks: "
    "only `wallet deploy --rotate-key` shuts a node out"
)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_path = click.argument("path", type=click.Path(exists=True, path_type=Path), default=".")
_node_option = click.option(
    "--node", default=_node.DEFAULT, metavar="URL", help="Or the name of a node on this machine."
)
_test_root = click.option("--test-root", type=_FILE, help="Trust this emulated platform's root.")
_keys = click.option(
    "--keys",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The app's key file. By default one in WALLET_HOME that goes with PATH.",
)


@dataclass(frozen=True)
class Target:
    """A node as the user named it: by its URL, or by its name on this machine."""

    node: str
    test_root: Path | None
    # The functions to place on it, if not all.
    only: Collection[str] | None = None

    def local(self) -> _node.RunningNode | None:
        """The node, if this machine booted it."""
        if ":" in self.node or "/" in self.node:
            url = self.node.rstrip("/")
            return next((n for n in _node.running() if url in (n.url, n.public_url)), None)
        return _node.require(self.node)

    @contextmanager
    def connect(self) -> Iterator[tuple[RemoteNode, Path | None]]:
        """The node as it is now, and the test root to trust, if any."""
        local = self.local()
        # Its public URL is for tenants, who have only their own rights.
        operator = local if local and self.node.rstrip("/") != local.public_url else None
        with operator.remote() if operator else RemoteNode(self.node) as remote:
            # Only a node that was booted here brings its own root.
            yield remote, self.test_root or (local.test_root if local else None)


@click.command()
@_path
@_node_option
@click.option("--watch", is_flag=True, help="Stay, and deploy again when the node loses the app.")
@click.option("--rotate-key", is_flag=True, help="Replace the app key, to shut out older nodes.")
@click.option("--only", multiple=True, metavar="FUNCTION", help="Send the node only these.")
@_keys
@_test_root
@registry_option
def deploy(
    path: Path,
    node: str,
    watch: bool,
    rotate_key: bool,
    only: tuple[str, ...],
    keys: Path | None,
    test_root: Path | None,
    registry: str | None,
) -> None:
    """Build the app at PATH, attest the node's monitor, provision it, and print the app file."""
    built = builder.build(path, lock=True)
    for function in built.functions.values():
        note_omissions(function)
    if registry:
        publish(built, registry)
    provider, target = Provider(path, keys=keys), Target(node, test_root, only or None)
    with open_keys(provider.keys) as opened:
        previous = provider._previous(opened, rotate=rotate_key)
        app = _provision(provider, opened, built, target, rotate_key)
    if local := target.local():
        for function in built.functions.values():
            if not only or function.name in only:
                note_unreachable(local, function)
    note(f"its private keys are in {provider.keys}: keep a copy, as they are the app's identity")
    if rotate_key:
        note("give users the new app file, and deploy again to every other node that is to stay")
        note("earlier backups of the key file are stale now: make a new one")
    elif previous and previous._policy != app._policy:
        note(_ONLY_ROTATION)
    click.echo(provider.app_file)
    if watch:
        _watch(
            provider, built, target, app, path if path.name == config.FILE else path / config.FILE
        )


def _provision(
    provider: Provider, keys: Keys, built: builder.Build, target: Target, rotate: bool
) -> App:
    with target.connect() as (remote, root):
        app = provider._deploy(keys, built, remote, root, rotate, target.only)
    names = ", ".join(target.only or built.functions)
    note(f"deployed {names} to {remote.url} as app {app.id[:16]}, policy version {app.version}")
    if load_test_root(root):
        note(f"a test root was trusted, for {_node.EMULATED}")
    return app


def _watch(
    provider: Provider, built: builder.Build, target: Target, app: App, settings: Path
) -> None:
    """Keep `built` deployed. Of later edits, only those to [platform] in `settings` count."""
    note("watching the node; Ctrl-C stops that and leaves the app deployed")
    client: Client | None = None
    lost, complaint = False, ""
    with ExitStack() as connection:
        while True:
            time.sleep(_WATCH_SECONDS)
            if not provider.keys.exists():
                raise WalletError(f"the key file {provider.keys} is gone, so this watch ends")
            try:
                # Decide and deploy under one lock. A rotation in between would be undone, and this
                # node, which it may be meant to shut out, would get the new key.
                with open_keys(provider.keys) as keys:
                    if not keys.is_latest(app._policy):
                        note("the app has been deployed anew or withdrawn, so this watch ends")
                        return
                    wanted = _with_platform(built, settings)
                    if lost or wanted != built:
                        connection.close()
                        client = None
                        app, built = _provision(provider, keys, wanted, target, False), wanted
                if client is None:
                    remote, root = connection.enter_context(target.connect())
                    client = connection.enter_context(Client(remote, app, root))
                client.connect()
                lost, complaint = False, ""
            except WalletError as error:
                if str(error) != complaint:
                    note(f"will try again: {error}")
                lost, complaint = True, str(error)


def _with_platform(built: builder.Build, settings: Path) -> builder.Build:
    if not settings.exists():
        return built
    platform = config.Config(settings).platform
    monitors = platform.measurements or built.monitors
    return replace(built, monitors=monitors, minimum_tcb=platform.min_tcb, product=platform.product)


@click.command()
@_path
@_node_option
@_keys
@_test_root
def withdraw(path: Path, node: str, keys: Path | None, test_root: Path | None) -> None:
    """Ask the node's monitor to wipe the key and the policy of the app at PATH."""
    with Target(node, test_root).connect() as (remote, root):
        Provider(path, keys=keys).withdraw(remote, test_root=root)
    note(f"a monitor that answered at {remote.url} has confirmed the withdrawal")
    note(_ONLY_ROTATION)


@click.command()
@click.argument("name")
@click.option("--app", "app_file", type=_FILE, default=APP_FILE, show_default=True)
@click.option(
    "--node",
    "nodes",
    multiple=True,
    default=[_node.DEFAULT],
    metavar="URL",
    help="Or the name of a node on this machine. With several, requests are one-shot, and each "
    "stage runs on one that has its function.",
)
@calls.request_options
@_test_root
def invoke(
    name: str, app_file: Path, nodes: tuple[str, ...], test_root: Path | None, **options: Any
) -> None:
    """Call the deployed function or chain NAME once for each input, and verify what comes back."""
    events = calls.read_events(options["inputs"], options["input_files"])
    app = App.load(app_file)
    if name not in app.functions:
        raise click.UsageError(f"the app's entry points are: {', '.join(app.functions) or 'none'}")
    with ExitStack() as stack:
        connections = [stack.enter_context(Target(node, test_root).connect()) for node in nodes]
        remotes, roots = zip(*connections, strict=True)
        # One root serves all nodes, so a local node's own must not come to vouch for a stranger.
        root = roots[0] if len({load_test_root(root) for root in roots}) == 1 else None
        client = stack.enter_context(Client(remotes if len(nodes) > 1 else remotes[0], app, root))
        receipts = calls.invoke_each(client, name, events, options["timeout"], options["receipt"])
    calls.finish(receipts, len(events), app, root)
