"""The table that sets each figure beside its goal and the paper's."""

from operator import ge, le
from statistics import quantiles

from wallet._lab.bench.markdown import number, table
from wallet._lab.bench.results import Results

_SIGNS = {ge: "≥", le: "≤"}
# What each figure is, what Wallet aims for, and the paper's figure.
_FIGURES = {
    "cold": ("cvm start / cold start", ge, 6, "3.5"),
    "cold_sebs": ("cvm start and first request / cold start, over SeBS", ge, 4, "6.7"),
    "lukewarm": ("cvm start / lukewarm start", ge, 800, "800, unprotected"),
    "warm_empty": ("fork / warm empty request", ge, 3.5, ""),
    "warm_sebs": ("process / warm request, over SeBS", ge, 1, "1.18, unprotected"),
    "chain": ("one more stage with 1 MiB: TLS / data object", ge, 30, "17 to 30, between VMs"),
    "parallel": ("throughput on 2 vCPUs / on 1", ge, 1.8, ""),
    "secrets": ("HTTPS to a 50 ms backend: plain key / handle", ge, 0.912, "0.912, in LeakLess"),
    "crypto": ("the monitor's speed / OpenSSL's, the lower of two", ge, 0.7, "no acceleration"),
    "served": ("from the host: uvicorn and TLS / `Client.invoke`", ge, 1, ""),
    "receipt_adds": ("from the host: the part that a receipt adds to an empty call", le, 0.25, ""),
    "loaded": ("from the host: throughput with 200 callers / with 8", ge, 0.9, ""),
    "fair": ("from the host: a quick app alone / beside a busy one", ge, 0.4, ""),
    "hot_trustlet_kib": ("KiB of an empty function's hot trustlet", le, 200, "60"),
    "functions": ("distinct functions ready at once", ge, 1000, ""),
}


def summary(results: Results) -> str:
    """Empty if no experiment with a goal has run."""
    figures, rounds = results.ratios() | results.from_host() | results.density(), results.rounds()
    rows = [
        (
            f"`{key}`",
            meaning,
            f"**{number(figures[key])}**",
            _range(key, rounds.get(key, [])),
            f"{_SIGNS[meets]} {goal:,}",
            "yes" if meets(figures[key], goal) else "**no**",
            paper,
        )
        for key, (meaning, meets, goal, paper) in _FIGURES.items()
        if key in figures
    ]
    head = ("Key", "Meaning", "Measured", "Spread", "Goal", "Met", "Paper")
    return table(head, rows) if rows else ""


def _range(key: str, values: list[float]) -> str:
    """The quartiles of a ratio's rounds, or the least and the most of SeBS's functions."""
    if len(values) < 2:
        return ""
    ends = sorted(values) if key.endswith("_sebs") else quantiles(values, method="inclusive")
    return f"{number(ends[0])} to {number(ends[-1])}"
