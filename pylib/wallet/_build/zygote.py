"""The Python zygote: CPython, wheels, and the bootstrap of zygotes/python."""

import json
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from wallet._artifacts.archive import Link, Tree, scan
from wallet._build import cpython, packages, rootfs, runtimes, sdists, wheels
from wallet._build.cache import content_key
from wallet._build.cpython import Interpreter
from wallet._build.debian import Package
from wallet._build.pins import Pins
from wallet._build.requirements import Requirements

_BOOTSTRAP = cpython.SOURCES / "_wallet"
_STORAGE_MODULES = ("_wallet.app_store", "_wallet.store.objects", "_wallet.store.tables")
# The bootstrap's imports leave next to no garbage, so it turns the collector on after them.
_MAIN = "import gc; gc.disable(); import _wallet.bootstrap; _wallet.bootstrap.main()"
_ENVIRONMENT = ("PYTHONDONTWRITEBYTECODE=1", "PYTHONUNBUFFERED=1", "PYTHONUTF8=1")
# What Debian's CPython brings along, and so wheels and `mimetypes` may count on under any.
_BESIDE_CONDA = ("libexpat1", "media-types", "zlib1g")
# Each start would run these: Debian's hook for a crash reporter, and conda-forge's for its tools.
_START_HOOKS = ("sitecustomize.py", "site-packages/conda-site.pth")
_START_MODULES = "_compat_pickle|contextlib|copyreg|datetime|enum|functools|keyword|operator"
_START_MODULES += "|_opcode_metadata|opcode|reprlib|struct|types|typing|warnings"
_LATER_START_MODULES = "_py_warnings|annotationlib|ast|linecache"
# Debian has these in packages of their own. They need a display, or install what cannot be kept.
_UNUSABLE = r"(ensurepip|idlelib|tkinter|turtledemo)(/.*)?|.*/_tkinter\..*\.so"
_NOT_LIBRARIES = ("benchmarks", "doc", "docs", "examples", "test", "tests")


@dataclass(frozen=True)
class Recipe:
    """What a provider asks of a zygote. With `preload` None, it imports its requirements."""

    requirements: Requirements
    debian: Sequence[str] = ()
    preload: Sequence[str] | None = None
    storage: bool = False
    runtime: runtimes.Runtime = field(default_factory=lambda: runtimes.DEFAULTS["python"])

    @property
    def key(self) -> str:
        asked = [*self.requirements.asked, sorted(set(self.debian))] + [["storage"]] * self.storage
        return f"{self.runtime.key}-{content_key(json.dumps(asked))}"

    @property
    def has_own_sources(self) -> bool:
        return self.requirements.has_own_sources

    def resolve_debian(self) -> tuple[Package, ...]:
        own = _BESIDE_CONDA if self.runtime.package else [self.runtime.name]
        return rootfs.resolve([*own, *self.debian])

    def resolve(self) -> Pins:
        base, runtime = self.resolve_debian(), self.runtime.resolve()
        python = cpython.install(base, runtime)
        builder = sdists.Builder(base, runtime, self.requirements)
        build = builder.build if self.requirements.build_from_source else None
        chosen = packages.resolve(python, self.requirements, build)
        chosen += packages.for_bootstrap(python, chosen, storage=self.storage)
        chosen.sort(key=lambda wheel: (wheel.file, wheel.private))
        return Pins(base, wheels=tuple(chosen), conda=runtime)

    def image(self, pins: Pins, libos: rootfs.LibOs) -> Path:
        python = cpython.install(pins.debian, pins.conda)
        key = content_key(
            *(Path(__file__), Path(wheels.__file__), _BOOTSTRAP),
            python.root.name,
            repr((pins.wheels, self.preload, self.storage, sorted(self.requirements.names))),
        )
        return rootfs.cached_image(key, libos, partial(self._root, pins), start_files(python))

    def compile(self, pins: Pins, folder: Path) -> dict[str, str]:
        return cpython.install(pins.debian, pins.conda).precompile(folder)

    def _root(self, pins: Pins, scratch: Path) -> Tree:
        python = cpython.install(pins.debian, pins.conda)
        root = _system(python)
        required, guessed = self.requirements.names, set[str]()
        for wheel in pins.wheels:
            if wheel.source:
                builder = sdists.Builder(pins.debian, pins.conda, self.requirements)
                builder.rebuild(wheel, wheel.source)
            files = wheels.install(python, wheel, self.requirements)
            root |= scan(files)
            if wheel.name in required:
                guessed.update(_top_level_modules(files / python.site_packages))
        # A guess may fail to import; what the provider lists must not.
        preload = [f"{name}?" for name in sorted(guessed)] if self.preload is None else self.preload
        preload = [*preload, *_STORAGE_MODULES] if self.storage else preload
        if self.preload is None and "cryptography" in required:
            preload = [*preload, "_wallet.store.sealing?"]  # for `wallet.state`
        return with_bootstrap(root, preload, python, scratch)


def start_files(python: Interpreter) -> tuple[str, ...]:
    """Patterns for the files that each start of `python` and the bootstrap reads."""
    library, own = python.library, "_wallet|_wallet/api|_wallet/rehearsal|(_wallet/private/)?cbor2"
    modules = _START_MODULES if python.is_debians else f"{_START_MODULES}|{_LATER_START_MODULES}"
    return (
        python.program,
        r"lib/x86_64-linux-gnu/lib(dl|expat|util)\.so.*",
        rf"{python.prefix}/lib/libgcc_s\.so\.1",
        r"usr/lib/(locale/C\.utf8/LC_CTYPE|x86_64-linux-gnu/gconv/gconv-modules\.cache)",
        rf"{library}/lib-dynload/(_datetime|_json|_opcode|_pickle|_struct|_typing|math|mmap)\..*",
        rf"{library}/__pycache__/({modules})\..*",
        rf"{library}/(encodings|importlib)/__pycache__/(__init__|aliases|utf_8)\..*",
        rf"{library}/(collections|json|re)/__pycache__/.*",
        rf"{python.site_packages}/({own})/(__pycache__/.*|[^/]*\.so)",
    )


def _system(python: Interpreter) -> Tree:
    """The files of `python` and of Debian, with the names by which scripts call it."""
    root = rootfs.system(python.root)
    if not python.is_debians:
        is_unusable = re.compile(f"{python.library}/({_UNUSABLE})").fullmatch
        root = {path: member for path, member in root.items() if not is_unusable(path)}
    for hook in _START_HOOKS:
        root.pop(f"{python.library}/{hook}", None)
    link = Link(f"/{python.program}")
    names = ("python", "python3", f"python{python.version}")
    # A package of Debian's may bring its own python3, which its scripts then need.
    return {f"{folder}/bin/{n}": link for folder in ("usr", "usr/local") for n in names} | root


def _top_level_modules(site_packages: Path) -> Iterable[str]:
    packages = (file.parent.name for file in site_packages.glob("*/__init__.py"))
    for name in (*packages, *(file.stem for file in site_packages.glob("*.py"))):
        if name.isidentifier() and not name.startswith("_") and name not in _NOT_LIBRARIES:
            yield name


def with_bootstrap(root: Tree, preload: Sequence[str], python: Interpreter, scratch: Path) -> Tree:
    """The packages' files `root` and Wallet's own, which `python` compiles in `scratch`."""
    package = scratch / python.site_packages / _BOOTSTRAP.name
    for source in (*_BOOTSTRAP.glob("*.py"), *_BOOTSTRAP.glob("*/*.py")):
        target = package / source.relative_to(_BOOTSTRAP)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    python.precompile(scratch)
    arguments = (f"/{python.program}", "-Pc", _MAIN)
    return root | rootfs.startup(arguments, _ENVIRONMENT, preload) | scan(scratch)
