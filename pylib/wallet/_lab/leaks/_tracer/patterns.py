"""The instructions of a `match` statement. What they take from a subject comes as a tuple."""

from types import FrameType

from . import attributes
from .frames import Frame
from .heap import MISSING
from .labels import Mark, merge
from .stack import Instruction


def length(self: Frame, _frame: FrameType, _instruction: Instruction, top: int) -> None:
    mark = self.heap.extent(self.values[top - 1], self.site(), self.marks[top - 1])
    self.expect((), lambda top: self.put(top, mark))


def keys(self: Frame, _frame: FrameType, _instruction: Instruction, top: int) -> None:
    """`case {"key": value}`."""
    subject, names, reference = self.values[top - 2], self.values[top - 1], self.marks[top - 2]
    held = subject if issubclass(type(subject), dict) else {}
    marks = [
        self.heap.load(subject, name, dict.get(held, name, MISSING), self.site(), reference)
        for name in names
    ]
    self.expect([(subject, reference)], lambda top: _captured(self, top, marks))


def instance(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    """`case Kind(first, name=value)`."""
    (subject, kind, named), reference = self.values[top - 3 : top], self.marks[top - 3]

    def after(top: int) -> None:
        marks = []
        if values := self.values[top - 1]:
            # A builtin has no such names: `str(text)` takes the subject itself.
            positional = getattr(kind, "__match_args__", ("",))[: instruction.argument]
            for name, value in zip((*positional, *named), values, strict=True):
                marks.append(
                    attributes.load(self.heap, subject, name, value, self.site(), reference)
                )
        _captured(self, top, marks)

    self.expect([(subject, reference)], after)


def _captured(self: Frame, top: int, marks: list[Mark]) -> None:
    """Python code, such as a property, may have supplied any of the values."""
    self.put(top, None)
    if values := self.values[top - 1]:
        self.fill(values, [merge(mark, self.returned) for mark in marks])
