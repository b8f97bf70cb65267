"""Draws a study as the paper's Figure 10. Importing this needs the extra `plot`."""

from pathlib import Path

from matplotlib.figure import Figure

from wallet._lab.sim.study import Study

# The delay axes are linear below this many seconds, since a warm start may have no delay at all.
_LINEAR = 1e-3


def figure(study: Study) -> Figure:
    """The distributions at the main number of nodes, and the tail's delay at each number."""
    drawing = Figure(figsize=(13, 4), layout="constrained")
    delay, slowdown, sweep = (drawing.add_subplot(1, 3, place) for place in (1, 2, 3))
    nodes = study.settings.nodes[0]
    for name, system in study.systems.items():
        runs = {run.nodes: run for run in study.runs if run.system == name}
        label = f"{system.title} (start times: {system.source})"
        for axes, values in ((delay, runs[nodes].delay), (slowdown, runs[nodes].slowdown)):
            steps = len(values.quantiles) - 1
            shares = [step / steps for step in range(steps + 1)]
            axes.step(values.quantiles, shares, where="pre", label=label)
        counts = sorted(runs)
        sweep.plot(counts, [runs[count].delay.percentile(99) for count in counts], marker="o")

    delay.set_xscale("symlog", linthresh=_LINEAR)
    delay.set(title=f"(a) Delay on {nodes} nodes", xlabel="Seconds", ylabel="Share of invocations")
    delay.set_xlim(left=-_LINEAR / 5)
    slowdown.set(title=f"(b) Slowdown on {nodes} nodes", xscale="log")
    slowdown.set(xlabel="Slowdown", ylabel="Share of functions")
    sweep.set_yscale("symlog", linthresh=_LINEAR)
    sweep.set(title="(c) 99th percentile of the delay", xlabel="Nodes", ylabel="Seconds")
    sweep.set_xticks(study.settings.nodes)
    sweep.set_ylim(-_LINEAR / 5, 2 * max(_LINEAR, sweep.dataLim.ymax))
    for axes in drawing.axes:
        axes.grid(alpha=0.3)
    drawing.legend(
        handles=delay.lines, loc="outside upper center", ncols=len(study.systems), frameon=False
    )
    return drawing


def save(study: Study, file: Path) -> None:
    """Write the figure in the format that the name of `file` ends in."""
    figure(study).savefig(file, dpi=120)
