"""`wallet status`: what each node on this machine is, holds and does."""

import json
import shlex
import sys
from collections.abc import Iterator
from typing import Any

import click

from wallet import _node
from wallet._build.firmware import locate
from wallet._errors import WalletError
from wallet._system.terminal import one_line

_PAGES_PER_MIB = 256
_STATUS_SECONDS = 10
_ROWS_SHOWN = 20
_RECORDED = (
    *("name", "url", "public_url", "pid", "emulated"),
    *("cpus", "memory", "gdb", "network", "storage", "registry"),
    *("qemu", "direct_vmsa", "emulator_commands"),
)


@click.command()
@click.option("--name", help="Which node. By default all that are up.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a node.")
def status(name: str | None, as_json: bool) -> None:
    """Describe the nodes that are up. Fails if none is, or one does not answer."""
    nodes = [_node.require(name)] if name else _node.running()
    if not nodes:
        raise WalletError("no node is up: `wallet up` boots one")
    reports = [_report(node) for node in nodes]
    for node, report in zip(nodes, reports, strict=True):
        click.echo(json.dumps(report) if as_json else _describe(node, report))
    if any("error" in report for report in reports):
        sys.exit(1)


def gdb_command(port: int) -> str:
    firmware = locate()
    command = ["gdb", str(firmware.monitor)]
    for symbols in (firmware.gate, firmware.emulator):
        command += ["-ex", f"add-symbol-file {shlex.quote(str(symbols))}"]
    return shlex.join([*command, "-ex", f"target remote 127.0.0.1:{port}"])


def _report(node: _node.RunningNode) -> dict[str, Any]:
    report: dict[str, Any] = {key: getattr(node, key) for key in _RECORDED}
    report["test_root"] = str(node.test_root) if node.test_root else None
    try:
        report |= {"firmware": node.firmware or str(locate().igvm), "current": node.is_current()}
        with node.remote() as remote:
            report["monitor"] = remote.status(_STATUS_SECONDS)
            report["agent"] = remote.contents(_STATUS_SECONDS)
    except WalletError as error:
        report["error"] = str(error)
    return report


def _describe(node: _node.RunningNode, report: dict[str, Any]) -> str:
    stale = "" if report.get("current", True) else " (rebuilt since this node booted)"
    rows = [
        ("platform", node.about),
        ("public", node.public_url),
        ("machine", f"{node.cpus} vCPUs, {node.memory >> 20} MiB, process {node.pid}"),
        ("launch", node.direct_vmsa and "with a direct VMSA"),
        ("emulator", ", ".join(node.emulator_commands)),
        ("test root", node.test_root),
        ("network", node.network or "none for functions"),
        ("storage", node.storage),
        ("registry", node.registry),
        ("firmware", report.get("firmware", "") + stale),
        ("gdb", node.gdb and gdb_command(node.gdb)),
        *([("error", report["error"])] if "error" in report else _activity(report)),
    ]
    lines = (f"  {label:<10} {one_line(str(value))}" for label, value in rows if value)
    return "\n".join([f"node {node.name} at {node.url}", *lines])


def _activity(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    counts, agent = report["monitor"], report["agent"]
    pool, free = (counts[key] // _PAGES_PER_MIB for key in ("pool_pages", "free_pages"))
    yield "pool", f"{pool - free} of {pool} MiB in use, {agent['evictions']} evictions"
    yield "loaded", _counted({kind: counts[kind] for kind in ("zygotes", "functions", "trustlets")})
    draining = ", draining" if agent["draining"] else ""
    yield "requests", f"{agent['running']} running, {agent['waiting']} waiting{draining}"
    yield "starts", _counted(agent["starts"])
    agent["functions"].sort(key=lambda function: -sum(function["starts"].values()))
    for kind, line in (("zygote", _zygote), ("function", _function), ("tenant", _tenant)):
        entries = agent[f"{kind}s"]
        yield from ((kind, line(entry)) for entry in entries[:_ROWS_SHOWN])
        if len(entries) > _ROWS_SHOWN:
            yield "", f"and {len(entries) - _ROWS_SHOWN} more, which --json lists"


def _zygote(zygote: dict[str, Any]) -> str:
    return f"{zygote['measurement'][:16]} {zygote['state']}, {zygote['bytes'] >> 20} MiB image"


def _function(function: dict[str, Any]) -> str:
    trustlets = function["running"] + function["idle_trustlets"]
    state = f"warm with {trustlets} trustlets" if function["warm"] else "not loaded"
    releases = " and ".join(map(str, function["releases"]))
    return (
        f"{function['app'][:16]}/{function['name']} on {function['zygote'][:16]}: {state}; "
        f"{_counted(function['starts'])}; in {f'release {releases}' if releases else 'no release'}"
    )


def _tenant(tenant: dict[str, Any]) -> str:
    use, quota = tenant["use"], tenant["quota"]
    counts = ", ".join(f"{use[kind]} of {quota[kind]} {kind}" for kind in ("apps", "functions"))
    return f"{tenant['name']}: {counts}, {use['size'] >> 20} of {quota['size'] >> 20} MiB"


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {what}" for what, count in counts.items())
