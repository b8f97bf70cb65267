"""`wallet up`, `down`, `logs` and `exec`: the nodes on this machine."""

import os
import re
import signal
import sys
from collections.abc import Callable
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any, BinaryIO

import click

from wallet import _node
from wallet._cli.sizes import size
from wallet._cli.status import gdb_command
from wallet._network import HOST_NAME, Network
from wallet._node import logs as node_logs
from wallet._node import state
from wallet._node.foreground import serve
from wallet._node.settings import EMULATOR_OPTIONS, MAX_CPUS
from wallet._system.progress import idle, note, waiting

_name = click.option("--name", default=_node.DEFAULT, show_default=True, help="Which node.")
_grace = click.option(
    "--grace",
    type=click.IntRange(0),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How long requests under way may take to finish before the node stops.",
)


def _address(_context: click.Context, _option: click.Parameter, text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(localhost|[0-9]+(?:\.[0-9]+){3})?(?:(?:^|:)([0-9]{1,5}))?", text)
    if not match or int(match[2] or 0) > 65535:
        raise click.BadParameter(f"{text!r} is not an IPv4 address such as 127.0.0.1:8000")
    return "127.0.0.1" if match[1] in (None, "localhost") else match[1], int(match[2] or 0)


def _commands(
    _context: click.Context, _option: click.Parameter, names: tuple[str, ...]
) -> tuple[str, ...]:
    return tuple(f"option {name}" for name in names)


_MACHINE_OPTIONS = (
    click.option("--cpus", type=click.IntRange(1, MAX_CPUS), default=2, show_default=True),
    click.option("--memory", callback=size, default="4G", show_default=True, help="2G to 256G."),
    click.option(
        "--platform",
        type=click.Choice(["emulator", "snp"]),
        default="emulator",
        show_default=True,
        help="snp launches the same firmware on SEV-SNP hardware, which is untested.",
    ),
    click.option("--qemu", default=_node.Settings.qemu, metavar="PROGRAM", help="The QEMU to run."),
    click.option(
        "--direct-vmsa", is_flag=True, help="For a host whose KVM has KVM_CAP_SNP_DIRECT_VMSA."
    ),
    click.option(
        "--emulator-option",
        "emulator_commands",
        type=click.Choice(EMULATOR_OPTIONS),
        multiple=True,
        callback=_commands,
        metavar="NAME",
        help="Have the emulator act as another host, or break a rule. May be repeated.",
    ),
)


def machine_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that describe a node's machine, named as the fields of `Settings`."""
    for option in reversed(_MACHINE_OPTIONS):
        command = option(command)
    return command


@click.command()
@_name
@machine_options
@click.option(
    "--listen",
    callback=_address,
    default="127.0.0.1",
    metavar="ADDR",
    help="The address, port or both to serve on. By default any free port of 127.0.0.1.",
)
@click.option(
    "--public",
    is_flag=True,
    help="Serve --listen to other machines: without the operator's routes, and deploying needs a "
    "tenant's token.",
)
@click.option(
    "--foreground",
    is_flag=True,
    help="Stay until SIGTERM or Ctrl-C, then drain and stop. The port defaults to $PORT.",
)
@_grace
@click.option("--registry", metavar="FOLDER|URL", help="Pull zygotes from here on a cold start.")
@click.option(
    "--firmware",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="An IGVM file to launch instead of the current build.",
)
@click.option("--gdb", type=click.IntRange(1, 65535), metavar="PORT", help="Serve gdb here.")
@click.option("--paused", is_flag=True, help="Wait for gdb before the first instruction.")
@click.option("--network", "internet", is_flag=True, help="Let functions reach public addresses.")
@click.option(
    "--subnet",
    "subnets",
    type=IPv4Network,
    multiple=True,
    metavar="CIDR",
    help="Let functions reach these addresses, even if they are private.",
)
@click.option(
    "--host-port",
    "host_ports",
    type=click.IntRange(1, 65535),
    multiple=True,
    metavar="PORT",
    help=f"Let functions reach this port of 127.0.0.1, as {HOST_NAME}.",
)
@click.option(
    "--storage",
    metavar="FOLDER|URL",
    help="For apps' encrypted data: a folder, by default in WALLET_HOME, or an S3 bucket's URL.",
)
def up(name: str, listen: tuple[str, int], foreground: bool, grace: int, **options: Any) -> None:
    """Boot a node, by default on emulated SEV-SNP, leave it running, and print its URL."""
    host, port = listen
    if foreground and not port and (text := os.environ.get("PORT")):
        if not re.fullmatch("[0-9]{1,5}", text) or int(text) > 65535:
            raise click.UsageError(f"$PORT is {text!r}, which is not a port")
        port = int(text)
    try:
        network = Network(*map(options.pop, ("internet", "subnets", "host_ports")))
        settings = _node.Settings(host=host, port=port, network=network, tenants=True, **options)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    if not foreground:
        _announce(_node.up(name, settings), settings.paused)
        return
    # A container's first process ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _node.booted(settings, name) as node:
        _announce(node, settings.paused)
        serve(node, grace)


def _announce(node: _node.RunningNode, paused: bool) -> None:
    note(f"node {node.name} is {'paused' if paused else 'up'} ({node.about})")
    if node.gdb:
        note(f"any user of this machine can control it through gdb: {gdb_command(node.gdb)}")
    click.echo(node.public_url or node.url)


@click.command()
@_name
@_grace
def down(name: str, grace: int) -> None:
    """Let a node's requests finish, and stop it. Its logs stay."""
    if node := _node.find(name):
        if grace and node_logs.agent_is_serving(node):
            with waiting("letting the node's requests finish"):
                node.drain(grace)
        node.stop()
        note(f"node {name} is down")
    else:
        note(f"no node named {name} is up")


@click.command()
@click.option("--name", help="Which node. By default the default one if it is up, else the latest.")
@click.argument("source", type=click.Choice(node_logs.SOURCES), required=False)
def logs(name: str | None, source: str | None) -> None:
    """Print one or all of a node's logs, also after it has stopped."""
    if name is None:
        name = _node.DEFAULT if _node.find() else [_node.DEFAULT, *state.names()][-1]
    node = _node.RunningNode.load(name)
    for each in [source] if source else node_logs.SOURCES:
        text = node_logs.read(node, each).rstrip("\n")
        if text:
            click.echo(text if source else f"==> {each} <==\n{text}")


@click.command("exec", context_settings={"allow_interspersed_args": False})
@_name
@click.option(
    "--copy",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Run in a copy of this folder, which is deleted afterwards.",
)
@click.argument("command", nargs=-1, required=True)
def execute(name: str, copy: Path | None, command: tuple[str, ...]) -> None:
    """Run a command as root in a node's untrusted guest, and exit with its status.

    It has no standard input. WALLET_TEST_ROOT names the emulator's test root.
    """
    node = _node.require(name)
    # Its standard error is the command's own.
    with node.remote() as remote, idle():
        status = remote.execute(
            command,
            copy=copy,
            test_root=node.test_root,
            stdout=_unbuffered(sys.stdout.buffer),
            stderr=_unbuffered(sys.stderr.buffer),
        )
    sys.exit(status)


def _unbuffered(stream: BinaryIO) -> Callable[[bytes], None]:
    def write(data: bytes) -> None:
        stream.write(data)
        stream.flush()

    return write
