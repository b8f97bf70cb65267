"""The arguments that a provider's commands share: which app, and on which nodes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import click

from wallet import Provider
from wallet._cli import places
from wallet._fleet import deploying
from wallet._provider.management import Management
from wallet._system.progress import note

APP_PATH = click.Path(exists=True, path_type=Path)
path_argument = click.argument("path", type=APP_PATH, default=".")
keys_option = click.option(
    "--keys",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The app's key file. By default one in WALLET_HOME that goes with PATH.",
)
nodes_option = click.option(
    "--node",
    "nodes",
    multiple=True,
    metavar="URL",
    help="Or a node's name. By default every node that this machine has deployed the app to.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")


def manages(command: Callable[..., None]) -> Callable[..., None]:
    """Adds PATH and the options, and gives `command` the app's `Management` in their place."""

    @path_argument
    @nodes_option
    @places.cluster_option
    @keys_option
    @places.test_root_option
    @wraps(command)
    def run(
        path: Path,
        nodes: tuple[str, ...],
        cluster: str | None,
        keys: Path | None,
        test_root: Path | None,
        **options: Any,
    ) -> None:
        with managed(Provider(path, keys=keys), nodes, cluster, test_root) as app:
            command(app, **options)

    return run


@contextmanager
def managed(
    provider: Provider, nodes: tuple[str, ...], cluster: str | None, test_root: Path | None
) -> Iterator[Management]:
    with deploying.managed(provider, named_nodes(provider, nodes, cluster, test_root)) as app:
        yield app


def named_nodes(
    provider: Provider, nodes: tuple[str, ...], cluster: str | None, test_root: Path | None
) -> list[deploying.Named]:
    known = {each.name for each in provider.addresses()}
    if known and not (nodes or cluster):
        return deploying.known(provider, test_root)
    if not (nodes or cluster):
        note("this machine has no record of the app's nodes: name them with --node or --cluster")
    named = places.choose_all(nodes, cluster, test_root)
    if left := ", ".join(sorted(known - set(map(deploying.name, named)))):
        note(f"the app was also deployed to {left}, which this command leaves out")
    return named
