"""A label says which inputs and which leftover state a value comes from, and by what path."""

from collections.abc import Iterable
from typing import NamedTuple

# Keeps the path of a value that goes round a loop short.
_MAX_STEPS = 24


class Site(NamedTuple):
    """A line of code. `own` code is the function's; for other code, `caller` is the nearest."""

    file: str
    line: int
    module: str
    own: bool
    caller: "Site | None" = None


class Step(NamedTuple):
    request: int
    site: Site
    text: str


class Label:
    """Each of `bits` stands for a field of an input, or for a read of leftover state."""

    __slots__ = ("bits", "length", "parents", "steps")

    def __init__(self, bits: int, parents: tuple["Label", ...], *steps: Step) -> None:
        self.bits, self.parents, self.steps = bits, parents, steps
        self.length: int = len(steps) + max([parent.length for parent in parents], default=0)

    def path(self, source: int, through: int) -> list[Step]:
        """The steps from the bit `source` to here, by way of the bit `through`."""
        steps: list[Step] = []
        label: Label | None = self
        while label:
            steps[:0] = label.steps
            parents = [parent for parent in label.parents if parent.bits & source]
            label = max(parents, key=lambda parent: parent.bits & through, default=None)
        return steps


# Most values have no label.
Mark = Label | None


def merge(first: Mark, second: Mark) -> Mark:
    if first is None or second is None:
        return first or second
    bits = first.bits | second.bits
    if bits == first.bits:
        return first
    return second if bits == second.bits else Label(bits, (first, second))


def merge_all(marks: Iterable[Mark]) -> Mark:
    merged = None
    for mark in filter(None, marks):
        merged = merge(merged, mark)
    return merged


def extend(label: Label, step: Step) -> Label:
    """`label` one step further, unless that says nothing new."""
    if label.length >= _MAX_STEPS or (label.steps and label.steps[-1][:2] == step[:2]):
        return label
    return Label(label.bits, (label,), step)
