"""Runs one check of the LibOS. Each asserts what Linux does, but for those in `differences`."""

from importlib import import_module
from pathlib import Path

_NAMES = [file.stem for file in Path(__file__).parent.glob("of_*.py")]
MODULES = {name: import_module(name) for name in sorted(_NAMES)}


def handler(event):
    module, name = event.split(".")
    return getattr(MODULES[f"of_{module}"], name)()
