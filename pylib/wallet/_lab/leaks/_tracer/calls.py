"""The instructions that call something."""

import functools
from types import FrameType, FunctionType, MethodType
from typing import Any

from .containers import element
from .frames import RESUMABLE, Frame
from .labels import Site, merge, merge_all
from .natives import OUTPUT_BUDGET
from .operations import Operation
from .stack import IS_3_11, Instruction

_CACHED = type(functools.cache(id))


def reply(result: Any) -> None:
    """Traced code calls this with a handler's result."""


def name_keywords(self: Frame, _frame: FrameType, instruction: Instruction, _top: int) -> None:
    self.keywords = instruction.value


def prepare(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    """PRECALL splits a bound method into its function and its object."""
    base = top - instruction.argument - 2
    if not self.addresses[base]:
        self.marks[base] = self.marks[base + 1]


def call(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    """Under the arguments are a method and its object, or a function and an empty slot."""
    if instruction.name == "CALL_KW":
        top, self.keywords = top - 1, self.values[top - 1]
    base = top - instruction.argument - 2
    slot, *operands = (each for each in range(base, top) if self.addresses[each])
    op = self.operation(*operands)
    op.keywords, op.callee, self.keywords = self.keywords, self.marks[slot], ()
    _dispatch(self, self.values[slot], op, len(operands) > instruction.argument)


def call_unpacked(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    """`function(*values, **named)`."""
    slot = top - 2 - (instruction.argument & 1)
    called = slot if IS_3_11 else slot - 1
    function, values, op = self.values[called], self.values[slot + 1], self.operation()
    op.callee = self.marks[called]
    if type(values) in (list, tuple):
        op.values += values
        op.marks += [element(op, values, i, self.marks[slot + 1]) for i in range(len(values))]
    else:
        op.callee = merge(op.callee, self.marks[slot + 1])
    if instruction.argument & 1 and type(named := self.values[top - 1]) is dict:
        op.keywords = list(named)
        op.values += named.values()
        op.marks += [
            op.heap.load(named, *item, op.site, self.marks[top - 1]) for item in named.items()
        ]
    _dispatch(self, function, op, False)


def _dispatch(self: Frame, function: Any, op: Operation, is_method: bool) -> None:
    if type(function) is MethodType and not is_method:
        op.values, op.marks = [function.__self__, *op.values], [op.callee, *op.marks]
        function, is_method = function.__func__, True
    if function is reply:
        op.site = self.tracer.last_return
        op.heap.ledger.output(op.everything(0, OUTPUT_BUDGET), op.site, "returned to the caller")
    elif function is super:
        # It stands for the object, which by default is the frame's first variable.
        mark = op.marks[-1] if op.marks else self.marks[0]
        self.expect((), lambda top: self.put(top, mark))
    elif type(function) is _CACHED:
        _cached(self, function, op)
    elif _is_python(function):
        _python(self, function, op)
    else:
        model = self.tracer.natives.function(function, op, is_method)
        # For these, Python code that runs is the operation itself: a property, or __len__.
        is_direct = any(function is each for each in (getattr, setattr, hasattr, len))
        self.follow(op, model, pushes=True, calls=not is_direct)
        if type(function) is functools.partial:
            self.returned = self.fallback = op.callee
        elif op.values and type(op.values[0]).__name__ == "Task":
            # Native code holds what an asyncio task has returned.
            result = getattr(op.values[0], "_result", None)
            self.returned = self.tracer.handed.get(id(result), (None, None))[1]


def _is_python(function: Any) -> bool:
    if issubclass(type(function), type):
        return FunctionType in (type(function.__init__), type(function.__new__))
    return FunctionType in (type(function), type(type(function).__call__))


def _python(self: Frame, function: Any, op: Operation) -> None:
    def after(top: int) -> None:
        if self.entered:
            self.put(top, self.returned)
        elif type(function) is FunctionType and function.__code__.co_flags & RESUMABLE:
            # Its arguments are labelled when it first runs.
            self.put(top, merge_all(op.marks))
            for value, mark in zip(op.values, op.marks, strict=True):
                if mark:
                    self.tracer.handed[id(value)] = value, mark
        else:
            self.put(top, op.everything())

    self.expect([(function, op.callee), *zip(op.values, op.marks, strict=True)], after)


def _cached(self: Frame, function: Any, op: Operation) -> None:
    """`lru_cache`: a call that runs no Python code is a hit."""

    def after(top: int) -> None:
        key, value, by = (*op.values, *op.keywords), self.values[top - 1], op.everything()
        code = getattr(function.__wrapped__, "__code__", None)
        if code is None or function.cache_parameters()["maxsize"] == 0:
            self.put(top, merge(self.returned, by))
        elif self.entered:
            own = code.co_filename.startswith(self.tracer.folder)
            site = Site(code.co_filename, code.co_firstlineno, function.__module__, own)
            write = op.heap.new_write(site, f"the cache of {code.co_name}", self.returned, by)
            op.heap.store(function, key, function, value, write)
            self.put(top, self.returned)
        else:
            self.put(top, op.heap.load(function, key, value, op.site, None, by))

    self.expect(list(zip(op.values, op.marks, strict=True)), after)
