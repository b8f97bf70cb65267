"""Assembles the image of a Python zygote from its pinned packages, the bootstrap and the LibOS."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from wallet._build import cpython, wheels
from wallet._build.archive import File, Folder, Link, Tree, scan
from wallet._build.cache import cached, content_key
from wallet._build.cpython import PROGRAM, SITE_PACKAGES, Interpreter
from wallet._build.debian import Package
from wallet._build.image import write_image
from wallet._build.requirements import Requirements
from wallet._build.wheels import Wheel
from wallet._progress import step

_BOOTSTRAP = cpython.SOURCES / "_wallet"
_CBOR = "cbor2>=6,<7"  # for the bootstrap
_CRYPTOGRAPHY = "cryptography"  # for `storage` and `nosql`
CERTIFICATES = "ca-certificates"
_OWN_WHEELS = ("cbor2", _CRYPTOGRAPHY, "cffi", "pycparser")
_STORAGE_MODULES = ("_wallet.app_store", "_wallet.store.objects", "_wallet.store.tables")
_BUILDERS = ("archive.py", "image.py", "manifest.py", "wheels.py", "zygote.py")
_ENVIRONMENT = (
    "HOME=/tmp",
    "PATH=/usr/local/bin:/usr/bin:/bin",
    "PYTHONDONTWRITEBYTECODE=1",
    "PYTHONUNBUFFERED=1",
    "PYTHONUTF8=1",
    "USER=function",
)
# What Debian's maintainer scripts, or an administrator, would have made.
_SYSTEM: Tree = {
    **dict.fromkeys(("dev", "function", "proc", "sys", "tmp"), Folder()),
    "etc/group": File(b"root:x:0:\nfunction:x:1000:\n"),
    "etc/hosts": File(b"127.0.0.1 localhost\n"),
    "etc/localtime": Link("/usr/share/zoneinfo/Etc/UTC"),
    "etc/passwd": File(b"root:x:0:0::/:/bin/sh\nfunction:x:1000:1000::/tmp:/bin/sh\n"),
    "etc/resolv.conf": File(b"nameserver 127.0.0.53\n"),  # the LibOS answers there
    "usr/bin/python": Link("python3.11"),
    "usr/bin/python3": Link("python3.11"),
}
_LIBRARIES = "usr/lib/x86_64-linux-gnu"
_ALTERNATIVES = ("blas/libblas.so.3", "lapack/liblapack.so.3")
_NOT_LIBRARIES = ("benchmarks", "doc", "docs", "examples", "test", "tests")


@dataclass(frozen=True)
class Recipe:
    """What a provider asks of a zygote. With `preload` None, it imports its requirements."""

    requirements: Requirements
    debian: Sequence[str] = ()
    preload: Sequence[str] | None = None
    storage: bool = False


@dataclass(frozen=True)
class Pins:
    """The exact packages of a zygote."""

    debian: tuple[Package, ...]
    wheels: tuple[Wheel, ...]


def resolve(recipe: Recipe) -> Pins:
    """Today's packages for `recipe`."""
    packages = cpython.resolve(recipe.debian)
    python = cpython.install(packages)
    constraints = [*recipe.requirements.constraints, _CBOR]
    chosen = wheels.resolve(python, replace(recipe.requirements, constraints=constraints))
    # Apart, because pip wants a hash on every requirement if the provider gave one on any.
    names = {wheel.name for wheel in chosen}
    own = {"cbor2": _CBOR} | ({_CRYPTOGRAPHY: _CRYPTOGRAPHY} if recipe.storage else {})
    missing = Requirements(
        wanted=[line for name, line in own.items() if name not in names],
        constraints=["{}=={}".format(*parse_wheel_filename(wheel.file)) for wheel in chosen],
    )
    chosen += [wheel for wheel in wheels.resolve(python, missing) if wheel.name not in names]
    return Pins(tuple(packages), tuple(sorted(chosen)))


def build_image(recipe: Recipe, pins: Pins, libos: Path) -> Path:
    """The zygote's image file, in the cache."""
    python = cpython.install(pins.debian)

    def build(folder: Path) -> None:
        root = root_tree(recipe, pins, folder / "scratch")
        with step("packing the zygote"):
            write_image(root, libos, folder / "zygote.img")
        shutil.rmtree(folder / "scratch")

    key = content_key(
        *(Path(__file__).with_name(name) for name in _BUILDERS),
        *(_BOOTSTRAP, libos, python.root.name),
        repr((pins.wheels, recipe.preload, recipe.storage, sorted(_required(recipe)))),
    )
    return cached("zygotes", key, build) / "zygote.img"


def root_tree(recipe: Recipe, pins: Pins, scratch: Path) -> Tree:
    """The zygote's root file system. Some of its files lie in the new folder `scratch`."""
    python = cpython.install(pins.debian)
    root = scan(python.root) | _SYSTEM
    for library in _ALTERNATIVES:
        if f"{_LIBRARIES}/{library}" in root:
            root[f"{_LIBRARIES}/{library.partition('/')[2]}"] = Link(library)

    if authorities := sorted(python.root.glob("usr/share/ca-certificates/mozilla/*.crt")):
        bundle = b"".join(file.read_bytes().rstrip() + b"\n" for file in authorities)
        root["etc/ssl/certs/ca-certificates.crt"] = File(bundle)

    required, guessed = _required(recipe), set[str]()
    for wheel in pins.wheels:
        # The provider's index need not have the bootstrap's wheels.
        own = wheel.name in _OWN_WHEELS and wheel.name not in required
        source = Requirements() if own else recipe.requirements
        files = wheels.install(python, wheel, source)
        root |= scan(files)
        if wheel.name in required:
            guessed.update(_top_level_modules(files / SITE_PACKAGES))
    # A guess may fail to import; what the provider lists must not.
    preload = recipe.preload if recipe.preload is not None else [f"{m}?" for m in sorted(guessed)]
    preload = [*preload, *_STORAGE_MODULES] if recipe.storage else preload
    root["etc/wallet/preload"] = File("".join(f"{name}\n" for name in preload).encode())
    arguments = (f"/{PROGRAM}", "-Pc", "import _wallet.bootstrap; _wallet.bootstrap.main()")
    init = "".join(f"{string}\0" for string in (*arguments, "", *_ENVIRONMENT))
    root["etc/wallet/init"] = File(init.encode())
    return root | _bootstrap(python, scratch)


def _required(recipe: Recipe) -> set[str]:
    return {canonicalize_name(requirement.name) for requirement in recipe.requirements.parsed()}


def _top_level_modules(site_packages: Path) -> Iterable[str]:
    packages = (file.parent.name for file in site_packages.glob("*/__init__.py"))
    for name in (*packages, *(file.stem for file in site_packages.glob("*.py"))):
        if name.isidentifier() and not name.startswith("_") and name not in _NOT_LIBRARIES:
            yield name


def _bootstrap(python: Interpreter, scratch: Path) -> Tree:
    package = scratch / SITE_PACKAGES / _BOOTSTRAP.name
    for source in (*_BOOTSTRAP.glob("*.py"), *_BOOTSTRAP.glob("*/*.py")):
        target = package / source.relative_to(_BOOTSTRAP)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    python.precompile(scratch)
    return scan(scratch)
