"""Reads the variables and operands of a running frame, which Python does not offer to tracers.

The offsets are those of CPython 3.11's Include/internal/pycore_frame.h on x86-64. A frame is only
read from its own trace function, while the interpreter has stored its stack pointer and waits.
"""

import ctypes
import dis
import sys
from functools import cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

_INTERPRETER_FRAME = 24  # in PyFrameObject
_CODE, _STACK_TOP, _SLOTS = 32, 64, 72  # in _PyInterpreterFrame


class Instruction(NamedTuple):
    name: str
    argument: int
    value: Any
    line: int


class Code:
    """What is worked out once for each code object."""

    def __init__(self, code: CodeType) -> None:
        self.code = code  # which keeps its id from being reused
        self.variables = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
        self.size = self.variables + code.co_stacksize
        self.instructions: dict[int, Instruction] = {}
        prefixes = []
        for each in dis.get_instructions(code):
            # A tracer is told of the first prefix, and not of the instruction that it extends.
            prefixes.append(each.offset)
            if each.opname != "EXTENDED_ARG":
                line = (each.positions and each.positions.lineno) or code.co_firstlineno
                value = code.co_consts[each.arg or 0] if each.opname == "KW_NAMES" else each.argval
                instruction = Instruction(each.opname, each.arg or 0, value, line)
                self.instructions.update(dict.fromkeys(prefixes, instruction))
                prefixes = []


@cache
def _arrays(size: int) -> tuple[Any, Any]:
    return ctypes.py_object * size, ctypes.c_void_p * size


def view(frame: FrameType, size: int) -> tuple[ctypes.c_int, Any, Any]:
    """The number of slots in use, the slots as objects, and as addresses (None if empty)."""
    base = ctypes.c_size_t.from_address(id(frame) + _INTERPRETER_FRAME).value
    objects, addresses = _arrays(size)
    top = ctypes.c_int.from_address(base + _STACK_TOP)
    return top, objects.from_address(base + _SLOTS), addresses.from_address(base + _SLOTS)


def check() -> None:
    """Refuse an interpreter whose frames are laid out otherwise."""
    frame = sys._getframe()
    if sys.version_info[:2] == (3, 11):
        base = ctypes.c_size_t.from_address(id(frame) + _INTERPRETER_FRAME).value
        if ctypes.c_size_t.from_address(base + _CODE).value == id(frame.f_code):
            return
    raise SystemExit("the tracer needs CPython 3.11 on x86-64")
