"""`wallet sebs`: runs SeBS's functions in trustlets, and checks them against native runs."""

import sys
from pathlib import Path
from typing import Any

import click

from wallet import _node
from wallet._build import gramine_install
from wallet._cli import calls, json_values
from wallet._errors import WalletError
from wallet._lab.sebs import runs, suite
from wallet._network import Network, free_ports
from wallet._system.progress import note_failure
from wallet._system.terminal import continued

_RESULT_SHOWN = 2000
_MAX_REPEAT = 100_000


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
@calls.libos_option
@click.option("--json", "as_json", is_flag=True, help="One JSON object a run.")
@click.option("--name", "node_name", default=_node.DEFAULT, help="Which node, if it is up.")
def sebs(
    names: list[str], language: str | None, as_json: bool, node_name: str, **options: Any
) -> None:
    """Run SeBS 1.2.0's functions NAME, unmodified; by default all."""
    benchmarks = _choose(names, language)
    if options["libos"] == "gramine":
        gramine_install.find()
    ports = free_ports(1) if any(each.needs_server for each in benchmarks) else ()
    failed = []
    with _node.session(node_name, _node.Settings(network=Network(host_ports=ports))) as node:
        for benchmark in benchmarks:
            try:
                for report, receipt, app in runs.checked(node, benchmark, runs.Options(**options)):
                    report |= {"receipt": "verified", **calls.proof(receipt, app, node.test_root)}
                    click.echo(json_values.dump(report) if as_json else _describe(report))
            except (WalletError, OSError) as error:
                failed.append(f"{benchmark.name} ({benchmark.language})")
                note_failure(f"{failed[-1]} failed", error)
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


def _describe(report: dict[str, Any]) -> str:
    result = json_values.dump(report["result"])
    if len(result) > _RESULT_SHOWN:
        result = f"{result[:_RESULT_SHOWN]}... (--json prints all {len(result):,} characters)"
    report = report | {"on": ", on Gramine" if report["libos"] == "gramine" else ""}
    title = "{name} ({language}{on}): {size} input, {start} start, {seconds:.3f} s".format(**report)
    lines = [f"input     {report['input']}", f"result    {result}", f"check     {report['check']}"]
    lines = [continued(f"  {line}", wrap=sys.stdout) for line in lines]
    return "\n".join([title, *lines, *(f"  {line}" for line in calls.describe(report))])
