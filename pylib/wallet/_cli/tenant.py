"""`wallet tenant`: who may deploy to this machine's nodes, and how much."""

from collections.abc import Callable
from typing import Any

import click

from wallet._cli.sizes import size
from wallet._formats.api import Tenant
from wallet._node import tenants
from wallet._system.progress import note

_DEFAULTS = Tenant._field_defaults


def _count(name: str, text: str) -> Callable[[Any], Any]:
    kind = click.IntRange(1, 1 << 20)
    return click.option(
        f"--{name}", type=kind, default=_DEFAULTS[name], show_default=True, help=text
    )


@click.group()
def tenant() -> None:
    """Give out deploy tokens and quotas. From the first one on, deploying needs a token."""


@tenant.command()
@click.argument("name")
@_count("apps", "Apps on a node, withdrawn ones included.")
@_count("functions", "Functions of all those apps.")
@click.option(
    "--size",
    callback=size,
    default=f"{_DEFAULTS['size'] >> 20}M",
    show_default=True,
    help="Of bundles and uploaded images.",
)
@_count("requests", "Requests that run or wait at once.")
def add(name: str, **quota: int) -> None:
    """Print a new token for the tenant NAME. Any earlier token and quota of NAME end."""
    tenants.add(name, quota, click.echo)
    note(f"{name} deploys with this token in WALLET_TOKEN. It is not shown again")
    tenants.tell_all()


@tenant.command()
@click.argument("name")
def remove(name: str) -> None:
    """End the token of NAME, and stop serving the apps that it deployed."""
    tenants.remove(name)
    tenants.tell_all()


@tenant.command("list")
def list_() -> None:
    """Print each tenant's quota."""
    for each in (tenants.load() or {}).values():
        click.echo(
            f"{each.name}: {each.apps} apps, {each.functions} functions, {each.size >> 20} MiB, "
            f"{each.requests} requests at once"
        )
