"""Keeps a label beside each variable and operand of the frames that a request runs."""

import inspect
import os
from collections.abc import Callable, Sequence
from types import CellType, FrameType, FunctionType
from typing import Any

from . import stack
from .files import Files
from .heap import MISSING, Heap
from .labels import Mark, Site, Step, extend, merge, merge_all
from .ledger import Ledger
from .natives import Natives
from .operations import Model, Operation

# An import sets up state, whenever it happens. What Wallet provides is meant to keep some.
_UNTRACED = {"importlib", "_frozen_importlib", "_frozen_importlib_external", "zipimport", "_wallet"}
# These only hold state for whoever calls them, so what they do is put down to that caller.
_TRANSPARENT = {
    *("collections", "collections.abc", "os", "genericpath", "pathlib", "queue", "random"),
    *("pathlib._abc", "pathlib._local"),
    *("heapq", "weakref", "_weakrefset", "configparser", "json", "csv"),
}
RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_ENTRY = f"{__package__}.entry"
_VARIADIC = (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)

Handler = Callable[["Frame", FrameType, stack.Instruction, int], None]


def in_cell(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class Tracer:
    """The state that all frames share. Code in `folder` is the function's own."""

    def __init__(self, folder: str, files: Files, handlers: dict[str, Handler]) -> None:
        self.ledger = Ledger()
        self.heap = Heap(self.ledger)
        self.natives = Natives(files)
        self.handlers = handlers
        self.folder = folder + os.sep
        # The labels that cross untraced code, by the id of their value, which is kept alive too.
        self.handed: dict[int, tuple[Any, Mark]] = {}
        self.last_return = Site("", 0, "", False)
        self.thrown: Mark = None
        self._codes: dict[int, stack.Code] = {}

    def enter(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        """The global trace function."""
        # 3.13 stops reporting a function's instructions once any of its frames does not want them.
        frame.f_trace_opcodes = id(frame.f_code) in self._codes
        caller = frame.f_back
        parent = caller.f_trace if caller and type(caller.f_trace) is Frame else None
        module = str(frame.f_globals.get("__name__"))
        if parent is None:
            starts_thread = caller and caller.f_code.co_name == "_bootstrap_inner"
            if not starts_thread and module != _ENTRY:
                return None
        elif module.partition(".")[0] in _UNTRACED:
            return None
        if type(frame.f_trace) is Frame:
            frame.f_trace.resume(frame, parent)
            return frame.f_trace
        if id(frame.f_code) not in self._codes:
            self._codes[id(frame.f_code)] = stack.Code(frame.f_code)
        return Frame(self, self._codes[id(frame.f_code)], module, frame, parent)


class Frame:
    """One frame's trace function. It must not keep the frame alive, or files would stay open."""

    def __init__(
        self,
        tracer: Tracer,
        code: stack.Code,
        module: str,
        frame: FrameType,
        parent: "Frame | None",
    ) -> None:
        self.tracer, self.heap, self.code, self.module = tracer, tracer.heap, code, module
        self.own = frame.f_code.co_filename.startswith(tracer.folder)
        self._is_transparent = (
            module in _TRANSPARENT
            or frame.f_code.co_filename == "<string>"  # such as a dataclass's methods
            or frame.f_code.co_qualname == "cached_property.__get__"
        )
        # The label of the function, through which its closure's variables are reached.
        called, mark = parent.operands[0] if parent and parent.operands else (None, None)
        self.closure = mark if type(called) is FunctionType else None
        self.marks: list[Mark] = [None] * (code.size + 2)
        self.line = frame.f_lineno or 0
        self.request = tracer.ledger.request
        self.keywords: Sequence[str] = ()
        # Of the instruction under way: what to do after it, and what frames that it calls get.
        self.after: Callable[[int], None] | None = None
        self.operands: Sequence[tuple[Any, Mark]] = ()
        self.fallback: Mark = None
        # Whether it has called Python code, and the label of what that has returned.
        self.entered = False
        self.returned: Mark = None
        # In this order, or 3.13 would report no instruction.
        frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = self, False, True
        self.resume(frame, parent)
        self._bind(frame, parent)

    def resume(self, frame: FrameType, parent: "Frame | None") -> None:
        self.parent = parent
        self.caller = parent.site() if parent else None
        self.values, self.addresses = stack.view(frame, self.code.size)
        self.depth = self.code.instructions[frame.f_lasti].top
        self.left_over: Mark = None
        if parent:
            parent.entered = True
        ledger = self.tracer.ledger
        if self.request != ledger.request:  # a generator, where an earlier request has left it
            write = self.heap.new_write(self.site(), f"the generator {frame.f_code.co_name}", None)
            write.request, self.request = self.request, ledger.request
            read = self.caller or self.site()
            self.marks = [mark and ledger.read(write, mark, read, None) for mark in self.marks]
            self.left_over = ledger.read(write, None, read, None)
            assert write.crossing
            write.crossing.evolves = True

    def _bind(self, frame: FrameType, parent: "Frame | None") -> None:
        """Label the arguments. Going by identity serves every way of passing them."""
        code = frame.f_code
        given: dict[int, Mark] = {}
        if not parent or code.co_flags & RESUMABLE:
            for slot in range(code.co_argcount + code.co_kwonlyargcount):
                if handed := self.tracer.handed.get(self.addresses[slot]):
                    given[self.addresses[slot]] = handed[1]
        for value, mark in parent.operands if parent else ():
            given[id(value)] = merge(given.get(id(value)), mark)
        fallback = parent.fallback if parent else None
        if not fallback and not any(given.values()):
            return
        named = code.co_argcount + code.co_kwonlyargcount
        for slot in range(named + sum(bool(code.co_flags & flag) for flag in _VARIADIC)):
            if not self.addresses[slot]:
                continue  # a generator that began at import may have deleted it
            is_cell = code.co_varnames[slot] in code.co_cellvars
            cell = self.values[slot] if is_cell and type(self.values[slot]) is CellType else None
            value = in_cell(cell) if cell else self.values[slot]
            mark = None
            if slot < named:
                mark = self.step(given.get(id(value), fallback), f"passed to {code.co_name}")
            elif type(value) in (dict, tuple):
                items = value.values() if type(value) is dict else value
                self.fill(value, [given.get(id(item), fallback) for item in items])
            if cell and mark:
                write = self.heap.new_write(self.site(), code.co_varnames[slot], mark)
                self.heap.store(cell, None, None, value, write)
            elif not cell:
                self.marks[slot] = mark

    def __call__(self, frame: FrameType, event: str, argument: Any) -> "Frame":
        if event == "opcode":
            instruction = self.code.instructions[frame.f_lasti]
            top = instruction.top
            if top > self.depth:
                self.marks[self.depth : top] = [None] * (top - self.depth)
            self.depth = top
            if self.after:
                after, self.after, self.operands, self.fallback = self.after, None, (), None
                after(top)
            if handler := self.tracer.handlers.get(instruction.name):
                self.line = instruction.line
                handler(self, frame, instruction, top)
        elif event == "exception":
            self._raised(argument[0])
        return self

    def _raised(self, kind: type) -> None:
        if issubclass(kind, StopIteration):  # how a loop or an `await` ends
            return
        if self.after and not self.entered:
            self.tracer.thrown = merge_all(mark for _, mark in self.operands)
        self.after, self.operands, self.fallback = None, (), None

    def site(self) -> Site:
        file, caller = self.code.code.co_filename, self.caller
        if self.own:
            return Site(file, self.line, self.module, True)
        if caller and self._is_transparent:
            return caller
        nearest = caller and (caller if caller.own else caller.caller)
        return Site(file, self.line, self.module, False, nearest)

    def step(self, mark: Mark, text: str) -> Mark:
        """`mark`, with this line on its path if that is the function's own."""
        return extend(mark, Step(self.request, self.site(), text)) if mark and self.own else mark

    def fill(self, container: Any, marks: Sequence[Mark], keys: Sequence[Mark] = ()) -> None:
        """Label the items of a new dict or sequence."""
        site, place = self.site(), f"an item of a {type(container).__name__}"
        for index, (item, mark) in enumerate(zip(container, marks, strict=False)):
            write = self.heap.new_write(site, place, mark, keys[index] if keys else None)
            write.literal = True
            if type(container) is dict and (mark or write.key):
                self.heap.store(container, item, None, container[item], write)
            elif mark:
                self.heap.add(container, item, write)

    def operation(self, *slots: int) -> Operation:
        values, marks = self.values, self.marks
        return Operation(
            self.heap, self.site(), [values[s] for s in slots], [marks[s] for s in slots]
        )

    def expect(self, operands: Sequence[tuple[Any, Mark]], after: Callable[[int], None]) -> None:
        """Have `after` called with the stack's height once the instruction is done."""
        self.operands, self.after, self.entered, self.returned = operands, after, False, None

    def follow(self, op: Operation, model: Model, *, pushes: bool, calls: bool = False) -> None:
        """Apply `model` to the instruction, unless that runs Python code in its place.

        With `calls`, such code is a callback of the native code, and both count.
        """
        operands = list(zip(op.values, op.marks, strict=True))
        try:
            next(model)
        except Exception:  # the operands are wrong, so the instruction is about to fail too
            self.expect(operands, lambda top: self.put(top, self.returned) if pushes else None)
            return

        def after(top: int) -> None:
            label = op.received = self.returned
            if calls or not self.entered:
                try:
                    model.send(self.values[top - 1] if pushes else None)
                except StopIteration as done:
                    label = merge(done.value, label)
            if pushes:
                self.marks[top - 1] = label

        self.expect(operands, after)
        self.fallback = merge_all(op.marks) if calls else None

    def put(self, top: int, mark: Mark) -> None:
        self.marks[top - 1] = mark
