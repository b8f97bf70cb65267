"""`wallet sebs`: runs SeBS's functions in trustlets, and checks them against native runs."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from wallet import Client, Receipt, _node
from wallet._cli import calls, json_values
from wallet._errors import FunctionError, WalletError
from wallet._lab.sebs import checks, inputs, servers, suite
from wallet._lab.sebs.handover import Handover
from wallet._lab.sebs.native import BUCKET, Case, Native, Outcome, stored_key
from wallet._lab.sebs.timing import Run, timed
from wallet._network import HOST_NAME, Network, free_ports
from wallet._node import trial
from wallet._provider import builder
from wallet._sealed_store.objects import Objects
from wallet._storage.provider import open_store
from wallet._system.progress import note, step

_RESULT_SHOWN = 2000
_MAX_REPEAT = 100_000


@dataclass(frozen=True)
class _Options:
    """How to run each function."""

    size: str
    start: str | None
    repeat: int
    data: Path | None
    in_guest: bool


def _names(_context: click.Context, _argument: click.Parameter, names: tuple[str, ...]) -> Any:
    for name in names:
        if suite.full_name(name) is None:
            raise click.BadParameter(f"SeBS has no {name}; try {', '.join(suite.NAMES)}")
    return list(dict.fromkeys(map(suite.full_name, names)))


@click.command()
@click.argument("names", nargs=-1, callback=_names, metavar="[NAME]...")
@click.option(
    "--language",
    type=click.Choice([*suite.LANGUAGES]),
    help="By default Python for a NAME, and both without one.",
)
@click.option("--size", type=click.Choice(suite.SIZES), default="test", show_default=True)
@click.option(
    "--start",
    type=click.Choice(["cold", "lukewarm", "warm"]),
    help="Bring the node into this state before each run. That unloads all its idle functions.",
)
@click.option("--repeat", type=click.IntRange(1, _MAX_REPEAT), default=1, show_default=True)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with SeBS's data files. Those that it lacks are generated or fetched.",
)
@click.option("--in-guest", is_flag=True, help="Call and time from the guest library, not by HTTP.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a run.")
@click.option("--name", "node_name", default=_node.DEFAULT, help="Which node, if it is up.")
def sebs(
    names: list[str], language: str | None, as_json: bool, node_name: str, **options: Any
) -> None:
    """Run SeBS 1.2.0's functions NAME, unmodified; by default all."""
    benchmarks = _choose(names, language)
    ports = free_ports(1) if any(each.needs_server for each in benchmarks) else ()
    failed = []
    with _node.session(node_name, _node.Settings(network=Network(host_ports=ports))) as node:
        for benchmark in benchmarks:
            try:
                for report in _runs(node, benchmark, _Options(**options)):
                    click.echo(json_values.dump(report) if as_json else _describe(report))
            except (WalletError, OSError) as error:
                logs = f"\n{error.logs}".rstrip() if isinstance(error, FunctionError) else ""
                failed.append(f"{benchmark.name} ({benchmark.language})")
                note(f"{failed[-1]} failed: {error}{logs}")
    if failed:
        raise WalletError(f"{len(failed)} of {len(benchmarks)} failed: {', '.join(failed)}")


def _choose(names: list[str], language: str | None) -> list[suite.Benchmark]:
    if not names:
        languages = [language] if language else suite.LANGUAGES
        return [suite.benchmark(name, each) for each in languages for name in suite.LANGUAGES[each]]
    language = language or "python"
    if not set(names) <= set(offered := suite.LANGUAGES[language]):
        raise click.UsageError(f"SeBS's functions in {language} are {', '.join(offered)}")
    return [suite.benchmark(name, language) for name in names]


def _serve(stack: ExitStack, node: _node.RunningNode, name: str, case: Case) -> int:
    """Start the function's server on a port that the node lets it reach."""
    for port in Network.parse(node.network).host_ports:
        with suppress(WalletError):
            stack.enter_context(servers.serving(name, port, case.download))
            return port
    raise WalletError(
        f"it needs a server here, and node {node.name} lets functions reach no port that is free: "
        "stop the node with `wallet down`, or boot it with `wallet up --host-port PORT`"
    )


def _runs(
    node: _node.RunningNode, benchmark: suite.Benchmark, options: _Options
) -> Iterator[dict[str, Any]]:
    name, built = benchmark.name, builder.build(benchmark.folder)
    with ExitStack() as stack:
        programs = Native(benchmark, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        with step(f"running {name} natively, to check against"):
            case = inputs.prepare(benchmark, options.size, options.data, programs)
            port = _serve(stack, node, name, case) if benchmark.needs_server else 0
            native = programs.run(case, port)

        remote = stack.enter_context(Handover(node) if options.in_guest else node.remote())
        deployed = stack.enter_context(trial.deployed(built, node, remote))
        stack.enter_context(step(f"running {name} in a trustlet"))
        case.upload(store := open_store(deployed.keys, node.storage))
        events = [case.event_for(HOST_NAME, port, number) for number in range(options.repeat + 1)]
        runs: Iterable[Run]
        if isinstance(remote, Handover):
            runs = remote.timed(deployed.app, name, events, options.start)
        else:
            client = stack.enter_context(Client(remote, deployed.app, node.test_root))
            runs = timed(client, remote, name, events, options.start)
        for run in runs:
            key = stored_key(run.value)
            stored = Objects(store).download_stream(BUCKET, key) if key else None
            yield {
                "name": name,
                "language": benchmark.language,
                "size": options.size,
                "input": case.origin,
                "client": "guest" if options.in_guest else "host",
                "start": run.start,
                "seconds": round(run.seconds, 6),
                **run.counts,
                "result": run.value,
                "check": checks.check(name, Outcome(run.value, stored), native, programs),
                "receipt": "verified",
                **calls.proof(Receipt(run.receipt), deployed.app, node.test_root),
            }


def _describe(report: dict[str, Any]) -> str:
    result = json_values.dump(report["result"])
    if len(result) > _RESULT_SHOWN:
        result = f"{result[:_RESULT_SHOWN]}... (--json prints all {len(result):,} characters)"
    title = "{name} ({language}): {size} input, {start} start, {seconds:.3f} s".format(**report)
    lines = [f"input     {report['input']}", f"result    {result}", f"check     {report['check']}"]
    return "\n  ".join([title, *lines, *calls.describe(report)])
