"""Imports a function's modules as a zygote does, and leaves no trace of them for the next test."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType

from wallet._local.runtime import PROVIDED, importer

_STORAGE = ("storage", "nosql")


@contextmanager
def storage_provided() -> Iterator[None]:
    """`import storage` and `import nosql` work meanwhile, unless other modules have those names."""
    with _undone(Path(PROVIDED)):
        sys.path.append(PROVIDED)
        try:
            yield
        finally:
            sys.path.remove(PROVIDED)


@contextmanager
def imported(file: Path) -> Iterator[ModuleType]:
    """The module in `file`, whose folder is meanwhile the function's and the working folder."""
    folder = str(file.parent)
    with _undone(file.parent, hidden=(file.stem, *_STORAGE)), chdir(folder):
        importer.add_function_folder(folder)
        finder, hook = sys.meta_path[0], sys.path_hooks[0]
        sys.path_importer_cache.pop(folder, None)
        try:
            yield importlib.import_module(file.stem)
        finally:
            sys.meta_path.remove(finder)
            sys.path_hooks.remove(hook)
            sys.path.remove(folder)
            sys.path.remove(PROVIDED)
            sys.path_importer_cache.pop(folder, None)
            for name in list(sys.modules):
                if name.partition(".")[0] in (importer._PACKAGE, f"{importer._PACKAGE}_"):
                    del sys.modules[name]


@contextmanager
def _undone(folder: Path, hidden: tuple[str, ...] = ()) -> Iterator[None]:
    """Afterwards forgets what was imported from the top of `folder`, and brings back `hidden`."""
    taken = {name: sys.modules.pop(name) for name in hidden if name in sys.modules}
    before = set(sys.modules)
    try:
        yield
    finally:
        new = set(sys.modules) - before
        # Libraries stay, even those of a virtual environment in the folder: few import twice.
        own = {name for name in new if name in hidden or _is_in(folder, sys.modules[name])}
        for name in new:
            if name.partition(".")[0] in own:
                del sys.modules[name]
        sys.modules.update(taken)


def _is_in(folder: Path, module: ModuleType | None) -> bool:
    spec = getattr(module, "__spec__", None)
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return any(Path(place).parent == folder for place in places or ())
