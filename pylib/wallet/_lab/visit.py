"""Runs a module of the lab in a node's guest, whose image holds none of the lab."""

from collections.abc import Iterable
from pathlib import Path

from wallet._build import guest_files

_FOLDER = "lab"
_START = (
    "import os, runpy, sys, wallet;"
    f"wallet.__path__.append(os.path.abspath({_FOLDER!r}));"
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


def pack(folder: Path, module: str, parts: Iterable[str]) -> list[str]:
    """Put the lab's `parts` in `folder`. Gives the command that runs `module` in a copy of that."""
    guest_files.copy((f"_lab/{part}" for part in ("__init__.py", *parts)), folder / _FOLDER)
    return ["python3", "-c", _START, module]
