"""Figures and tables as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import quantiles


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def size(count: float) -> str:
    unit, name = (1 << 20, "MiB") if count >= 1 << 20 else (1 << 10, "KiB")
    return f"{number(count / unit)} {name}"


def spread(values: Sequence[float], scale: float = 1000) -> str:
    """The median and the quartiles, by default of seconds in milliseconds."""
    if len(values) == 1:
        return number(values[0] * scale)
    low, middle, high = (number(v * scale) for v in quantiles(values, method="inclusive"))
    return f"{middle} ({low} to {high})"


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
