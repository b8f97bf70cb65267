"""Reads the variables and operands of a running frame, which Python does not offer to tracers.

The offsets are those of Include/internal/pycore_frame.h on x86-64, in CPython 3.11 and 3.13. A
frame is only read from its own trace function, while the interpreter waits.
"""

import ctypes
import dis
import sys
from contextlib import suppress
from functools import cache
from itertools import count, pairwise
from types import CodeType, FrameType
from typing import Any, NamedTuple

IS_3_11 = sys.version_info[:2] == (3, 11)

_INTERPRETER_FRAME = 24  # in PyFrameObject
_CODE, _SLOTS = 32 if IS_3_11 else 0, 72  # in _PyInterpreterFrame
# No instruction follows on from these.
_ENDS = {
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
    *("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
}


class Instruction(NamedTuple):
    name: str
    argument: int
    value: Any
    line: int
    # How many of the frame's slots are in use as it starts.
    top: int


class Code:
    """What is worked out once for each code object."""

    def __init__(self, code: CodeType) -> None:
        self.code = code  # which keeps its id from being reused
        variables = _count_variables(code)
        self.size = variables + code.co_stacksize
        self.instructions: dict[int, Instruction] = {}
        listed = list(dis.get_instructions(code))
        depths, offsets = _depths(code, listed), []
        for each in listed:
            # 3.11 tells a tracer of the first prefix, and not of the instruction that it extends.
            offsets.append(each.offset)
            if each.opname != "EXTENDED_ARG" or not IS_3_11:
                name = each.argrepr if each.opname == "CALL_INTRINSIC_1" else each.opname
                line = (each.positions and each.positions.lineno) or code.co_firstlineno
                value = code.co_consts[each.arg or 0] if name == "KW_NAMES" else each.argval
                top = variables + depths.get(each.offset, 0)
                instruction = Instruction(name, each.arg or 0, value, line, top)
                self.instructions.update(dict.fromkeys(offsets, instruction))
                offsets = []


def _count_variables(code: Any) -> int:
    """Its lists of names overlap, and with a comprehension may have one name for two slots."""
    with suppress(IndexError):
        for slot in count():
            code._varname_from_oparg(slot)
    return slot


def _depths(code: CodeType, listed: list[dis.Instruction]) -> dict[int, int]:
    """The number of operands before each instruction, by offset. A running frame does not say."""
    by_offset = {each.offset: each for each in listed}
    following = {each.offset: after.offset for each, after in pairwise(listed)}
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    pending = [(0, 0), *((each.target, each.depth + each.lasti + 1) for each in handlers)]
    depths: dict[int, int] = {}
    while pending:
        offset, depth = pending.pop()
        if offset not in depths:
            depths[offset], each = depth, by_offset[offset]
            if each.opcode in dis.hasjrel:
                pending.append((each.argval, depth + _effect(each, jump=True)))
            if each.opname not in _ENDS:
                pending.append((following[offset], depth + _effect(each, jump=False)))
    return depths


def _effect(each: dis.Instruction, jump: bool) -> int:
    # 3.11 books a call's arguments to PRECALL, and leaves out what a new generator is sent.
    actual = {"PRECALL": 0, "CALL": -1 - (each.arg or 0), "RETURN_GENERATOR": 1}
    return actual.get(each.opname, dis.stack_effect(each.opcode, each.arg, jump=jump))


@cache
def _arrays(size: int) -> tuple[Any, Any]:
    return ctypes.py_object * size, ctypes.c_void_p * size


def view(frame: FrameType, size: int) -> tuple[Any, Any]:
    """The frame's slots as objects, and as addresses (None if empty)."""
    base = ctypes.c_size_t.from_address(id(frame) + _INTERPRETER_FRAME).value
    objects, addresses = _arrays(size)
    return objects.from_address(base + _SLOTS), addresses.from_address(base + _SLOTS)


def check() -> None:
    """Refuse an interpreter whose frames are laid out otherwise."""
    frame = sys._getframe()
    if sys.version_info[:2] in ((3, 11), (3, 13)):
        base = ctypes.c_size_t.from_address(id(frame) + _INTERPRETER_FRAME).value
        if ctypes.c_size_t.from_address(base + _CODE).value == id(frame.f_code):
            return
    raise SystemExit("the tracer needs CPython 3.11 or 3.13 on x86-64")
