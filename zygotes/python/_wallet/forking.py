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

# Those that a child has run, in their order, but not the standard library's.
_handlers: list[Callable[[], object]] = []
_has_handlers = _is_pretending = False


def install() -> None:
    os.register_at_fork = _register


def _register(**handlers: Any) -> None:
    global _has_handlers
    if importer.is_standard(sys._getframe(1).f_code.co_filename):
        register_at_fork(**{when: _for_real_forks(each) for when, each in handlers.items()})
    else:
        register_at_fork(**handlers)
        _has_handlers = True
        if "before" in handlers:
            _handlers.insert(0, handlers["before"])
        if "after_in_child" in handlers:
            _handlers.append(handlers["after_in_child"])


def _for_real_forks(handler: Any) -> Any:
    """The standard library mends only what lost threads leave, and `random`, as `entropy` does."""
    return (lambda: _is_pretending or handler()) if callable(handler) else handler


def is_needed() -> bool:
    """Whether there may be a handler to run. Any native library may have one."""
    return _has_handlers or importer.has_native_code()


def hush() -> None:
    """Since 3.12 a `fork` among threads warns, even the one that `pretend` does not make."""
    if add := getattr(sys.modules.get("warnings"), "filterwarnings", None):
        add("ignore", category=DeprecationWarning, module=__name__)


def pretend(device: int) -> None:
    global _is_pretending
    os.write(device, b"f")
    _is_pretending = True
    try:
        fork()
    except BlockingIOError:
        # Other threads live on, which C's handlers would take for dead. The failed call has
        # ended with the parent's handlers, which undid what a child's expect from `before`.
        for handler in _handlers.copy():
            try:
                handler()
            except Exception as error:  # as CPython does
                sys.excepthook(type(error), error, error.__traceback__)
    _is_pretending = False
