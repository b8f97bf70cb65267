"""What the models of native code have in common.

A model is a generator. It runs up to its `yield` before the operation, is sent the result if there
is one, and returns that result's label.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

from .heap import Heap
from .labels import Mark, Site, merge_all
from .ledger import Write

Model = Generator[None, Any, Mark]

# How many items of nested containers native code is taken to read: for a library, and otherwise.
_BUDGETS = (256, 20_000)


@dataclass(slots=True)
class Operation:
    """A call, or an instruction that acts like one. A method's object is the first of `values`."""

    heap: Heap
    site: Site
    values: list[Any]
    marks: list[Mark]
    # The names of the last of `values`.
    keywords: Sequence[str] = ()
    # The label of what is called.
    callee: Mark = None
    literal: bool = False
    # Once it is done, the label of what it got from Python code, such as a generator's items.
    received: Mark = None

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        positional = len(self.values) - len(self.keywords)
        if name in self.keywords:
            return self.values[positional + self.keywords.index(name)]
        return self.values[position] if position < positional else default

    def everything(self, start: int = 0, budget: int = 0) -> Mark:
        """The label of all that the values from `start` on hold."""
        budget = budget or _BUDGETS[self.site.own]
        pairs = zip(self.values[start:], self.marks[start:], strict=True)
        return merge_all(self.heap.contents(v, self.site, mark, budget) for v, mark in pairs)

    def write(self, place: str, label: Mark, key: Mark = None) -> Write:
        write = self.heap.new_write(self.site, place, label, key)
        write.literal = self.literal
        return write


def pure(op: Operation) -> Model:
    """The result depends on all that goes in, and nothing changes."""
    label = op.everything()
    yield
    return label
