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


@click.command()
@click.argument("name")
@click.option("--app", "app_file", type=places.FILE, default=APP_FILE, show_default=True)
@click.option(
    "--node",
    "nodes",
    multiple=True,
    metavar="URL",
    help="Or the name of a node on this machine. With several, requests are one-shot, and each "
    "stage runs on one that has its function.",
)
@click.option(
    "--cluster",
    metavar="URL",
    help="Or the name of a cluster on this machine. Requests are then one-shot.",
)
@calls.request_options
@places.test_root_option
def invoke(
    name: str,
    app_file: Path,
    nodes: tuple[str, ...],
    cluster: str | None,
    test_root: Path | None,
    **options: Any,
) -> None:
    """Call the deployed function or chain NAME once for each input, and verify what comes back."""
    events = calls.read_events(options["inputs"], options["input_files"])
    app = App.load(app_file)
    if name not in app.functions:
        raise click.UsageError(f"the app's entry points are: {', '.join(app.functions) or 'none'}")
    chosen = [places.choose(node, cluster, test_root) for node in nodes or [None]]
    targets = [place.gateway() if isinstance(place, Cluster) else place for place in chosen]
    with ExitStack() as stack:
        connections = [stack.enter_context(target.connect()) for target in targets]
        remotes, roots = zip(*connections, strict=True)
        # One root serves all nodes, so a local node's own must not come to vouch for a stranger.
        root = roots[0] if len({load_test_root(root) for root in roots}) == 1 else None
        # The user gives up the channel. No server can, by claiming to be a cluster.
        one_shot = cluster is not None or len(nodes) > 1
        client = stack.enter_context(Client(remotes if one_shot else remotes[0], app, root))
        receipts = calls.invoke_each(client, name, events, options["timeout"], options["receipt"])
    calls.finish(receipts, len(events), app, root)
