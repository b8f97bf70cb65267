"""`wallet simulate`: how a cluster of each kind would serve a trace."""

import importlib.util
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from wallet._errors import WalletError
from wallet._lab.sim import files, study, systems
from wallet._system.progress import note

_F = TypeVar("_F", bound=Callable[..., None])
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_MAX_NODES = 2000
_MAX_SWEEP = 32
_PLOTS = (".png", ".svg", ".pdf")
_ROW = "{:<10}{:>6}{:>8}{:>9}{:>8}{:>8}{:>12}{:>12}{:>14}{:>14}"


def _nodes(_context: click.Context, _option: click.Parameter, text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    # With a leading zero, it is the end of a number such as 1,000.
    if not all(re.fullmatch(r"[1-9][0-9]{0,3}", part) for part in parts):
        raise click.BadParameter(f"{text!r:.80} is not a list of numbers such as 100,50,150")
    counts = list(dict.fromkeys(map(int, parts)))
    if max(counts) > _MAX_NODES or len(counts) > _MAX_SWEEP:
        raise click.BadParameter(f"the limit is {_MAX_SWEEP} numbers, each up to {_MAX_NODES}")
    return counts


def _keep_alive(_context: click.Context, _option: click.Parameter, seconds: float) -> float:
    if math.isnan(seconds):
        raise click.BadParameter("it must be a number")
    return seconds


def _plot(_context: click.Context, _option: click.Parameter, file: Path | None) -> Path | None:
    # Found out now, and not after a long sweep.
    if file and (file.suffix.lower() not in _PLOTS or not file.parent.is_dir()):
        raise click.BadParameter(f"name a {' or '.join(_PLOTS)} file in a folder that exists")
    if file and not importlib.util.find_spec("matplotlib"):
        raise WalletError("--plot needs matplotlib, which Wallet's extra `plot` installs")
    return file


def _count(name: str, default: int | None, most: int, text: str) -> Callable[[_F], _F]:
    return click.option(name, type=click.IntRange(1, most), default=default, help=text)


@click.command(context_settings={"show_default": True})
@click.argument("trace", type=click.Path(exists=True, path_type=Path))
@click.option("--durations", type=_FILE, help="A 2019 trace's durations, if not found beside it.")
@_count("--minutes", None, 1_000_000, "Take only the trace's first minutes.")
@_count("--copies", 1, 10_000, "Copy each app this many times.")
@_count("--load", 1, 10_000, "Invoke each function this many times as often.")
@_count("--zygotes", None, 1_000_000, "Apps share this many zygotes, and not one each.")
@click.option("--seed", type=click.IntRange(0, 2**63), default=0, help="For all that is drawn.")
@click.option(
    "--nodes", default="100", callback=_nodes, metavar="N,...", help="Several make a sweep."
)
@_count("--slots", 32, 1024, "Invocations that a node runs at once.")
@_count("--cache", 32, 1024, "Functions that a node keeps warm.")
@click.option(
    "--keep-alive",
    type=click.FloatRange(0, 1e9),
    default=600,
    callback=_keep_alive,
    metavar="SECONDS",
    help="How long an idle function stays warm.",
)
@click.option(
    "--system",
    "names",
    multiple=True,
    type=click.Choice(list(systems.PAPER), case_sensitive=False),
    help="Simulate only these.",
)
@click.option("--starts", type=_FILE, help="Start times from `wallet bench --json`.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_plot,
    help="Draw the results in this file.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def simulate(
    trace: Path,
    durations: Path | None,
    names: tuple[str, ...],
    starts: Path | None,
    plot: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Replay TRACE on clusters of Wallet nodes, confidential VMs, VMs and containers.

    TRACE is an Azure Functions trace of 2019 or 2021: a CSV file, or its folder.
    """
    known = systems.measured(starts) if starts else systems.PAPER
    chosen = {name: known[name] for name in names or known}
    if {"emulator", "paper"} <= {system.source for system in chosen.values()}:
        note("start times from the emulator cannot be compared with the paper's, from hardware")
    result = study.conduct(files.locate(trace, durations), chosen, study.Settings(**settings))
    if left_out := result.trace["left_out"]:
        note(f"left out {left_out:,} invocations of functions that have no durations")
    click.echo(json.dumps(result.document(), indent=2) if as_json else _text(result))
    if plot:
        from wallet._lab.sim.plot import save

        try:
            save(result, plot)
        except OSError as error:
            raise WalletError(f"cannot write {plot}: {error.strerror}") from error


def _text(result: study.Study) -> str:
    trace = result.trace
    sources = (f"{system.title}: {system.source}" for system in result.systems.values())
    lines = [
        f"{trace['invocations']:,} invocations of {trace['functions']:,} functions in "
        f"{trace['seconds']:,.0f} s, which run for {trace['work_seconds']:,.0f} s in all",
        f"Simulated with the start times of {', '.join(sources)}",
        "",
        _ROW.format(
            *("system", "nodes", "cold", "lukewarm", "warm", "queued"),
            *("delay p50", "delay p99", "slowdown p50", "slowdown p99"),
        ),
    ]
    for run in result.runs:
        counts = (*run.starts.values(), run.queued)
        row = _ROW.format(
            *(result.systems[run.system].title, run.nodes),
            *(f"{count / trace['invocations']:.1%}" for count in counts),
            *(_seconds(run.delay.percentile(percent)) for percent in (50, 99)),
            *(f"{run.slowdown.percentile(percent):,.2f}" for percent in (50, 99)),
        )
        lines.append(row)
    return "\n".join(lines)


def _seconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.2f} s"
