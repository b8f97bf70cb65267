"""`wallet sebs`: runs SeBS's functions in trustlets, and checks them against native runs."""

import sys
import time
from collections.abc import Iterator
from typing import Any

import click

from wallet import _node
from wallet._build import app as builder
from wallet._build import sebs as suite
from wallet._cli import calls, json_values, trial
from wallet._errors import WalletError
from wallet._progress import note, step
from wallet._protocol.client import Client

_RESULT_SHOWN = 2000


def _names(_context: click.Context, _argument: click.Parameter, names: tuple[str, ...]) -> Any:
    for name in names:
        if suite.full_name(name) is None:
            raise click.BadParameter(f"SeBS has no {name}; try {', '.join(suite.SUPPORTED)}")
    return list(dict.fromkeys(map(suite.full_name, names)))


@click.command()
@click.argument("names", nargs=-1, callback=_names, metavar="[NAME]...")
@click.option("--size", type=click.Choice(suite.SIZES), default="test", show_default=True)
@click.option(
    "--start",
    type=click.Choice(["cold", "lukewarm", "warm"]),
    help="Bring the node into this state before each run. That unloads all its idle functions.",
)
@click.option("--repeat", type=click.IntRange(min=1), default=1, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="One JSON object a run.")
@click.option("--name", "node_name", default=_node.DEFAULT, help="Which node, if it is up.")
def sebs(
    names: list[str], size: str, start: str | None, repeat: int, as_json: bool, node_name: str
) -> None:
    """Run SeBS 1.2.0's functions NAME, unmodified; by default all that are supported."""
    if not names:
        note(f"not supported yet, for lack of storage or network: {', '.join(suite.UNSUPPORTED)}")
    benchmarks = [suite.benchmark(name) for name in names or suite.SUPPORTED]
    builds = [builder.build(benchmark.folder) for benchmark in benchmarks]
    failed = False
    with _node.session(node_name) as node:
        for benchmark, built in zip(benchmarks, builds, strict=True):
            try:
                for report in _runs(node, benchmark, built, size, start, repeat):
                    click.echo(json_values.dump(report) if as_json else _describe(report))
            except WalletError as error:
                note(f"{benchmark.name} failed: {error}")
                failed = True
    if failed:
        sys.exit(1)


def _runs(
    node: _node.RunningNode,
    benchmark: suite.Benchmark,
    built: builder.Build,
    size: str,
    start: str | None,
    repeat: int,
) -> Iterator[dict[str, Any]]:
    name, event = benchmark.name, benchmark.event(size)
    with step(f"running {name} natively, to check against"):
        native = benchmark.native(event)
    with (
        node.remote() as remote,
        trial.deployed(built, remote, node.test_root) as app,
        Client(remote, app, node.test_root) as client,
        step(f"running {name} in a trustlet"),
    ):
        if start in ("lukewarm", "warm"):
            client.invoke(name, benchmark.event("test"))
        for _ in range(repeat):
            if start in ("cold", "lukewarm"):
                remote.evict("zygotes" if start == "cold" else "functions")
            client.connect()
            began = time.perf_counter()
            result = client.invoke(name, event)
            seconds = time.perf_counter() - began
            assert result.receipt is not None
            yield {
                "name": name,
                "size": size,
                "start": remote.last_start,
                "seconds": round(seconds, 6),
                "result": result.value,
                "check": benchmark.check(result.value, native),
                "receipt": "verified",
                **calls.proof(result.receipt, app, node.test_root),
            }


def _describe(report: dict[str, Any]) -> str:
    result = json_values.dump(report["result"])
    if len(result) > _RESULT_SHOWN:
        result = f"{result[:_RESULT_SHOWN]}... (--json prints all {len(result):,} characters)"
    title = "{name}: {size} input, {start} start, {seconds:.3f} s".format(**report)
    lines = [f"result    {result}", f"check     {report['check']}", *calls.describe(report)]
    return "\n  ".join([title, *lines])
