"""Resolves, downloads and unpacks conda-forge's packages into a root file system of Debian's.

rattler chooses the packages, and the channel's index gives each one's SHA-256, which every download
must match. No package's script runs.
"""

import asyncio
import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path

import httpx

from wallet._artifacts.archive import Link, Tree
from wallet._build.cache import DAY_SECONDS, cached, content_key, is_older
from wallet._build.strip import strip
from wallet._errors import WalletError
from wallet._system import files
from wallet._system.home import home
from wallet._system.locks import locked
from wallet._system.progress import step

PREFIX = "var/lang"  # where AWS Lambda has its runtimes
# How each field of a Package is spelled. They become parts of paths and URLs.
SPELLINGS = {
    "archive": r"(linux-64|noarch)/\w[\w.-]*-[\w.+!]+-[\w.+]+\.(conda|tar\.bz2)",
    "sha256": r"[0-9a-f]{64}",
}
# What decides the files that `unpack` writes, for a cache's key.
UNPACKERS = (Path(__file__), Path(__file__).with_stem("strip"))
_CHANNEL = "conda-forge"
_MIRROR = "WALLET_CONDA_MIRROR"
_SYSTEM = {"__glibc": "2.36", "__linux": "6.1", "__unix": "0"}  # Debian bookworm
_PATIENCE_SECONDS = 60
# A zygote takes certificates and time zones from Debian, and has no linker or display.
_LEFT_OUT = {"ca-certificates", "tzdata", "ld_impl_linux-64", "tk", "_openmp_mutex", "libpython"}
_FROM_DEBIAN: Tree = {
    f"{PREFIX}/share/zoneinfo": Link("/usr/share/zoneinfo"),
    f"{PREFIX}/ssl/cert.pem": Link("/etc/ssl/certs/ca-certificates.crt"),
    f"{PREFIX}/ssl/certs": Link("/etc/ssl/certs"),
}
# What only compilers, terminals and readers of manuals use.
_UNREAD = re.compile(
    rf"{PREFIX}/((include|man|compiler_compat|lib/(cmake|pkgconfig|terminfo)|ssl/certs"
    r"|share/(doc|info|man|terminfo))(/.*)?|.*\.a)"
)
# A process gets whichever library of one name it loads first, and a runtime needs conda-forge's.
# So Debian's give way to these, which are newer and keep all of the older interface.
_NEWER = re.compile(
    r"(?:usr/)?lib/x86_64-linux-gnu/(lib(brotli[a-z]+|cares|crypto|expat|ffi|gcc_s|lzma|nghttp2"
    r"|ssl|stdc\+\+|uuid|uv|z|zstd)\.so\.\d+)(\.[\d.]+)?"
)


@dataclass(frozen=True, order=True)
class Package:
    """One package, as a lock file pins it. `archive` is relative to the channel."""

    archive: str
    sha256: str

    @property
    def name(self) -> str:
        return self.archive.partition("/")[2].rsplit("-", 2)[0]

    @property
    def version(self) -> str:
        return self.archive.rsplit("-", 2)[1]


def mirror() -> str:
    """WALLET_CONDA_MIRROR, or else the address at which rattler knows the channel."""
    from rattler import Channel  # slow to load, and most builds have all that they need

    return (os.environ.get(_MIRROR) or Channel(_CHANNEL).base_url).rstrip("/")


def resolve(wanted: str) -> tuple[Package, ...]:
    """The package that matches `wanted`, such as "nodejs 24.*", and those that it needs to run.

    They are those of at most a day ago.
    """
    key = content_key(Path(__file__), wanted, os.environ.get(_MIRROR, ""))
    file = home("cache", "conda-index") / f"{key}.resolved"
    with locked(file.with_suffix(".lock")):
        if is_older(file, DAY_SECONDS):
            # In a thread, because the caller's may have an event loop already.
            with step(f"fetching the index of {_CHANNEL}"), ThreadPoolExecutor(1) as pool:
                found = pool.submit(asyncio.run, _solve(wanted, file.parent)).result()
            files.write(file, json.dumps([astuple(p) for p in found]).encode(), "list of packages")
        return tuple(Package(*fields) for fields in json.loads(file.read_bytes()))


async def _solve(wanted: str, cache: Path) -> list[Package]:
    import rattler
    from rattler import exceptions

    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in _SYSTEM.items()
    ]
    try:
        records = await rattler.solve(
            [mirror()],
            [wanted],
            rattler.Gateway(cache, client=rattler.Client(timeout=_PATIENCE_SECONDS)),
            ["linux-64", "noarch"],
            virtual_packages=system,
            channel_relations="disabled",
        )
    except exceptions.SolverError as error:
        raise WalletError(f"{_CHANNEL} has no {wanted} for Debian bookworm. {error}") from error
    except (exceptions.GatewayError, exceptions.InvalidChannelError) as error:
        raise WalletError(
            f"cannot fetch the index of {_CHANNEL}. {_MIRROR} names another mirror. {error}"
        ) from error
    by_name = {record.name.normalized: record for record in records}
    needed = [wanted.split()[0]]
    for name in needed:
        more = {re.split(r"[^\w.-]", line)[0] for line in by_name[name].depends}
        needed += (more & by_name.keys()) - _LEFT_OUT - set(needed)
    packages = [
        Package(f"{record.subdir}/{record.file_name}", (record.sha256 or b"").hex())
        for record in map(by_name.__getitem__, needed)
    ]
    for package in packages:
        if not all(re.fullmatch(SPELLINGS[k], value) for k, value in vars(package).items()):
            raise WalletError(f"the index of {_CHANNEL} has a bad entry for {package.archive}")
    return sorted(packages)


def download(package: Package) -> Path:
    """The package's file, fetched once and checked against its digest."""
    name = "package.conda" if package.archive.endswith(".conda") else "package.tar.bz2"
    what = f"{package.name} {package.version} from {_CHANNEL}"

    def fetch(folder: Path) -> None:
        url, digest = f"{mirror()}/{package.archive}", hashlib.sha256()
        try:
            with (
                httpx.stream("GET", url, follow_redirects=True, timeout=_PATIENCE_SECONDS) as reply,
                (folder / name).open("wb") as file,
            ):
                if not reply.is_success:
                    raise httpx.HTTPError(f"The mirror's answer is {reply.status_code}")
                for part in reply.iter_bytes():
                    digest.update(part)
                    file.write(part)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise WalletError(
                f"cannot download {what}. {_MIRROR} names another mirror, and `wallet build "
                f"--update-debian` pins today's version. {error}"
            ) from error
        if digest.hexdigest() != package.sha256:
            raise WalletError(f"the download of {what} does not have the pinned hash")

    return cached("conda", package.sha256, fetch) / name


def unpack(packages: Iterable[Package], root: Path) -> None:
    """Put the packages' files under `root`, to run from /PREFIX once `root` is the root."""
    for package in packages:
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            _extract(package, folder := Path(scratch, "package"))
            for entry in json.loads((folder / "info/paths.json").read_bytes())["paths"]:
                # A zygote's bytecode names its sources by their paths there, so it is made anew.
                if entry.get("path_type") != "directory" and not entry["_path"].endswith(".pyc"):
                    _place(package, entry, folder, root / PREFIX)
            if (licences := folder / "info/licenses").is_dir():
                shutil.copytree(licences, root / "usr/share/licenses" / _CHANNEL / package.name)


def _extract(package: Package, folder: Path) -> None:
    from rattler import exceptions, package_streaming

    file = download(package)
    try:
        package_streaming.extract(file, folder)
    except (exceptions.ExtractError, OSError) as error:
        raise WalletError(f"cannot unpack {package.archive}: {error}") from error


def _place(package: Package, entry: dict[str, str], folder: Path, prefix: Path) -> None:
    """Copy one file, which `entry` of the package's paths.json describes."""
    source, target = folder / entry["_path"], prefix / entry["_path"]
    for path, top in ((source, folder), (target, prefix)):
        if not path.parent.resolve().is_relative_to(top.resolve()):
            raise WalletError(f"{package.archive} has a file outside its folder: {entry['_path']}")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if source.is_symlink():
        target.symlink_to(source.readlink())
        return
    content = source.read_bytes()
    if placeholder := entry.get("prefix_placeholder"):
        content = _relocated(content, placeholder.encode(), entry.get("file_mode") == "binary")
    target.write_bytes(content)
    target.chmod(0o755 if source.stat().st_mode & stat.S_IXUSR else 0o644)
    strip(target)


def _relocated(content: bytes, placeholder: bytes, is_binary: bool) -> bytes:
    """`content` with PREFIX for the folder in which it was built. A program's strings stay put."""
    prefix = f"/{PREFIX}".encode()
    if not is_binary:
        return content.replace(placeholder, prefix)
    return re.sub(
        re.escape(placeholder) + rb"[^\0]*\0",
        lambda string: string[0].replace(placeholder, prefix).ljust(len(string[0]), b"\0"),
        content,
    )


def for_zygote(root: Tree) -> Tree:
    """`root` without what no function reads of these packages, and with what Debian gives them."""
    if PREFIX not in root:
        return root
    kept = {path: member for path, member in root.items() if not _UNREAD.fullmatch(path)}
    for path in root:
        if (library := _NEWER.fullmatch(path)) and (newer := f"{PREFIX}/lib/{library[1]}") in root:
            kept[path] = Link(f"/{newer}")
    return kept | _FROM_DEBIAN


def updates(pinned: Sequence[Package], current: Sequence[Package]) -> list[str]:
    """The names of the `pinned` packages of which `current` has another version."""
    versions = {package.name: package.version for package in current}
    return [p.name for p in pinned if versions.get(p.name, p.version) != p.version]
