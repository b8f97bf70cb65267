"""`wallet storage reencrypt`: ends what nodes that were shut out can do with an app's data."""

from functools import partial
from pathlib import Path

import click

from wallet import Provider, _node
from wallet._cli import managing, places
from wallet._errors import WalletError
from wallet._fleet import deploying
from wallet._storage import location, reencryption
from wallet._system.progress import note


@click.command()
@click.option(
    "--path",
    type=managing.APP_PATH,
    default=".",
    help="The app, as `wallet deploy` was given it. By default this folder.",
)
@managing.keys_option
@managing.nodes_option
@places.cluster_option
@places.test_root_option
@click.option(
    "--storage",
    "given",
    multiple=True,
    metavar="FOLDER|URL",
    help="Each place with the app's data, besides WALLET_HOME's and those of this machine's nodes.",
)
@click.option("--no-data", is_flag=True, help="Go on even if no object is found.")
@click.option(
    "--drop-old-state",
    is_flag=True,
    help="Also close the old keys of sealed state. All state that was sealed before the last "
    "rotation is LOST.",
)
def reencrypt(
    path: Path,
    keys: Path | None,
    nodes: tuple[str, ...],
    cluster: str | None,
    test_root: Path | None,
    given: tuple[str, ...],
    no_data: bool,
    drop_old_state: bool,
) -> None:
    """Encrypt all data again under the newest key, and close the older keys.

    Data in a place that this does not know of, such as a backup, can no longer be read.
    """
    provider = Provider(path, keys=keys)
    named = managing.named_nodes(provider, nodes, cluster, test_root)
    if not (given or no_data or all(t.local() for each in named for t in each.targets())):
        raise WalletError("say with --storage where the nodes of other machines keep the data")
    stated = [location.prepare(place) for place in given]
    local = [location.prepare(None), *(node.storage for node in _node.running())]
    changed = reencryption.close_old_epochs(
        partial(deploying.managed, provider, named),
        [*dict.fromkeys(stated + local)],
        # Each place that is stated must hold something, or else one of those that are found.
        filled=[] if no_data else [[place] for place in stated] or [local],
        state=drop_old_state,
    )
    closed = "stored data and of sealed state" if drop_old_state else "stored data"
    note(f"objects encrypted again: {changed}. The older keys of {closed} are closed")
