"""Code to run before a function's snapshot, and in each copy of it (docs/functions.md)."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

__all__ = ["after_restore", "before_snapshot"]

_F = TypeVar("_F", bound=Callable[..., object])
_Hooks = list[tuple[Callable[..., object], tuple[Any, ...], dict[str, Any]]]
_before: _Hooks = []
_after: _Hooks = []


def before_snapshot(func: _F, *args: Any, **kwargs: Any) -> _F:
    """Have `func` called after the import and the warm-up, the latest hook first."""
    _before.append((func, args, kwargs))
    return func


def after_restore(func: _F, *args: Any, **kwargs: Any) -> _F:
    """Have `func` called in each copy of the snapshot, ahead of the handler."""
    _after.append((func, args, kwargs))
    return func


def _gather() -> None:
    """AWS's own package, if the function has it, keeps lists of its own."""
    aws = sys.modules.get("snapshot_restore_py")
    if aws and aws.get_before_snapshot() is not _before:
        for own, its in ((_before, aws.get_before_snapshot()), (_after, aws.get_after_restore())):
            own.extend(its)
            its.clear()


def _forget() -> None:
    _gather()
    _before.clear()
    _after.clear()


def _run_before() -> None:
    _gather()
    while _before:
        func, args, kwargs = _before.pop()
        func(*args, **kwargs)


def _run_after() -> None:
    """One that fails is still due, for a function that keeps its state."""
    while _after:
        func, args, kwargs = _after[0]
        func(*args, **kwargs)
        del _after[0]
