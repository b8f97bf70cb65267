"""The options that aim a command at a node or a cluster."""

from collections.abc import Collection, Sequence
from pathlib import Path

import click

from wallet._fleet.targets import Cluster, Target
from wallet._system.home import DEFAULT_NAME

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

node_option = click.option("--node", metavar="URL", help="Or the name of a node on this machine.")
cluster_option = click.option(
    "--cluster", metavar="URL", help="Or the name of a cluster on this machine. In place of --node."
)
test_root_option = click.option(
    "--test-root", type=FILE, help="Trust this emulated platform's root."
)


def choose(
    node: str | None, cluster: str | None, root: Path | None, only: Collection[str] | None = None
) -> Target | Cluster:
    if cluster is None:
        return Target(DEFAULT_NAME if node is None else node, root, only)
    if node is not None:
        raise click.UsageError("give --node or --cluster, not both")
    return Cluster(cluster, root, only)


def choose_all(
    nodes: Sequence[str],
    cluster: str | None,
    root: Path | None,
    only: Collection[str] | None = None,
) -> list[Target | Cluster]:
    names: Sequence[str | None] = [*dict.fromkeys(nodes)] or [None]
    return [choose(node, cluster, root, only) for node in names]
