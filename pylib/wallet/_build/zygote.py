"""The Python zygote: Debian's CPython, wheels, and the bootstrap of zygotes/python."""

import json
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from wallet._artifacts.archive import Link, Tree, scan
from wallet._build import cpython, rootfs, wheels
from wallet._build.cache import content_key
from wallet._build.cpython import PROGRAM, SITE_PACKAGES, Interpreter
from wallet._build.debian import Package
from wallet._build.pins import Pins
from wallet._build.requirements import Requirements

_BOOTSTRAP = cpython.SOURCES / "_wallet"
_CBOR = "cbor2>=6,<7"  # for the bootstrap
_CRYPTOGRAPHY = "cryptography"  # for `storage` and `nosql`
_OWN_WHEELS = ("cbor2", _CRYPTOGRAPHY, "cffi", "pycparser")
_STORAGE_MODULES = ("_wallet.app_store", "_wallet.store.objects", "_wallet.store.tables")
# The bootstrap's imports leave next to no garbage, so it turns the collector on after them.
_MAIN = "import gc; gc.disable(); import _wallet.bootstrap; _wallet.bootstrap.main()"
_ARGUMENTS = (f"/{PROGRAM}", "-Pc", _MAIN)
_ENVIRONMENT = ("PYTHONDONTWRITEBYTECODE=1", "PYTHONUNBUFFERED=1", "PYTHONUTF8=1")
_ALIASES: Tree = dict.fromkeys(("usr/bin/python", "usr/bin/python3"), Link("python3.11"))
# Debian's hook for a crash reporter, which each start would compile and then search for.
_CRASH_HOOK = "usr/lib/python3.11/sitecustomize.py"
_START_MODULES = "_compat_pickle|contextlib|copyreg|datetime|enum|functools|keyword|operator"
_START_MODULES += "|reprlib|struct|types|typing|warnings"
START = (
    PROGRAM,
    r"lib/x86_64-linux-gnu/libexpat\.so.*",
    r"usr/lib/python3.11/lib-dynload/(_json|_typing|mmap)\..*",
    rf"usr/lib/python3.11/__pycache__/({_START_MODULES})\..*",
    r"usr/lib/python3.11/(encodings|importlib)/__pycache__/(__init__|aliases|utf_8)\..*",
    r"usr/lib/python3.11/(collections|json|re)/__pycache__/.*",
    rf"{SITE_PACKAGES}/(_wallet|_wallet/api|_wallet/rehearsal|cbor2)/(__pycache__/.*|[^/]*\.so)",
)
_NOT_LIBRARIES = ("benchmarks", "doc", "docs", "examples", "test", "tests")


@dataclass(frozen=True)
class Recipe:
    """What a provider asks of a zygote. With `preload` None, it imports its requirements."""

    requirements: Requirements
    debian: Sequence[str] = ()
    preload: Sequence[str] | None = None
    storage: bool = False

    @property
    def key(self) -> str:
        parts = (self.requirements.wanted, self.requirements.constraints, self.debian)
        asked = [sorted(set(part)) for part in parts] + [["storage"]] * self.storage
        return f"python3.11-{content_key(json.dumps(asked))}"

    @property
    def has_own_sources(self) -> bool:
        return bool(self.requirements.options) or any(r.url for r in self.requirements.parsed())

    def resolve_debian(self) -> tuple[Package, ...]:
        return rootfs.resolve(["python3.11", *self.debian])

    def resolve(self) -> Pins:
        packages = self.resolve_debian()
        python = cpython.install(packages)
        constraints = [*self.requirements.constraints, _CBOR]
        chosen = wheels.resolve(python, replace(self.requirements, constraints=constraints))
        # Apart, because pip wants a hash on every requirement if the provider gave one on any.
        names = {wheel.name for wheel in chosen}
        own = {"cbor2": _CBOR} | ({_CRYPTOGRAPHY: _CRYPTOGRAPHY} if self.storage else {})
        missing = Requirements(
            wanted=[line for name, line in own.items() if name not in names],
            constraints=["{}=={}".format(*parse_wheel_filename(wheel.file)) for wheel in chosen],
        )
        chosen += [wheel for wheel in wheels.resolve(python, missing) if wheel.name not in names]
        return Pins(packages, wheels=tuple(sorted(chosen)))

    def image(self, pins: Pins, libos: Path) -> Path:
        key = content_key(
            *(Path(__file__), Path(wheels.__file__), _BOOTSTRAP),
            cpython.install(pins.debian).root.name,
            repr((pins.wheels, self.preload, self.storage, sorted(self._required()))),
        )
        return rootfs.cached_image(key, libos, lambda scratch: self._root(pins, scratch), START)

    def compile(self, pins: Pins, folder: Path) -> dict[str, str]:
        return cpython.install(pins.debian).precompile(folder)

    def _required(self) -> set[str]:
        return {canonicalize_name(requirement.name) for requirement in self.requirements.parsed()}

    def _root(self, pins: Pins, scratch: Path) -> Tree:
        python = cpython.install(pins.debian)
        root = rootfs.system(python.root) | _ALIASES
        root.pop(_CRASH_HOOK, None)
        required, guessed = self._required(), set[str]()
        for wheel in pins.wheels:
            # The provider's index need not have the bootstrap's wheels.
            own = wheel.name in _OWN_WHEELS and wheel.name not in required
            files = wheels.install(python, wheel, Requirements() if own else self.requirements)
            root |= scan(files)
            if wheel.name in required:
                guessed.update(_top_level_modules(files / SITE_PACKAGES))
        # A guess may fail to import; what the provider lists must not.
        preload = [f"{name}?" for name in sorted(guessed)] if self.preload is None else self.preload
        preload = [*preload, *_STORAGE_MODULES] if self.storage else preload
        if self.preload is None and _CRYPTOGRAPHY in required:
            preload = [*preload, "_wallet.store.sealing?"]  # for `wallet.state`
        return with_bootstrap(root, preload, python, scratch)


def _top_level_modules(site_packages: Path) -> Iterable[str]:
    packages = (file.parent.name for file in site_packages.glob("*/__init__.py"))
    for name in (*packages, *(file.stem for file in site_packages.glob("*.py"))):
        if name.isidentifier() and not name.startswith("_") and name not in _NOT_LIBRARIES:
            yield name


def with_bootstrap(root: Tree, preload: Sequence[str], python: Interpreter, scratch: Path) -> Tree:
    """The packages' files `root` and Wallet's own, which `python` compiles in `scratch`."""
    package = scratch / SITE_PACKAGES / _BOOTSTRAP.name
    for source in (*_BOOTSTRAP.glob("*.py"), *_BOOTSTRAP.glob("*/*.py")):
        target = package / source.relative_to(_BOOTSTRAP)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    python.precompile(scratch)
    return root | rootfs.startup(_ARGUMENTS, _ENVIRONMENT, preload) | scan(scratch)
