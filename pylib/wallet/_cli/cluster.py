"""`wallet cluster`: nodes as Ray Serve replicas."""

import json
from dataclasses import replace
from functools import partial
from os.path import expanduser
from pathlib import Path
from typing import Any

import click

from wallet import _node
from wallet._cli import node
from wallet._client.evidence import EMULATED
from wallet._cluster import service, state
from wallet._cluster.plan import ClusterPlan
from wallet._fleet.targets import Cluster
from wallet._formats.api import MAX_NODES
from wallet._network import Network
from wallet._node import registry
from wallet._node.state import HARDWARE
from wallet._system.progress import note

_NETWORK = ("internet", "subnets", "host_ports")
_AS_FOR_A_NODE = {"cpus", "memory", "listen", "public", "grace", "registry", "platform", "qemu"}
_AS_FOR_A_NODE |= {"storage", *_NETWORK}
_COUNT = click.IntRange(1, MAX_NODES)

_name = click.option("--name", default=_node.DEFAULT, show_default=True, help="Which cluster.")
_seconds = partial(click.option, show_default=True, metavar="SECONDS")


class _UpByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["up", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_UpByDefault)
def cluster() -> None:
    """Run several nodes behind one address, on Ray Serve. With no command, this is `up`."""


@cluster.command(params=[option for option in node.up.params if option.name in _AS_FOR_A_NODE])
@_name
@click.option("--nodes", type=_COUNT, default=2, show_default=True)
@click.option("--max-nodes", type=_COUNT, help="Let Ray add nodes under load, up to this many.")
@_seconds(
    "--linger",
    type=click.IntRange(0, 86_400),
    default=ClusterPlan.linger,
    help="How long an added node stays once it is not needed.",
)
@click.option("--address", metavar="HOST:PORT", help="Use this Ray, and start none.")
@_seconds(
    "--patience",
    type=click.IntRange(1, 3600),
    default=ClusterPlan.patience,
    help="How long a node may take to answer a health check.",
)
@click.option("--foreground", is_flag=True, help="Stay until SIGTERM or Ctrl-C, then stop.")
def up(name: str, listen: tuple[str, int], foreground: bool, **options: Any) -> None:
    """Start a cluster, leave it running, and print its URL. --listen is that address."""
    chosen = {key: options.pop(key) for key in ("nodes", "address", "grace", "patience", "linger")}
    max_nodes = options.pop("max_nodes") or chosen["nodes"]
    try:
        network = Network(*map(options.pop, _NETWORK))
        host, port = listen
        settings = _node.Settings(host=host, port=port, network=network, tenants=True, **options)
        plan = ClusterPlan(name, _anchored(settings), max_nodes=max_nodes, **chosen)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    about = EMULATED if settings.platform == "emulator" else HARDWARE
    with service.prepare(plan) as alive:
        if plan.address is None:
            note("each of Ray's replicas listens on all interfaces, for calls with Ray's token")
        if foreground:
            note(f"starting cluster {name} ({about})")
            service.run(plan)
            return
        running = service.start(plan, alive)
    note(f"cluster {name} is up ({about})")
    click.echo(running.url)


def _anchored(settings: _node.Settings) -> _node.Settings:
    """`settings` with absolute paths, as a replica has another home and working folder."""
    if settings.registry:
        settings = replace(settings, registry=registry.prepare(settings.registry))
    if settings.storage and "://" not in settings.storage:
        settings = replace(settings, storage=str(Path(expanduser(settings.storage)).absolute()))
    return settings


@cluster.command()
@_name
def down(name: str) -> None:
    """Let a cluster's requests finish, and stop its nodes."""
    if running := state.find(name):
        running.stop()
        note(f"cluster {name} is down")
    else:
        note(f"no cluster named {name} is up")


@cluster.command()
@click.option("--name", default=_node.DEFAULT, show_default=True, help="Or a cluster's URL.")
@click.option("--json", "as_json", is_flag=True)
def status(name: str, as_json: bool) -> None:
    """List a cluster's nodes, each with its own address."""
    found = Cluster(name, None)
    gateway, nodes = found.gateway(), found.listed()
    if as_json:
        root = gateway.test_root and str(gateway.test_root)
        listed = [each.model_dump() for each in nodes]
        click.echo(json.dumps({"url": gateway.node, "test_root": root, "nodes": listed}))
        return
    click.echo(f"cluster {gateway.node}")
    if gateway.test_root:
        click.echo(f"root    {gateway.test_root} ({EMULATED})")
    for each in nodes:
        click.echo(f"node    {each.url} {each.name}")
