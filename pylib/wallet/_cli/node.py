"""`wallet up`, `down`, `status`, `logs` and `exec`: the nodes on this machine."""

import json
import re
import shlex
import sys
from collections.abc import Callable
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any, BinaryIO

import click

from wallet import _node
from wallet._build.firmware import locate
from wallet._errors import WalletError
from wallet._network import HOST_NAME, Network
from wallet._node import logs as node_logs
from wallet._node import state
from wallet._progress import note

_PAGES_PER_MIB = 256
_STATUS_SECONDS = 10
_name = click.option("--name", default=_node.DEFAULT, show_default=True, help="Which node.")


def _size(_context: click.Context, _option: click.Parameter, text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([MG])(?:i?B)?", text, re.IGNORECASE)
    if not match:
        raise click.BadParameter(f"{text!r} is not a size such as 4G or 2560M")
    return int(float(match[1]) * (1 << (30 if match[2] in "Gg" else 20)))


def _address(_context: click.Context, _option: click.Parameter, text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(localhost|[0-9]+(?:\.[0-9]+){3})?(?:(?:^|:)([0-9]{1,5}))?", text)
    if not match or int(match[2] or 0) > 65535:
        raise click.BadParameter(f"{text!r} is not an IPv4 address such as 127.0.0.1:8000")
    return "127.0.0.1" if match[1] in (None, "localhost") else match[1], int(match[2] or 0)


@click.command()
@_name
@click.option("--cpus", type=click.IntRange(1, 8), default=2, show_default=True)
@click.option("--memory", callback=_size, default="4G", show_default=True, help="2G to 16G.")
@click.option(
    "--listen",
    callback=_address,
    default="127.0.0.1",
    metavar="ADDR",
    help="The loopback address, port or both to serve on. By default any free port.",
)
@click.option(
    "--firmware",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="An IGVM file to launch instead of the current build.",
)
@click.option("--gdb", type=click.IntRange(1, 65535), metavar="PORT", help="Serve gdb here.")
@click.option("--paused", is_flag=True, help="Wait for gdb before the first instruction.")
@click.option("--network", "public", is_flag=True, help="Let functions reach public addresses.")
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
def up(name: str, listen: tuple[str, int], **options: Any) -> None:
    """Boot a node on emulated SEV-SNP, leave it running, and print its URL."""
    try:
        network = Network(*map(options.pop, ("public", "subnets", "host_ports")))
        settings = _node.Settings(host=listen[0], port=listen[1], network=network, **options)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    node = _node.up(name, settings)
    note(f"node {name} is {'paused' if settings.paused else 'up'} ({_node.EMULATED})")
    if node.gdb:
        note(f"any user of this machine can control it through gdb: {_gdb_command(node.gdb)}")
    click.echo(node.url)


def _gdb_command(port: int) -> str:
    firmware = locate()
    command = ["gdb", str(firmware.monitor)]
    for symbols in (firmware.gate, firmware.emulator):
        command += ["-ex", f"add-symbol-file {shlex.quote(str(symbols))}"]
    return shlex.join([*command, "-ex", f"target remote 127.0.0.1:{port}"])


@click.command()
@_name
def down(name: str) -> None:
    """Stop a node. Its logs stay."""
    if node := _node.find(name):
        node.stop()
        note(f"node {name} is down")
    else:
        note(f"no node named {name} is up")


@click.command()
@click.option("--name", help="Which node. By default all that are up.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a node.")
def status(name: str | None, as_json: bool) -> None:
    """Describe the nodes that are up. Fails if none is, or one does not answer."""
    nodes = [_node.require(name)] if name else _node.running()
    if not nodes:
        raise WalletError("no node is up: `wallet up` boots one")
    reports = [_report(node) for node in nodes]
    for report in reports:
        click.echo(json.dumps(report) if as_json else _describe(report))
    if any("error" in report for report in reports):
        sys.exit(1)


def _report(node: _node.RunningNode) -> dict[str, Any]:
    report: dict[str, Any] = {"name": node.name, "url": node.url, "pid": node.pid}
    report |= {"emulated": True, "test_root": str(node.test_root)}
    report |= {"cpus": node.cpus, "memory": node.memory, "gdb": node.gdb}
    report |= {"network": node.network, "storage": node.storage}
    try:
        report |= {"firmware": node.firmware or str(locate().igvm), "current": node.is_current()}
        with node.remote() as remote:
            report["monitor"] = remote.status(_STATUS_SECONDS)
    except WalletError as error:
        report["error"] = str(error)
    return report


def _describe(report: dict[str, Any]) -> str:
    rows = {
        "platform": _node.EMULATED,
        "machine": f"{report['cpus']} vCPUs, {report['memory'] >> 20} MiB, process {report['pid']}",
        "test root": report["test_root"],
        "network": report["network"] or "none for functions",
        "storage": report["storage"],
    }
    if "firmware" in report:
        stale = "" if report["current"] else " (rebuilt since this node booted)"
        rows["firmware"] = report["firmware"] + stale
    if report["gdb"]:
        rows["gdb"] = _gdb_command(report["gdb"])
    if counts := report.get("monitor"):
        pool, free = (counts[key] // _PAGES_PER_MIB for key in ("pool_pages", "free_pages"))
        rows["pool"] = f"{pool - free} of {pool} MiB in use"
        kinds = ("zygotes", "functions", "trustlets")
        rows["loaded"] = ", ".join(f"{counts[kind]} {kind}" for kind in kinds)
    else:
        rows["error"] = report["error"]
    lines = (f"  {label:<10} {value}" for label, value in rows.items())
    return "\n".join([f"node {report['name']} at {report['url']}", *lines])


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
    with node.remote() as remote:
        status = remote.execute(
            command,
            copy=copy,
            test_root=node.test_root.read_text(),
            stdout=_unbuffered(sys.stdout.buffer),
            stderr=_unbuffered(sys.stderr.buffer),
        )
    sys.exit(status)


def _unbuffered(stream: BinaryIO) -> Callable[[bytes], None]:
    def write(data: bytes) -> None:
        stream.write(data)
        stream.flush()

    return write
