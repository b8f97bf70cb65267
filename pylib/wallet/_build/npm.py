"""Resolves, downloads and unpacks the npm packages of a Node.js zygote. No package's code runs.

The npm of conda-forge's Node.js chooses and fetches them, with this machine's npm configuration. It
does not lay them out, so its version does not reach the measurement.
"""

import base64
import hashlib
import json
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from wallet._artifacts.archive import File, Tree
from wallet._build import conda, runtimes
from wallet._build.cache import cached, content_key
from wallet._errors import WalletError
from wallet._system.home import home
from wallet._system.progress import step
from wallet._system.text import read_text
from wallet._system.tools import run

FILE = "package.json"
NAME = r"(@\w[\w.-]*/)?\w[\w.-]*"
# How each field of a Package is spelled. They become parts of paths and of npm's arguments.
SPELLINGS = {
    "folder": rf"node_modules/{NAME}(/node_modules/{NAME})*",
    "release": rf"{NAME}@\d[\w.+-]*",
    "integrity": r"sha512-[A-Za-z0-9+/]{86}==",
}
_WANTED = ("dependencies", "optionalDependencies")
_VERSION_RANGE = rf"(npm:{NAME}@?)?(?!\.)[\w .*^~<>=|+-]*"
_PLATFORM = {"os": "linux", "cpu": "x64", "libc": "glibc"}
_TARBALL = "package.tgz"
_MAX_LOCK_SIZE = 32 << 20
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall")
# What Debian's npm would read, unless the environment names other files.
_MACHINES_FILES = {
    "NPM_CONFIG_GLOBALCONFIG": "/etc/npmrc",
    "NODE_EXTRA_CA_CERTS": "/etc/ssl/certs/ca-certificates.crt",
}
# Earlier ones miss the zygote's native packages if package-lock.json is from another platform.
_WITH_NPM = runtimes.OFFERED["nodejs24"]
# npm prefers the releases whose `engines` allow the Node.js that it takes itself to run on.
_AS_VERSION = 'data:text/javascript,Object.defineProperty(process,"version",{value:"v%s"})'
_DEBIANS_VERSION = "18.20.4"


@dataclass(frozen=True, order=True)
class Package:
    """One package, as a lock file pins it. `release` is NAME@VERSION."""

    folder: str
    release: str
    integrity: str


@dataclass(frozen=True)
class Dependencies:
    """What a package.json asks for, and the text of the package-lock.json beside it."""

    file: Path | None = None
    tables: dict[str, Any] = field(default_factory=dict)
    lock: str = ""
    has_script: bool = False

    @property
    def names(self) -> list[str]:
        return sorted({name for table in _WANTED for name in self.tables.get(table, {})})


def read_dependencies(file: Path | None) -> Dependencies:
    """The dependencies in the package.json `file`; none if it is None."""
    if file is None:
        return Dependencies()
    try:
        document = json.loads(read_text(file))
        tables = {key: document[key] for key in (*_WANTED, "overrides") if key in document}
        for name, wanted in (pair for key in _WANTED for pair in tables.get(key, {}).items()):
            if not re.fullmatch(NAME, name) or not re.fullmatch(_VERSION_RANGE, wanted):
                raise WalletError(f"{file}: {name} must be a registry's package, not {wanted!r}")
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise WalletError(f"{file} is not a package's description in JSON: {error}") from error
    lock = file.with_name("package-lock.json")
    locked = read_text(lock, _MAX_LOCK_SIZE) if lock.exists() else ""
    return Dependencies(file, tables, locked, has_script(document))


def has_script(description: Any) -> bool:
    """Whether npm would run a script of this package.json as it installs the package."""
    scripts = description.get("scripts") if isinstance(description, dict) else None
    return isinstance(scripts, dict) and any(map(scripts.get, _INSTALL_SCRIPTS))


def resolve(dependencies: Dependencies, node: Sequence[conda.Package]) -> tuple[Package, ...]:
    """Today's packages for `dependencies`, or those of its package-lock.json.

    They are for x86-64 Linux and the Node.js among the packages `node`, or else Debian's.
    """
    if not dependencies.names:
        return ()
    with step(f"resolving {', '.join(dependencies.names)}"), tempfile.TemporaryDirectory() as tmp:
        lock = Path(tmp, "package-lock.json")
        Path(tmp, FILE).write_text(json.dumps(dependencies.tables))
        if dependencies.lock:
            lock.write_text(dependencies.lock, "utf-8")
        arguments = ("install", "--package-lock-only", "--package-lock", "--lockfile-version=3")
        platform = (f"--{key}={ours}" for key, ours in _PLATFORM.items())
        version = next((p.version for p in node if p.name == "nodejs"), _DEBIANS_VERSION)
        _npm(*arguments, *platform, folder=Path(tmp), subject=str(dependencies.file), on=version)
        entries = json.loads(lock.read_bytes())["packages"]
    return tuple(sorted(_package(f, entry) for f, entry in entries.items() if f and _runs(entry)))


def _runs(entry: dict[str, Any]) -> bool:
    """Whether a zygote needs this entry of npm's lock file as a download of its own."""
    for key, ours in _PLATFORM.items():
        listed = entry.get(key, [])
        listed = [listed] if isinstance(listed, str) else listed
        allowed = [name for name in listed if not name.startswith("!")]
        if f"!{ours}" in listed or (allowed and not {ours, "any"} & set(allowed)):
            return False
    return not entry.get("dev") and not entry.get("inBundle")


def _package(folder: str, entry: dict[str, Any]) -> Package:
    name = entry.get("name") or folder.rpartition("node_modules/")[2]
    digests = (d for d in entry.get("integrity", "").split() if d.startswith("sha512-"))
    package = Package(folder, f"{name}@{entry.get('version')}", next(digests, ""))
    if not all(re.fullmatch(SPELLINGS[key], text, re.ASCII) for key, text in vars(package).items()):
        raise WalletError(f"{name} is not a registry's package with a SHA-512, so cannot be pinned")
    return package


def tree(packages: Sequence[Package]) -> Tree:
    """The packages' files, laid out as in a zygote."""
    files: Tree = {}
    for package, tarball in zip(packages, download(packages), strict=True):
        with tarfile.open(tarball) as archive:
            for path, member in members(archive):
                if content := archive.extractfile(member):
                    file = File(content.read(), bool(member.mode & 0o100))
                    files[f"{package.folder}/{path}"] = file
    return files


def members(archive: tarfile.TarFile) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """As npm takes them: regular files only, without the one folder that holds them all."""
    for member in archive:
        path = [part for part in member.name.split("/") if part not in ("", ".")][1:]
        if member.isfile() and path:
            yield "/".join(path), member


def download(packages: Sequence[Package]) -> list[Path]:
    """The packages' tarballs, fetched once and checked against their hashes."""
    _prefetch(packages)
    return [_download(package) for package in packages]


def _prefetch(packages: Sequence[Package]) -> None:
    """Fill the cache with one npm, which takes far longer to start than to fetch a package."""
    stored = home("cache", "npm")
    missing = {p.release for p in packages if not (stored / content_key(p.integrity)).is_dir()}
    if len(missing) > 1:
        with step(f"downloading {len(missing)} npm packages"), tempfile.TemporaryDirectory() as tmp:
            _npm("pack", *sorted(missing), folder=Path(tmp), subject=FILE)
            for file in Path(tmp).iterdir():
                cached("npm", content_key(_integrity(file)), partial(_keep, file))


def _download(package: Package) -> Path:
    def fetch(folder: Path) -> None:
        with step(f"downloading {package.release}"):
            _npm("pack", package.release, folder=folder, subject=package.release)
        (file,) = folder.iterdir()
        if _integrity(file) != package.integrity:
            raise WalletError(f"the download of {package.release} does not have the pinned hash")
        _keep(file, folder)

    return cached("npm", content_key(package.integrity), fetch) / _TARBALL


def _integrity(file: Path) -> str:
    return f"sha512-{base64.b64encode(hashlib.sha512(file.read_bytes()).digest()).decode()}"


def _keep(file: Path, folder: Path) -> None:
    shutil.move(file, folder / _TARBALL)


def install_node(node: Sequence[conda.Package] = ()) -> Path:
    """The cached root that has just this Node.js, or else npm's. It runs from there."""
    node = node or _WITH_NPM.resolve()

    def build(root: Path) -> None:
        with step(f"unpacking Node.js ({len(node)} packages)"):
            conda.unpack(node, root)

    return cached("nodejs", content_key(*conda.UNPACKERS, *(p.sha256 for p in node)), build)


def _npm(*arguments: str, folder: Path, subject: str, on: str | None = None) -> None:
    prefix = install_node() / conda.PREFIX
    options = ["--import", _AS_VERSION % on] if on else []
    npm = (f"{prefix}/bin/node", *options, f"{prefix}/lib/node_modules/npm/bin/npm-cli.js")
    given = {name.upper() for name in os.environ}
    env = {k: file for k, file in _MACHINES_FILES.items() if k not in given and Path(file).exists()}
    # npm would run the build scripts of a dependency that it clones, so it gets no git.
    flags = ("--ignore-scripts", "--git=false", "--no-audit", "--no-fund", "--no-update-notifier")
    try:
        run(*npm, *arguments, *flags, f"--prefix={folder}", cwd=folder, env=env)
    except WalletError as error:
        causes = re.findall(r"^npm (?:error|ERR!) (?!code |errno |syscall )(.+)", str(error), re.M)
        raise WalletError(f"{subject}: npm says: {causes[0] if causes else error}") from error
