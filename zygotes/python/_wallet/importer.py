"""Lets a function's modules import each other both as `import util` and as `from . import util`.

They keep the plain names that `python function.py` would give them. The folder is also a package,
whose members are aliases of those modules, so that either spelling gives the same module.
"""

import os
import sys
from collections.abc import Sequence
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec
from types import ModuleType

_PACKAGE = "_function"
# SeBS copies these modules into each function. Here a function's own come first.
_PROVIDED = f"{os.path.dirname(__file__)}/provided"


class _SpecInPackage(ModuleSpec):
    @property
    def parent(self) -> str:
        """The package that relative imports start from."""
        return f"{_PACKAGE}.{super().parent}".rstrip(".")


class _Finder(FileFinder):
    """Finds the modules in one of the function's folders."""

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        if spec is not None and isinstance(spec.loader, machinery.SourceFileLoader):
            spec.__class__ = _SpecInPackage
        return spec


class _Aliases:
    """Finds and loads the members of the package."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, plain = name.partition(".")
        if package != _PACKAGE or not machinery.PathFinder.find_spec(plain, path):
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]  # importlib.abc is slow to import

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        alias = placeholder.__name__
        # A circular import must find the real module, not the placeholder.
        del sys.modules[alias]
        sys.modules[alias] = _import(alias.partition(".")[2])


def add_function_folder(folder: str) -> None:
    """Make the modules in `folder` importable, ahead of the zygote's."""

    def find_in(path: str) -> _Finder:
        if not f"{path}/".startswith(f"{folder}/") or not os.path.isdir(path):
            raise ImportError(path=path)
        return _Finder(
            path,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        )

    # What the zygote happens to have preloaded must not hide a module of the function.
    own = {
        name.removesuffix(".py")
        for name in os.listdir(folder)
        if name.endswith(".py") or os.path.exists(f"{folder}/{name}/__init__.py")
    }
    for name in [name for name in sys.modules if name.partition(".")[0] in own - {"__main__"}]:
        if getattr(sys.modules[name].__spec__, "has_location", False):
            del sys.modules[name]

    package = sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
    package.__path__ = [folder, _PROVIDED]
    sys.meta_path.insert(0, _Aliases())
    sys.path_hooks.insert(0, find_in)
    sys.path.insert(0, folder)
    sys.path.append(_PROVIDED)


def import_handler_module(folder: str, name: str) -> ModuleType:
    """The function's module `name`, even if Python has one of that name built in (time.py)."""
    top = name.partition(".")[0]
    taken = top in sys.builtin_module_names or machinery.FrozenImporter.find_spec(top)
    if not taken and top not in sys.modules:
        return _import(name)
    sys.modules[f"{_PACKAGE}_"] = sys.modules[_PACKAGE]
    return _import(f"{_PACKAGE}_.{name}")


def _import(name: str) -> ModuleType:
    __import__(name)  # unlike import_module, this leaves no frame in a traceback
    return sys.modules[name]
