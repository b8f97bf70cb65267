"""Downloads and installs the pinned wheels of a Python zygote. No package's code runs."""

import os
import re
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename

from wallet._build import debian, resolver, uv
from wallet._build.cache import cached, content_key
from wallet._build.cpython import Interpreter
from wallet._build.requirements import Requirements
from wallet._build.resolver import File
from wallet._errors import WalletError
from wallet._system.progress import step

# In an unpacked wheel: its modules, and its other files.
MODULES, _OTHERS = "modules", "others"
# Among a zygote's packages: those that only the bootstrap sees.
PRIVATE = "_wallet/private"
# What the bootstrap may need, which the provider's index need not have.
_OWN = ("cbor2", "cffi", "cryptography", "pycparser")
_ZYGOTES_SHEBANG = b"#!/usr/local/bin/python3"
# How uv starts a script, where its interpreter's path is long or odd and where it is not.
_SHEBANG = rb"\A#!/bin/sh\n'''exec' .*/uv-python/.*\n' '''|\A#!.*/uv-python/.*"


@dataclass(frozen=True)
class Source:
    """The archive that a wheel is built from, with the wheels and Debian packages that build it."""

    sdist: str
    sha256: str
    tools: tuple["Wheel", ...]
    debian: tuple[debian.Package, ...]


@dataclass(frozen=True)
class Wheel:
    """One wheel, as a lock file pins it. A `private` one is the bootstrap's alone."""

    file: str
    sha256: str
    private: bool = False
    source: Source | None = None

    @property
    def name(self) -> str:
        """The normalised name of its distribution."""
        return parse_wheel_filename(self.file)[0]

    @property
    def version(self) -> str:
        return str(parse_wheel_filename(self.file)[1])


def from_lock(entry: dict[str, Any], checked: Callable[[Any], dict[str, str]]) -> Wheel:
    """The wheel of which `asdict` made `entry`. Each table of text must pass `checked`."""
    own, source = dict(entry), None
    if made := own.pop("source", None):
        tools = tuple(from_lock(tool, checked) for tool in made["tools"])
        base = tuple(debian.Package(**checked(package)) for package in made["debian"])
        archive = checked({key: made[key] for key in ("sdist", "sha256")})
        source = Source(**archive, tools=tools, debian=base)
    private = own.pop("private", False) is True
    return Wheel(**checked(own), private=private, source=source)


def install(python: Interpreter, wheel: Wheel, requirements: Requirements) -> Path:
    """A cached folder with the wheel's files and their bytecode, laid out as in a zygote."""

    def build(root: Path) -> None:
        files = unpacked(python, wheel, lambda: locate(python, wheel, requirements), requirements)
        with step(f"compiling {wheel.name}"):
            modules = root / python.site_packages / (PRIVATE if wheel.private else "")
            link_tree(files / MODULES, modules, "__pycache__")
            if not wheel.private:
                # Packages look for their data under `sys.prefix`, which is not on the PATH.
                data = root / ("usr/local" if python.is_debians else python.prefix)
                link_tree(files / _OTHERS, data)
                if (data / "bin").is_dir():
                    os.renames(data / "bin", root / "usr/local/bin")
            python.precompile(root)

    key = content_key(
        Path(__file__), python.root.name, wheel.file, wheel.sha256, f"{wheel.private}"
    )
    return cached("site-packages", key, build)


def unpacked(
    python: Interpreter, wheel: Wheel, url: Callable[[], str], requirements: Requirements
) -> Path:
    """A cached folder with the wheel's files, fetched once from the `url` and checked."""

    def fetch(folder: Path) -> None:
        file = File(wheel.file, url(), wheel.sha256)
        with step(f"downloading {wheel.file}"):
            put(python, wheel.name, file, folder / _OTHERS, requirements)
        (modules,) = folder.glob(f"{_OTHERS}/lib/python*/site-packages")
        _point_scripts_at_zygote(folder / _OTHERS, modules)
        modules.rename(folder / MODULES)
        (folder / _OTHERS / ".lock").unlink(missing_ok=True)

    key = content_key(wheel.file, wheel.sha256, python.version, _ZYGOTES_SHEBANG)
    return cached("unpacked-wheels", key, fetch)


def locate(python: Interpreter, wheel: Wheel, requirements: Requirements) -> str:
    """The URL of the wheel, from where `requirements` look."""
    if wheel.source:
        raise requirements.blame(f"{wheel.file} is built from source, which `wallet build` does")
    try:
        return find(python, wheel, wheel.file, wheel.sha256, requirements).url
    except WalletError:
        if wheel.name not in _OWN:
            raise
        return find(python, wheel, wheel.file, wheel.sha256, Requirements()).url


def find(
    python: Interpreter, of: Wheel, name: str, sha256: str, requirements: Requirements
) -> File:
    """The file with that `name` and hash in the release `of` a wheel."""
    files = resolver.look_up(python, requirements, of.name, of.version).files
    named = [file for file in files if file.name == name]
    if not named:
        raise requirements.blame(f"{name} is pinned, but is no longer to be found")
    if file := next((file for file in named if file.sha256 in (sha256, "")), None):
        return File(name, file.url, sha256)
    raise _mismatch(of.name, requirements)


def put(
    python: Interpreter,
    name: str,
    file: File,
    prefix: Path,
    requirements: Requirements,
    digests: Collection[str] = (),
    env: dict[str, str] | None = None,
) -> None:
    """Have uv install `file` of the package `name`, if it has its hash or one of `digests`."""
    hashes = " ".join(f"--hash={digest}" for digest in digests or [f"sha256:{file.sha256}"])
    arguments: list[str | Path] = ["install", "--quiet", "--no-deps", "--require-hashes", "--build"]
    arguments += ["--no-installer-metadata", "--no-compile-bytecode", "--link-mode=hardlink"]
    arguments += ["--reinstall", "--prefix", prefix.absolute(), "--requirements"]
    try:
        uv.pip(python, arguments, [f"{name} @ {file.url} {hashes}"], requirements, env)
    except uv.Failure as failure:
        if "Hash mismatch" in str(failure):
            raise _mismatch(name, requirements) from failure
        raise resolver.explain(failure, requirements) from failure


def link_tree(source: Path, target: Path, *ignored: str) -> None:
    """Add to `target` the files under `source`, as hard links, and no empty folder."""
    for folder, folders, files in os.walk(source):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        folders[:] = set(folders).difference(ignored)
        for name in (*files, *links):
            link = target / Path(folder, name).relative_to(source)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            try:
                os.link(Path(folder, name), link, follow_symlinks=False)
            except OSError:  # the file system has none
                shutil.copy2(Path(folder, name), link, follow_symlinks=False)


def _mismatch(name: str, requirements: Requirements) -> WalletError:
    return requirements.blame(f"the download of {name} does not have the pinned hash")


def _point_scripts_at_zygote(prefix: Path, modules: Path) -> None:
    """Take the path of uv's interpreter out of scripts, and so their hashes out of the RECORD."""
    edits = [(file, _SHEBANG, _ZYGOTES_SHEBANG) for file in prefix.glob("bin/*")]
    records = modules.glob("*.dist-info/RECORD")
    edits += [(file, rb"(?m)^((\.\./)+bin/.*),.*,\d*", rb"\1,,") for file in records]
    for file, pattern, replacement in edits:
        if file.is_file():
            content, mode = re.sub(pattern, replacement, file.read_bytes()), file.stat().st_mode
            file.unlink()  # it may be a link into uv's cache
            file.write_bytes(content)
            file.chmod(mode)
