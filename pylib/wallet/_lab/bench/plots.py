"""The results as SVG plots, after the paper's figures."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wallet._lab.bench.markdown import size
from wallet._lab.bench.results import CHAIN_SIZE, Results, totals
from wallet._lab.bench.tables import PHASES, STARTS

# Text stays text, which keeps the files small, and equal results give equal files.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8, "legend.frameon": False}
_SIDES = {"wallet": "Wallet", "tls": "Processes over TLS"}


def draw(results: Results, experiment: str, file: Path) -> bool:
    """Write that experiment's plot, and say whether it has one."""
    if experiment not in _PLOTS:
        return False
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(8, 2.8), layout="constrained")
        _PLOTS[experiment](figure, results)
        figure.savefig(file, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return True


def _start(figure: Figure, results: Results) -> None:
    samples, axes = results.samples("start"), figure.subplots()
    kinds = [kind for kind in STARTS if kind in samples]
    names = [f"{STARTS[kind]}\n{median(totals(samples[kind])):.3g} s" for kind in kinds]
    columns = [
        {phase: median(each.get(phase, 0) for each in samples[kind]) for phase in PHASES}
        for kind in kinds
    ]
    ends = [0.0] * len(columns)
    for phase, title in PHASES.items():
        shares = [100 * column[phase] / sum(column.values()) for column in columns]
        axes.barh(names, shares, left=ends, label=title)
        ends = [end + share for end, share in zip(ends, shares, strict=True)]
    axes.invert_yaxis()
    axes.set(xlabel="% of the time to the first result, emulated", xlim=(0, 100))
    figure.legend(loc="outside right center")


def _bars(axes: Axes, names: Sequence[str], series: dict[str, list[float]], unit: str) -> None:
    width = 0.8 / len(series)
    for index, (label, values) in enumerate(series.items()):
        offset = width * (index + 0.5) - 0.4
        axes.bar([place + offset for place in range(len(names))], values, width, label=label)
    axes.set_xticks(range(len(names)), [name.partition(".")[0] for name in names])
    least = min(value for values in series.values() for value in values)
    axes.set(ylabel=unit, yscale="log", ylim=(10 ** math.floor(math.log10(least / 2)), None))
    axes.minorticks_off()
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(series), columnspacing=0.8)


def _sebs(figure: Figure, results: Results) -> None:
    samples = results.samples("sebs")
    figure.set_figheight(5)
    (first, warm), (spread, memory) = figure.subplots(2, 2)

    def column(value: Callable[[dict[str, Any]], float]) -> list[float]:
        return [value(each) for each in samples.values()]

    starts = {}
    if results.samples("start"):
        boot = results.cvm_boot()
        starts["cvm boot + new process"] = column(lambda each: boot + each["process_start"])
    starts["Cold"] = column(lambda each: median(totals(each["cold"])))
    starts["Lukewarm"] = column(lambda each: median(totals(each["lukewarm"])))
    _bars(first, [*samples], starts, "s to the first result, emulated")

    sides = {
        "process": column(lambda each: median(each["seconds"]["process"])),
        "Wallet": column(lambda each: median(each["seconds"]["wallet"])),
    }
    _bars(warm, [*samples], sides, "s for a warm request, emulated")

    for kind in ("cold", "lukewarm"):
        runs = [phases for each in samples.values() for phases in each[kind]]
        spread.ecdf([sum(run.values()) - run["request"] for run in runs], label=STARTS[kind])
    spread.set(xlabel="s until the request starts, emulated", xscale="log", ylabel="CDF")
    spread.minorticks_off()
    spread.legend()

    parts = {
        "Shared": column(lambda each: each["shared"] / (1 << 20)),
        "Private": column(lambda each: each["private"] / (1 << 20)),
    }
    _bars(memory, [*samples], parts, "MiB")


def _chain(figure: Figure, results: Results) -> None:
    samples = results.samples("chain")
    by_size, by_length = figure.subplots(1, 2)
    for side, label in _SIDES.items():
        sizes, lengths = samples[side], samples[side][CHAIN_SIZE]
        two = [1000 * median(each["2"]) for each in sizes.values()]
        by_size.plot([size(int(each)) for each in sizes], two, "o-", label=label)
        by_length.plot([*map(int, lengths)], [1000 * median(s) for s in lengths.values()], "o-")
    by_size.set(xlabel="Message", ylabel="ms for two stages, emulated", yscale="log")
    by_size.minorticks_off()
    by_size.legend()
    by_length.set(xlabel="Stages", ylabel="ms with 1 MiB, emulated")


def _density(figure: Figure, results: Results) -> None:
    samples, axes = results.samples("density"), figure.subplots()
    figure.set_figwidth(4)
    for key, label in {"wake": "Wake and serve", "warm": "Warm", "creation": "Create"}.items():
        axes.plot([*samples], [1000 * median(s[key]) for s in samples.values()], "o-", label=label)
    axes.set(xlabel="Trustlets", ylabel="ms, emulated", ylim=(0, None))
    axes.legend()


_PLOTS = {"start": _start, "sebs": _sebs, "chain": _chain, "density": _density}
