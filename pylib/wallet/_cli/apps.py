"""`wallet deploy` and `withdraw`: an app on a node or a cluster."""

import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from wallet import Provider
from wallet._build import config
from wallet._cli import places
from wallet._cli.build import note_omissions, publish, read_secrets, registry_option, source_option
from wallet._cli.managing import keys_option, path_argument
from wallet._cli.releases import note_serving, retire_earlier_option
from wallet._errors import WalletError
from wallet._fleet import deploying
from wallet._fleet.watch import Watch
from wallet._node.reach import note_unreachable
from wallet._provider import builder
from wallet._system.progress import note

_ONLY_ROTATION = (
    "a confirmation speaks only for the monitor that answered, which the host picks: "
    "only `wallet deploy --rotate-key` shuts a node out"
)


@click.command()
@path_argument
@click.option(
    "--node",
    "nodes",
    multiple=True,
    metavar="URL",
    help="Or the name of a node on this machine. Of several, all switch or none does.",
)
@places.cluster_option
@click.option("--watch", is_flag=True, help="Stay, and deploy to each node that lacks the app.")
@click.option("--rotate-key", is_flag=True, help="Replace the app key, to shut out older nodes.")
@retire_earlier_option
@click.option("--only", multiple=True, metavar="FUNCTION", help="Send the node only these.")
@keys_option
@places.test_root_option
@source_option
@registry_option
def deploy(
    path: Path,
    nodes: tuple[str, ...],
    cluster: str | None,
    watch: bool,
    rotate_key: bool,
    retire_earlier: bool,
    only: tuple[str, ...],
    keys: Path | None,
    test_root: Path | None,
    build_from_source: bool,
    registry: str | None,
) -> None:
    """Build the app at PATH, stage it on attested nodes, switch to it, and print the app file."""
    named = places.choose_all(nodes, cluster, test_root, only or None)
    built = read_secrets(builder.build(path, lock=True, build_from_source=build_from_source))
    for function in built.functions.values():
        note_omissions(function)
    if registry:
        publish(built, registry)
    provider = Provider(path, keys=keys)
    targets = [target for place in named for target in place.targets()]
    with provider.rollout(built, rotate_key=rotate_key, retire_earlier=retire_earlier) as rollout:
        before = rollout.serving
        try:
            app = deploying.provision(rollout, targets)
        except KeyboardInterrupt:
            note("interrupted: the earlier releases serve as before, unless a line above says not")
            raise
        serving, state = rollout.serving, rollout.state
    if local := targets[0].local():  # a cluster's nodes are alike
        for function in built.functions.values():
            if not only or function.name in only:
                note_unreachable(local, function)
    note(f"its private keys are in {provider.keys}: keep a copy, as they are the app's identity")
    if not before and not app.public:
        note("the app is private: `wallet caller add` makes a credential for each other caller")
    if before:
        note_serving(serving)
    if left := {each.name for each in provider.addresses()} - set(map(deploying.name, named)):
        note(f"not deployed this time to {', '.join(sorted(left))}")
    if rollout.rotated:
        note("give users the new app file, and deploy again to every other node that is to stay")
        note("earlier backups of the key file are stale now: make a new one")
    elif not set(before) <= set(serving):
        note(_ONLY_ROTATION)
    click.echo(provider.app_file)
    if watch:
        settings = path if path.name == config.FILE else path / config.FILE
        Watch(provider, built, app, settings).run(named, targets, state)


@click.command()
@path_argument
@places.node_option
@places.cluster_option
@click.option("--forget", is_flag=True, help="It is gone for good: only stop counting on it.")
@keys_option
@places.test_root_option
def withdraw(
    path: Path,
    node: str | None,
    cluster: str | None,
    forget: bool,
    keys: Path | None,
    test_root: Path | None,
) -> None:
    """Ask the node's monitor to wipe the key and the policy of the app at PATH."""
    place, provider = places.choose(node, cluster, test_root), Provider(path, keys=keys)
    if forget:
        provider.forget(deploying.name(place))
        note(f"forgot {deploying.name(place)}. If it does run, only `--rotate-key` shuts it out")
        return
    targets = place.targets()
    # Later commands will not ask these nodes.
    with suppress(WalletError), deploying.managed(provider, targets) as app:
        app.journal()
    confirmed = deploying.on_each(targets, partial(deploying.withdraw, provider))
    note(_ONLY_ROTATION)
    if len(confirmed) < len(targets):
        sys.exit(1)
    if cluster in [each.name for each in provider.addresses()]:
        provider.forget(cluster)
