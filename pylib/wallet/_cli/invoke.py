"""`wallet invoke`: calls a deployed app. It runs on any operating system."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from wallet import App, Client
from wallet._cli import calls, places
from wallet._client.app import APP_FILE
from wallet._client.evidence import load_test_root
from wallet._fleet.targets import Cluster
from wallet._system.progress import note


@click.command()
@click.argument("name")
@click.option("--app", "app_file", type=places.FILE, default=APP_FILE, show_default=True)
@click.option(
    "--node",
    "nodes",
    multiple=True,
    metavar="URL",
    help="Or the name of a node on this machine. Of several, one that has the function runs it.",
)
@click.option(
    "--cluster",
    metavar="URL",
    help="Or the name of a cluster on this machine.",
)
@click.option("--caller", type=places.FILE, help="Your credential, from the app's provider.")
@click.option(
    "--follow", is_flag=True, help="Move to newer app files that need no more trust, and save them."
)
@click.option(
    "--refuse-provider-logs", is_flag=True, help="Refuse an app whose provider reads its logs."
)
@calls.request_options
@places.test_root_option
def invoke(
    name: str,
    app_file: Path,
    nodes: tuple[str, ...],
    cluster: str | None,
    caller: Path | None,
    follow: bool,
    refuse_provider_logs: bool,
    test_root: Path | None,
    **options: Any,
) -> None:
    """Call the deployed function or chain NAME once for each input, and verify what comes back."""
    events = calls.read_events(options["inputs"], options["input_files"])
    app = App.load(app_file)
    if not follow:
        _check_entry(app, name)
    chosen = places.choose_all(nodes, cluster, test_root)
    targets = [place.gateway() if isinstance(place, Cluster) else place for place in chosen]
    with ExitStack() as stack:
        connections = [stack.enter_context(target.connect()) for target in targets]
        remotes, roots = zip(*connections, strict=True)
        # One root serves all nodes, so a local node's own must not come to vouch for a stranger.
        root = roots[0] if len({load_test_root(root) for root in roots}) == 1 else None
        # Only the user allows one-shot requests. No server can, by claiming to be a cluster.
        listed = cluster is not None or len(nodes) > 1
        client = stack.enter_context(
            Client(
                remotes if listed else remotes[0],
                app,
                root,
                caller=caller,
                follow=follow,
                refuse_provider_logs=refuse_provider_logs,
            )
        )
        if follow:
            stack.callback(_keep, client, app, app_file)
            _check_entry(client.refresh(), name)
        receipts = calls.invoke_each(client, name, events, options["timeout"], options["receipt"])
    calls.finish(receipts, len(events), client.app, root)


def _check_entry(app: App, name: str) -> None:
    if name not in app.functions:
        raise click.UsageError(f"the app's entry points are: {', '.join(app.functions) or 'none'}")


def _keep(client: Client, before: App, app_file: Path) -> None:
    """Saves the file that `client` has followed, so that no node can take a later run back."""
    if client.app is not before:
        client.app.save(app_file)
        note(f"{app_file} now has release {client.app.version}")
    if client.offered:
        wider = "; ".join(client.widenings(client.offered))
        note(f"release {client.offered.version} is not followed, as it allows {wider}")
        note("`wallet app fetch --accept` takes it")
