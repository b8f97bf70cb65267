"""Lets a function's top-level modules say `from . import util` as well as `import util`.

They keep the plain names that `python function.py` would give them. The folder is also a package,
whose members are aliases of those modules, so that either spelling gives the same module. The
packages in the folder know nothing of this.
"""

import marshal
import os
import sys
from collections.abc import Callable, Sequence
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec
from types import CodeType, ModuleType
from typing import Any

_PACKAGE = "_function"
# SeBS copies these modules into each function. Here a function's own come first.
_PROVIDED = f"{os.path.dirname(__file__)}/provided"
_PYC_HEADER = 16
STANDARD = f"{os.path.dirname(os.__file__)}/"
# What to do with a module of each name, before its importer gets it.
after_import: dict[str, Callable[[Any], None]] = {}
# What has been imported from outside the standard library, and `ctypes`.
_foreign: list[str] = []
# The function's top-level modules whose names are taken, and the zygote's modules that they hide.
_own: set[str] = set()
_hidden: dict[str, ModuleType] = {}
_standard: dict[str, ModuleType] = {}


class _SpecInPackage(ModuleSpec):
    @property
    def parent(self) -> str:
        """The package that relative imports start from."""
        return _PACKAGE


class _Finder(FileFinder):
    """Finds the modules at the top of the function's folder."""

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = super().find_spec(fullname, target)
        if spec is None or spec.submodule_search_locations is not None:
            return spec
        if isinstance(spec.loader, machinery.SourceFileLoader):
            spec.__class__ = _SpecInPackage
        return spec


class _Aliases:
    """Finds and loads the members of the package."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, plain = name.partition(".")
        if package != _PACKAGE or not ("." in plain or machinery.PathFinder.find_spec(plain, path)):
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]  # importlib.abc is slow to import

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        alias = placeholder.__name__
        # A circular import must find the real module, not the placeholder.
        del sys.modules[alias]
        sys.modules[alias] = _import(alias.partition(".")[2])
        if (parent := alias.rpartition(".")[0]) != _PACKAGE:
            sys.modules[parent] = _shield(parent)


class _Observer:
    """Sees each module that is imported, and finds those in `after_import`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "_ctypes" or name.partition(".")[0] not in sys.stdlib_module_names:
            _foreign.append(name)
        if name not in after_import or not (spec := machinery.PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            after_import[name](module)

        if loader:  # a namespace package has none
            loader.exec_module = exec_module
        return spec


def observe() -> None:
    sys.meta_path.insert(0, _Observer())


def has_native_code() -> bool:
    """Whether a library that is not Python's own may have been loaded since `observe`."""
    loaders = (
        getattr(sys.modules.get(name), "__dict__", {}).get("__loader__") for name in _foreign
    )
    return any(isinstance(loader, machinery.ExtensionFileLoader) for loader in loaders)


def is_standard(path: str) -> bool:
    return path.startswith((STANDARD, "<frozen ")) and "-packages/" not in path


def _shield(alias: str) -> Any:
    """Stands for the package `alias` until `import` has bound the submodule that it has loaded.

    That would otherwise undo the package's own `from .parse import parse`.
    """
    package = sys.modules[alias]

    class Shield:
        def __getattr__(self, name: str) -> Any:
            return getattr(package, name)

        def __setattr__(self, name: str, value: object) -> None:
            sys.modules[alias] = package

    return Shield()


def add_function_folder(folder: str) -> None:
    """Make the modules in `folder` importable, ahead of the zygote's. It need not exist yet."""
    if _PACKAGE in sys.modules:
        return

    def find_in(path: str) -> _Finder:
        if path != folder or not os.path.isdir(path):
            raise ImportError(path=path)
        return _Finder(
            path,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        )

    # Under the second name, its members are loaded as they are, not as aliases.
    package = sys.modules[_PACKAGE] = sys.modules[f"{_PACKAGE}_"] = ModuleType(_PACKAGE)
    package.__path__ = [folder, _PROVIDED]
    sys.meta_path.insert(0, _Aliases())
    sys.path_hooks.insert(0, find_in)
    sys.path.insert(0, folder)
    sys.path.append(_PROVIDED)


def import_handler_module(folder: str, name: str) -> tuple[ModuleType, CodeType | None]:
    """The function's module `name`, even if Python has one of that name built in (time.py).

    Also gives its code, if that was read here.
    """
    hide_namesakes(folder)
    top = name.partition(".")[0]
    if top in sys.modules or (top in _own and _is_part_of_interpreter(top)):
        return _import(f"{_PACKAGE}_.{name}"), None
    try:
        bytecode = read(f"{folder}/__pycache__/{name}.{sys.implementation.cache_tag}.pyc")
    except FileNotFoundError:  # it is a package, or in one
        bytecode = None
    if not bytecode:
        return _import(name), None
    code = marshal.loads(bytecode[_PYC_HEADER:])
    return _execute(name, f"{folder}/{name}.py", code), code


def has_namesakes() -> bool:
    """Whether the function hides a module of the zygote's, or of Python's, with its own."""
    return bool(_own)


def standard(name: str) -> ModuleType:
    """A module of the standard library, even if the function has one like those that it imports."""
    if name in _standard:
        return _standard[name]
    if not _own:
        return _standard.setdefault(name, _import(name))
    own, path = _take_modules_with_own_names(), sys.path
    sys.modules.update(_hidden)
    sys.path = [folder for folder in path if folder not in sys.modules[_PACKAGE].__path__]
    try:
        return _standard.setdefault(name, _import(name))
    finally:
        _hidden.update(_take_modules_with_own_names())
        sys.modules.update(own)
        sys.path = path


def read(path: str) -> bytes:
    """The bytes of a file, for a fraction of the work of `open`."""
    file = os.open(path, os.O_RDONLY)
    try:
        return os.pread(file, os.lseek(file, 0, os.SEEK_END), 0)
    finally:
        os.close(file)


def read_made(path: str) -> bytes:
    """Those of a file that the LibOS makes when it is opened, and that so has no size."""
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def hide_namesakes(folder: str) -> None:
    """What the zygote happens to have preloaded must not hide a module of the function."""
    for file in os.listdir(folder):
        name = file.removesuffix(".py")
        is_taken = name in sys.modules or name in sys.stdlib_module_names
        if is_taken and (name != file or os.path.exists(f"{folder}/{name}/__init__.py")):
            _own.add(name)
    _own.discard("__main__")
    # Looking at each module's name writes to its page, which the snapshot must then copy.
    if _own:
        _hidden.update(_take_modules_with_own_names())


def _is_part_of_interpreter(name: str) -> bool:
    return name in sys.builtin_module_names or bool(machinery.FrozenImporter.find_spec(name))


def _execute(name: str, path: str, code: CodeType) -> ModuleType:
    """As `import` would, without its search for what is known here."""
    module = sys.modules[name] = ModuleType(name)
    module.__loader__ = machinery.SourceFileLoader(name, path)
    module.__spec__ = _SpecInPackage(name, module.__loader__, origin=path)
    module.__spec__.has_location = True
    module.__file__, module.__package__ = path, _PACKAGE
    exec(code, vars(module))
    return module


def _take_modules_with_own_names() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] in _own]
    return {
        name: sys.modules.pop(name)
        for name in names
        if getattr(sys.modules[name].__spec__, "has_location", False)
    }


def _import(name: str) -> ModuleType:
    __import__(name)  # unlike import_module, this leaves no frame in a traceback
    return sys.modules[name]
