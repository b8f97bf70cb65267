"""Calls functions of `testkit.guest` in a node's guest. Arguments and results are literals."""

import ast
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wallet._build import guest_kernel
from wallet._node.state import RunningNode

from testkit import TESTS
from testkit.guest.kernel import Kernel

PACKAGE = TESTS / "testkit/guest"
# Whole programs, for the tests that run one with `wallet exec`.
PROGRAMS = PACKAGE / "programs"


def call(node: RunningNode, function: Callable, *arguments: Any, copy: Path | None = None) -> Any:
    """What `function(*arguments)` gives, in a copy of the folder `copy`."""
    return _run(node, [(function, arguments)], copy)


def probe(
    node: RunningNode, function: Callable, *arguments: Any, kernel: tuple = (Kernel, ())
) -> Any:
    """What `function(Kernel(), *arguments)` gives. `kernel` names a subclass and its arguments."""
    module = guest_kernel.module(TESTS / "vm/probe-kmod")
    return _run(node, [kernel, (function, arguments)], module.parent)


def _run(node: RunningNode, calls: list[tuple], copy: Path | None) -> Any:
    named = [(function.__module__, function.__qualname__, values) for function, values in calls]
    with tempfile.TemporaryDirectory() as folder:
        if copy:
            shutil.copytree(copy, folder, dirs_exist_ok=True)
        unused = shutil.ignore_patterns("__pycache__", PROGRAMS.name)
        shutil.copytree(PACKAGE, Path(folder, "testkit/guest"), ignore=unused)
        done = node.run(["python3", "-m", "testkit.guest", repr(named)], Path(folder))
    assert done.returncode == 0, done.stderr.decode()
    return ast.literal_eval(done.stdout.decode())
