"""How each instruction of CPython 3.11 and 3.13 moves labels.

One that is not here leaves the labels on the stack alone, and pushes values with none.
"""

import inspect
from types import FrameType
from typing import Any

from . import attributes, calls, containers, patterns
from .frames import Frame, Handler, in_cell
from .heap import MISSING, SCALARS
from .labels import merge, merge_all
from .operations import pure
from .stack import IS_3_11, Instruction

# By the argument of BINARY_OP.
_IN_PLACE = {
    13: "__iadd__",
    14: "__iand__",
    18: "__imul__",
    20: "__ior__",
    23: "__isub__",
    24: "__itruediv__",
    25: "__ixor__",
}


def _push(self: Frame, top: int, mark: Any) -> None:
    self.marks[top], self.depth = mark, top + 1


def _load_fast(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    self.marks[top], self.depth = self.marks[instruction.argument], top + 1


def _store_fast(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    mark = self.marks[top - 1]
    self.marks[instruction.argument] = mark and self.step(mark, f"assigned to {instruction.value}")


def _take_fast(self: Frame, frame: FrameType, instruction: Instruction, top: int) -> None:
    """A comprehension puts aside a variable whose name it is about to use."""
    _load_fast(self, frame, instruction, top)
    self.marks[instruction.argument] = None


def _pair(first: Handler, second: Handler) -> Handler:
    """Two instructions on variables in one."""

    def handler(self: Frame, frame: FrameType, both: Instruction, top: int) -> None:
        slots = divmod(both.argument, 16)
        for each, slot, name in zip((first, second), slots, both.value, strict=True):
            each(self, frame, both._replace(argument=slot, value=name), top)
            self.depth = top = top + (1 if each is _load_fast else -1)

    return handler


def _copy(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    _push(self, top, self.marks[top - instruction.argument])


def _swap(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    marks, other = self.marks, top - instruction.argument
    marks[top - 1], marks[other] = marks[other], marks[top - 1]


def _load_global(self: Frame, frame: FrameType, instruction: Instruction, top: int) -> None:
    space, name = frame.f_globals, instruction.value
    shadow = self.heap.shadows.get(id(space))
    if shadow and name in shadow.keyed:
        self.marks[top] = None
        mark = self.heap.load(space, name, space.get(name, MISSING), self.site(), None)
        _push(self, top + (instruction.argument & 1 if IS_3_11 else 0), mark)


def _store_global(self: Frame, frame: FrameType, instruction: Instruction, top: int) -> None:
    space, name = frame.f_globals, instruction.value
    write = self.heap.new_write(self.site(), f"the global {name}", self.marks[top - 1])
    self.heap.store(space, name, space.get(name, MISSING), self.values[top - 1], write)


def _load_cell(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    cell = self.values[instruction.argument]
    reference = self.closure if instruction.value in self.code.code.co_freevars else None
    if reference or id(cell) in self.heap.shadows:
        _push(self, top, self.heap.load(cell, None, in_cell(cell), self.site(), reference))


def _store_cell(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    cell, mark = self.values[instruction.argument], self.marks[top - 1]
    # Without a label, only a `nonlocal` assignment is of interest.
    if mark or id(cell) in self.heap.shadows or instruction.value in self.code.code.co_freevars:
        write = self.heap.new_write(self.site(), f"the variable {instruction.value}", mark)
        self.heap.store(cell, None, in_cell(cell), self.values[top - 1], write)


def _load_attribute(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    slot, name = top - 1, instruction.value
    owner, reference = self.values[slot], self.marks[slot]

    def after(top: int) -> None:
        loaded = [self.values[each] for each in range(slot, top) if self.addresses[each]]
        if len(loaded) == 2:  # a method, and then its object
            mark = reference
        elif self.entered:
            mark = self.returned
        else:
            mark = attributes.load(self.heap, owner, name, loaded[0], self.site(), reference)
        self.marks[slot] = self.marks[top - 1] = mark

    self.expect([(owner, reference)], after)


def _load_super(self: Frame, _frame: FrameType, _instruction: Instruction, top: int) -> None:
    """`super().name`, with `super`, the class and the object as operands."""
    slot, reference = top - 3, self.marks[top - 1]

    def after(top: int) -> None:
        self.marks[slot] = self.marks[top - 1] = self.returned if self.entered else reference

    self.expect([(self.values[top - 1], reference)], after)


def _import_from(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    module, name = self.values[top - 1], instruction.value

    def after(top: int) -> None:
        value = self.values[top - 1]
        self.put(top, attributes.load(self.heap, module, name, value, self.site(), None))

    self.expect((), after)


def _store_attribute(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    slots = (top - 1, top - 2) if instruction.name == "STORE_ATTR" else (top - 1,)
    op = self.operation(*slots)
    op.values.insert(1, instruction.value)
    op.marks.insert(1, None)
    self.follow(op, attributes.put(op), pushes=False)


def _method(name: str, *depths: int, pushes: bool = False) -> Handler:
    """An instruction that calls the method `name`, with the operands at `depths`."""

    def handler(self: Frame, _frame: FrameType, _instruction: Instruction, top: int) -> None:
        op = self.operation(*(top - depth for depth in depths))
        self.follow(op, self.tracer.natives.method(name, op), pushes=pushes)

    return handler


def _slice(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    """`owner[start:stop]`, which is read or is assigned the operand under these three."""
    reads = instruction.name == "BINARY_SLICE"
    op = self.operation(top - 3) if reads else self.operation(top - 3, top - 4)
    op.values.insert(1, slice(self.values[top - 2], self.values[top - 1]))
    op.marks.insert(1, merge(self.marks[top - 2], self.marks[top - 1]))
    model = self.tracer.natives.method("__getitem__" if reads else "__setitem__", op)
    self.follow(op, model, pushes=reads)


def _grow(name: str, count: int) -> Handler:
    """An instruction that adds its `count` operands to a display or a comprehension."""

    def handler(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
        op = self.operation(top - count - instruction.argument, *range(top - count, top))
        op.literal = True
        self.follow(op, self.tracer.natives.method(name, op), pushes=False, calls=True)

    return handler


def _binary(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    values, marks = self.values, self.marks
    if type(values[top - 2]) in SCALARS and type(values[top - 1]) in SCALARS:
        marks[top - 2] = merge(marks[top - 2], marks[top - 1])
        return
    op = self.operation(top - 2, top - 1)
    name = _IN_PLACE.get(instruction.argument) if instruction.name == "BINARY_OP" else None
    self.follow(op, self.tracer.natives.method(name, op) if name else pure(op), pushes=True)


def _join(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    """An instruction that makes one value of several, without looking into them."""
    base = top - (2 if instruction.name == "IS_OP" else instruction.argument)
    _push(self, base, merge_all(self.marks[base:top]))


def _format(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    has_spec = instruction.argument & 4 if IS_3_11 else instruction.name == "FORMAT_WITH_SPEC"
    op = self.operation(*range(top - 1 - bool(has_spec), top))
    self.follow(op, pure(op), pushes=True, calls=True)


def _build(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    count, kind = instruction.argument, instruction.name
    base = top - {"BUILD_MAP": 2 * count, "BUILD_CONST_KEY_MAP": count + 1}.get(kind, count)
    marks = self.marks[base:top]
    _push(self, base, None)
    if any(marks):
        items, keys = (marks[1::2], marks[::2]) if kind == "BUILD_MAP" else (marks, [])
        self.expect((), lambda top: self.fill(self.values[top - 1], items, keys))


def _to_tuple(self: Frame, _frame: FrameType, _instruction: Instruction, top: int) -> None:
    op = self.operation(top - 1)
    marks = [containers.element(op, op.values[0], i, None) for i in range(len(op.values[0]))]
    self.expect((), lambda top: self.fill(self.values[top - 1], marks))


def _unpack(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    op, base = self.operation(top - 1), top - 1
    (source,), (reference,) = op.values, op.marks

    def after(top: int) -> None:
        count = top - base
        if type(source) in (list, tuple) and instruction.name == "UNPACK_SEQUENCE":
            marks = [containers.element(op, source, index, reference) for index in range(count)]
            self.marks[base:top] = reversed(marks)
        else:
            mark = merge(self.returned, self.heap.items(source, op.site, reference))
            self.marks[base:top] = [mark] * count

    self.expect([(source, reference)], after)


def _iterate(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    """FOR_ITER, and SEND, which has a value above its iterator."""
    slot = top - 1 - (instruction.name == "SEND")
    reference = self.marks[slot]

    def after(top: int) -> None:
        if top > slot:
            is_generator = inspect.isgenerator(self.values[slot]) and self.entered
            mark = self.returned if is_generator else merge(self.returned, reference)
            if instruction.name == "SEND" and not self.entered:
                mark = self.tracer.handed.get(self.addresses[top - 1], (None, mark))[1]
            self.marks[top - 1] = mark

    self.expect([(self.values[slot], reference)], after)
    self.fallback = reference


def _end_send(self: Frame, _frame: FrameType, _instruction: Instruction, top: int) -> None:
    self.marks[top - 2] = self.marks[top - 1]


def _enter(self: Frame, _frame: FrameType, _instruction: Instruction, top: int) -> None:
    """The start of a `with` block."""
    reference = self.marks[top - 1]
    self.expect(
        [(self.values[top - 1], reference)],
        lambda top: self.put(top, self.returned if self.entered else reference),
    )


def _test(self: Frame, _frame: FrameType, _instruction: Instruction, top: int) -> None:
    """A branch on a value's truth, which for a container is a read of its length."""
    mark = self.marks[top - 1]
    if self.addresses[top - 1] in self.heap.shadows and hasattr(
        type(self.values[top - 1]), "__len__"
    ):
        mark = self.heap.extent(self.values[top - 1], self.site(), mark)
    if mark and self.own:
        self.tracer.ledger.use(mark)


def _leave(self: Frame, frame: FrameType, instruction: Instruction, top: int) -> None:
    if instruction.name == "RETURN_CONST":
        value, mark = instruction.value, None
    else:
        value, mark, self.marks[top - 1] = self.values[top - 1], self.marks[top - 1], None
    mark = self.step(merge(mark, self.left_over), "returned")
    if self.own and instruction.name != "YIELD_VALUE":
        self.tracer.last_return = self.site()
    if self.parent:
        self.parent.returned = merge(self.parent.returned, mark)
    if mark and frame.f_code.co_flags & inspect.CO_COROUTINE and value is not None:
        self.tracer.handed[id(value)] = value, mark
    self.parent = None


def _raise(self: Frame, _frame: FrameType, instruction: Instruction, top: int) -> None:
    if instruction.argument:
        self.tracer.thrown = self.step(self.marks[top - instruction.argument], "raised")
        if self.own:
            self.tracer.last_return = self.site()


def _catch(self: Frame, _frame: FrameType, _instruction: Instruction, top: int) -> None:
    self.marks[top - 1] = None
    _push(self, top, self.tracer.thrown)


def _fresh(self: Frame, _frame: FrameType, _instruction: Instruction, _top: int) -> None:
    """An instruction that replaces operands by a value with no label."""
    self.expect((), lambda top: self.put(top, None))


_BRANCHES = [
    f"POP_JUMP{way}_IF_{it}" for way in ("", "_FORWARD", "_BACKWARD") for it in ("TRUE", "FALSE")
]
_TABLE: dict[str, Handler] = {
    "LOAD_FAST LOAD_FAST_CHECK": _load_fast,
    "LOAD_FAST_AND_CLEAR": _take_fast,
    "LOAD_FAST_LOAD_FAST": _pair(_load_fast, _load_fast),
    "STORE_FAST_LOAD_FAST": _pair(_store_fast, _load_fast),
    "STORE_FAST_STORE_FAST": _pair(_store_fast, _store_fast),
    "STORE_FAST": _store_fast,
    "COPY": _copy,
    "SWAP": _swap,
    "LOAD_GLOBAL": _load_global,
    "STORE_GLOBAL": _store_global,
    "LOAD_DEREF": _load_cell,
    "STORE_DEREF": _store_cell,
    "LOAD_ATTR LOAD_METHOD": _load_attribute,
    "LOAD_SUPER_ATTR": _load_super,
    "IMPORT_FROM": _import_from,
    "STORE_ATTR DELETE_ATTR": _store_attribute,
    "BINARY_SUBSCR": _method("__getitem__", 2, 1, pushes=True),
    "STORE_SUBSCR": _method("__setitem__", 2, 1, 3),
    "DELETE_SUBSCR": _method("__delitem__", 2, 1),
    "BINARY_SLICE STORE_SLICE": _slice,
    "CONTAINS_OP": _method("__contains__", 1, 2, pushes=True),
    "GET_ITER GET_YIELD_FROM_ITER": _method("__iter__", 1, pushes=True),
    "LIST_APPEND": _grow("append", 1),
    "LIST_EXTEND": _grow("extend", 1),
    "SET_ADD": _grow("add", 1),
    "MAP_ADD": _grow("__setitem__", 2),
    "SET_UPDATE DICT_UPDATE DICT_MERGE": _grow("update", 1),
    "BINARY_OP COMPARE_OP": _binary,
    "IS_OP BUILD_STRING BUILD_SLICE BUILD_SET": _join,
    "FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC CONVERT_VALUE": _format,
    "BUILD_LIST BUILD_TUPLE BUILD_MAP BUILD_CONST_KEY_MAP": _build,
    "LIST_TO_TUPLE INTRINSIC_LIST_TO_TUPLE": _to_tuple,
    "UNPACK_SEQUENCE UNPACK_EX": _unpack,
    "FOR_ITER SEND": _iterate,
    "END_SEND": _end_send,
    "BEFORE_WITH": _enter,
    " ".join([*_BRANCHES, "JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP UNARY_NOT TO_BOOL"]): _test,
    "RETURN_VALUE RETURN_CONST YIELD_VALUE": _leave,
    "RAISE_VARARGS": _raise,
    "PUSH_EXC_INFO": _catch,
    "MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE IMPORT_NAME": _fresh,
    "GET_LEN": patterns.length,
    "MATCH_KEYS": patterns.keys,
    "MATCH_CLASS": patterns.instance,
    "KW_NAMES": calls.name_keywords,
    "PRECALL": calls.prepare,
    "CALL CALL_KW": calls.call,
    "CALL_FUNCTION_EX": calls.call_unpacked,
}
HANDLERS = {name: handler for names, handler in _TABLE.items() for name in names.split()}
