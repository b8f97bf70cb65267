"""Runs the at-fork handlers, Python's and C's, in a copy of a snapshot.

The LibOS has given the copy a new process id. Asked to, it also returns from the next `fork` as in
a child without making one, so that glibc and CPython do all that they do in a real child.
"""

import os
import sys
from collections.abc import Callable
from posix import fork, register_at_fork
from typing import Any

from _wallet import importer

# Those of the standard library mend only what lost threads leave behind, and `random`.
_handlers: list[Callable[[], object]] = []
_has_handlers = False


def install() -> None:
    os.register_at_fork = _register


def _register(**handlers: Any) -> None:
    global _has_handlers
    register_at_fork(**handlers)
    if not importer.is_standard(sys._getframe(1).f_code.co_filename):
        _has_handlers = True
        _handlers.extend(filter(None, [handlers.get("after_in_child")]))


def is_needed() -> bool:
    """Whether there may be a handler to run. Any native library may have one."""
    return _has_handlers or importer.has_native_code()


def pretend(device: int) -> None:
    os.write(device, b"f")
    try:
        fork()
    except BlockingIOError:
        # Other threads live on, which C's handlers and the standard library's would take for dead.
        for handler in _handlers:
            try:
                handler()
            except Exception as error:  # as CPython does
                sys.excepthook(type(error), error, error.__traceback__)
