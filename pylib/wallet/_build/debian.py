"""Resolves, downloads and unpacks Debian packages of any suite, without root.

apt does the work in a private state folder. It checks the suite's index against Debian's archive
keys, and the index gives each package's SHA-256, which every download must match.
"""

import os
import shlex
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from wallet._build.cache import cached, content_key
from wallet._errors import WalletError
from wallet._system.home import home
from wallet._system.locks import locked
from wallet._system.progress import step
from wallet._system.tools import run

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_INDEX_LIFETIME_SECONDS = 24 * 3600


@dataclass(frozen=True, order=True)
class Package:
    """One amd64 package, as a lock file pins it. `path` is relative to any Debian mirror."""

    name: str
    version: str
    sha256: str
    path: str


@cache
def mirror() -> str:
    """WALLET_DEBIAN_MIRROR, or else the mirror that this machine's apt takes Debian from."""
    if chosen := os.environ.get("WALLET_DEBIAN_MIRROR"):
        return chosen.rstrip("/")
    sources = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    for source in sources.split():
        if source.endswith("/debian/"):
            return source.rstrip("/")
    raise WalletError("apt knows no Debian mirror here: set WALLET_DEBIAN_MIRROR to one's URL")


def resolve(suite: str, names: Sequence[str], *, dependencies: bool = True) -> list[Package]:
    """Today's versions of the packages `names` in `suite`, sorted by name.

    `dependencies` adds all that they depend on, but not Debian's essential packages as such.
    """
    state = home("cache", "apt", f"{suite}-{content_key(mirror())}")
    action = ["install", "--no-install-recommends"] if dependencies else ["download"]
    with locked(state / "lock"):
        apt = _apt(suite, state)
        listing = run(*apt, "--print-uris", *action, "--", *names, cwd=state)
    return sorted(_package(line) for line in listing.splitlines())


def download(package: Package) -> Path:
    """The package's .deb file, fetched once and checked against its digest."""
    if len(package.sha256) != 64 or package.sha256.strip("0123456789abcdef"):
        raise WalletError(f"the digest pinned for {package.name} is not a SHA-256 in hex")

    def fetch(folder: Path) -> None:
        source, digest = f"{mirror()}/{package.path}", f"SHA256:{package.sha256}"
        helper = ["/usr/lib/apt/apt-helper", "-o", "Acquire::Retries=3", "download-file"]
        try:
            run(*helper, source, folder / "package.deb", digest)
        except WalletError as error:
            raise WalletError(
                f"cannot download {package.name} {package.version}. If Debian has replaced that "
                f"version, set WALLET_DEBIAN_MIRROR to a snapshot that has it. {error}"
            ) from error

    return cached("debs", package.sha256, fetch) / "package.deb"


def unpack(packages: Iterable[Package], root: Path) -> None:
    """Put the packages' files under `root`. No maintainer script runs."""
    for package in packages:
        run("dpkg-deb", "--extract", download(package), root)


def _apt(suite: str, state: Path) -> list[str]:
    """An apt-get command that sees only `suite`, with a fresh index and nothing installed."""
    for folder in ("lists/partial", "archives/partial", "empty"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    (state / "sources.list").write_text(
        f"deb [arch=amd64 signed-by={_KEYRING}] {mirror()} {suite} main\n"
    )
    # The machine's own settings still apply, for its proxy; its hooks and extra indexes do not.
    (state / "apt.conf").write_text(f"""
        Dir::State "{state}"; Dir::State::status "{state}/status"; Dir::Cache "{state}";
        Dir::Cache::pkgcache "pkgcache.bin"; Dir::Cache::srcpkgcache "";
        Dir::Etc::sourcelist "{state}/sources.list"; Dir::Etc::sourceparts "{state}/empty";
        Dir::Etc::preferences "{state}/empty/none"; Dir::Etc::preferencesparts "{state}/empty";
        #clear APT::Update; #clear APT::Architectures; #clear APT::Default-Release;
        #clear Acquire::IndexTargets::deb::DEP-11; #clear Acquire::IndexTargets::deb::DEP-11-icons;
        #clear Acquire::IndexTargets::deb::DEP-11-icons-small;
        APT::Architecture "amd64"; APT::Get::AllowUnauthenticated "false";
        Acquire::AllowInsecureRepositories "false"; Acquire::ForceHash "SHA256";
        Acquire::Languages "none"; Acquire::Retries "3"; Debug::NoLocking "true";
    """)
    apt = ["apt-get", "-qq", "-c", str(state / "apt.conf")]
    stamp = state / "updated"
    if not stamp.exists() or time.time() - stamp.stat().st_mtime > _INDEX_LIFETIME_SECONDS:
        with step(f"fetching the index of Debian {suite}"):
            run(*apt, "update", "--error-on=any")
        stamp.touch()
    return apt


def _package(line: str) -> Package:
    """Read a line of `apt-get --print-uris`: 'URI' NAME_VERSION_ARCH.deb SIZE SHA256:DIGEST."""
    uri, file, _size, digest = shlex.split(line)
    name, version, _architecture = unquote(file).split("_")
    path = unquote(uri[uri.rindex("/pool/") + 1 :])
    return Package(name, version, digest.removeprefix("SHA256:"), path)
