"""`wallet deploy` and `withdraw`: an app on a node or a cluster."""

import sys
from functools import partial
from pathlib import Path

import click

from wallet import Provider
from wallet._build import config
from wallet._cli import places
from wallet._cli.build import note_omissions, publish, read_secrets, registry_option
from wallet._fleet import deploying
from wallet._fleet.watch import Watch
from wallet._node.reach import note_unreachable
from wallet._provider import builder
from wallet._system.progress import note

_ONLY_ROTATION = (
    "a confirmation speaks only for the monitor that answered, which the host picks: "
    "only `wallet deploy --rotate-key` shuts a node out"
)

_path = click.argument("path", type=click.Path(exists=True, path_type=Path), default=".")
_keys = click.option(
    "--keys",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The app's key file. By default one in WALLET_HOME that goes with PATH.",
)


@click.command()
@_path
@places.node_option
@places.cluster_option
@click.option("--watch", is_flag=True, help="Stay, and deploy to each node that lacks the app.")
@click.option("--rotate-key", is_flag=True, help="Replace the app key, to shut out older nodes.")
@click.option("--only", multiple=True, metavar="FUNCTION", help="Send the node only these.")
@_keys
@places.test_root_option
@registry_option
def deploy(
    path: Path,
    node: str | None,
    cluster: str | None,
    watch: bool,
    rotate_key: bool,
    only: tuple[str, ...],
    keys: Path | None,
    test_root: Path | None,
    registry: str | None,
) -> None:
    """Build the app at PATH, attest the node's monitor, provision it, and print the app file."""
    place = places.choose(node, cluster, test_root, only or None)
    built = read_secrets(builder.build(path, lock=True))
    for function in built.functions.values():
        note_omissions(function)
    if registry:
        publish(built, registry)
    provider, targets = Provider(path, keys=keys), place.targets()
    with provider.rollout(built, rotate_key=rotate_key) as rollout:
        previous = rollout.current()
        deployed = deploying.on_each(targets, partial(deploying.provision, rollout))
    app = list(deployed.values())[-1]
    if local := targets[0].local():  # a cluster's nodes are alike
        for function in built.functions.values():
            if not only or function.name in only:
                note_unreachable(local, function)
    note(f"its private keys are in {provider.keys}: keep a copy, as they are the app's identity")
    if rotate_key:
        note("give users the new app file, and deploy again to every other node that is to stay")
        note("earlier backups of the key file are stale now: make a new one")
    elif previous and not previous.has_policy_of(app):
        note(_ONLY_ROTATION)
    click.echo(provider.app_file)
    if watch:
        settings = path if path.name == config.FILE else path / config.FILE
        Watch(provider, built, app, settings).run(place, deployed)
    elif len(deployed) < len(targets):
        sys.exit(1)


@click.command()
@_path
@places.node_option
@places.cluster_option
@_keys
@places.test_root_option
def withdraw(
    path: Path, node: str | None, cluster: str | None, keys: Path | None, test_root: Path | None
) -> None:
    """Ask the node's monitor to wipe the key and the policy of the app at PATH."""
    targets = places.choose(node, cluster, test_root).targets()
    confirmed = deploying.on_each(targets, partial(deploying.withdraw, Provider(path, keys=keys)))
    note(_ONLY_ROTATION)
    if len(confirmed) < len(targets):
        sys.exit(1)
