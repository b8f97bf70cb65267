"""Resolves, downloads and unpacks Debian packages of any suite, without root.

apt does the work in a private state folder, which sees the suite with its -updates and -security.
It checks their indexes against Debian's archive keys, and an index gives each package's SHA-256,
which every download must match.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from wallet._build.cache import DAY_SECONDS, cached, content_key, is_older
from wallet._errors import WalletError
from wallet._system.home import home
from wallet._system.locks import locked
from wallet._system.progress import step
from wallet._system.tools import run

_TRUST = "signed-by=/usr/share/keyrings/debian-archive-keyring.gpg"
_MAIN_POOL, _SECURITY_POOL = "pool/main/", "pool/updates/main/"
# A snapshot's URL ends with its time.
_SNAPSHOT = re.compile(r"/[0-9]{8}(T[0-9]{6}Z)?$")


@dataclass(frozen=True, order=True)
class Package:
    """One amd64 package, as a lock file pins it. `path` is relative to its archive."""

    name: str
    version: str
    sha256: str
    path: str


@dataclass(frozen=True)
class Update:
    """A newer version of a package. It `is_security` if the security archive has one."""

    name: str
    version: str
    is_security: bool


@cache
def mirror() -> str:
    """WALLET_DEBIAN_MIRROR, or else the mirror that this machine's apt takes Debian from."""
    if chosen := os.environ.get("WALLET_DEBIAN_MIRROR"):
        return chosen.rstrip("/")
    if own := _machines_source("debian"):
        return own
    raise WalletError("apt knows no Debian mirror here: set WALLET_DEBIAN_MIRROR to one's URL")


@cache
def security_mirror() -> str:
    """WALLET_DEBIAN_SECURITY_MIRROR, or this machine's, or else the archive beside `mirror()`."""
    if chosen := os.environ.get("WALLET_DEBIAN_SECURITY_MIRROR"):
        return chosen.rstrip("/")
    beside = re.sub(r"/debian(?=(/[0-9TZ]+)?$)", "/debian-security", mirror())
    return beside if _SNAPSHOT.search(mirror()) else _machines_source("debian-security") or beside


def _machines_source(archive: str) -> str | None:
    sources = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    return next((s.rstrip("/") for s in sources.split() if s.endswith(f"/{archive}/")), None)


def resolve(suite: str, names: Sequence[str], *, dependencies: bool = True) -> list[Package]:
    """Today's versions of the packages `names` in `suite`, sorted by name.

    `dependencies` adds all that they depend on, but not Debian's essential packages as such.
    """
    action = ["install", "--no-install-recommends"] if dependencies else ["download"]
    listing = _ask(suite, "apt-get", "--print-uris", *action, "--", *names)
    return sorted(_package(line) for line in listing.splitlines())


def updates(suite: str, packages: Sequence[Package]) -> list[Update]:
    """The newest version of each of `packages` that `suite` has a newer one of."""
    pinned = {package.name: package.version for package in packages}
    found: dict[str, Update] = {}
    # NAME | VERSION | URI SUITE/main amd64 Packages, with each package's newest version first.
    for line in _ask(suite, "apt-cache", "madison", "--", *pinned).splitlines():
        name, version, source = (column.strip() for column in line.split("|"))
        if name in pinned and _is_newer(version, pinned[name]):
            first = found.get(name, Update(name, version, False))
            is_security = first.is_security or f" {suite}-security/" in source
            found[name] = Update(name, first.version, is_security)
    return list(found.values())


def existing(suite: str, names: Sequence[str]) -> set[str]:
    """Those of the packages `names` that `suite` has."""
    listing = _ask(suite, "apt-cache", "madison", "--", *names)
    return {line.partition("|")[0].strip() for line in listing.splitlines()}.intersection(names)


def _is_newer(version: str, other: str) -> bool:
    if version == other:
        return False
    return subprocess.run(["dpkg", "--compare-versions", version, "gt", other]).returncode == 0


def download(package: Package) -> Path:
    """The package's .deb file, fetched once and checked against its digest."""
    if len(package.sha256) != 64 or package.sha256.strip("0123456789abcdef"):
        raise WalletError(f"the digest pinned for {package.name} is not a SHA-256 in hex")

    def fetch(folder: Path) -> None:
        helper = ["/usr/lib/apt/apt-helper", "-o", "Acquire::Retries=3", "download-file"]
        failures = []
        for source in _sources(package):
            try:
                run(*helper, source, folder / "package.deb", f"SHA256:{package.sha256}")
            except WalletError as error:
                failures.append(error)
            else:
                return
        # An index that still lists this version would only lead to it again.
        for stamp in home("cache", "apt").glob("*/updated"):
            stamp.unlink(missing_ok=True)
        raise WalletError(
            f"cannot download {package.name} {package.version}. If Debian has replaced that "
            "version, `wallet build --update-debian` pins today's and keeps the other packages, "
            f"or set WALLET_DEBIAN_MIRROR to a snapshot that has it. {failures[0]}"
        )

    return cached("debs", package.sha256, fetch) / "package.deb"


def _sources(package: Package) -> list[str]:
    """A point release copies security updates to the main archive, so either may have the file."""
    in_main = package.path.replace(_SECURITY_POOL, _MAIN_POOL)
    in_security = in_main.replace(_MAIN_POOL, _SECURITY_POOL)
    both = [f"{mirror()}/{in_main}", f"{security_mirror()}/{in_security}"]
    return both if package.path == in_main else both[::-1]


def unpack(packages: Iterable[Package], root: Path) -> None:
    """Put the packages' files under `root`. No maintainer script runs."""
    for package in packages:
        run("dpkg-deb", "--extract", download(package), root)


def _ask(suite: str, program: str, *arguments: str) -> str:
    """What an apt `program` says that sees only `suite`, freshly indexed, and nothing installed."""
    state = home("cache", "apt", f"{suite}-{content_key(mirror(), security_mirror())}")
    options = ["-qq", "-c", str(state / "apt.conf")]
    with locked(state / "lock"):
        _configure(suite, state)
        if is_older(state / "updated", DAY_SECONDS):
            try:
                with step(f"fetching the index of Debian {suite}"):
                    run("apt-get", *options, "update", "--error-on=any")
            except WalletError as error:
                raise WalletError(
                    f"cannot fetch the index of Debian {suite}. WALLET_DEBIAN_MIRROR and "
                    f"WALLET_DEBIAN_SECURITY_MIRROR name other mirrors. {error}"
                ) from error
            (state / "updated").touch()
        return run(program, *options, *arguments, cwd=state)


def _configure(suite: str, state: Path) -> None:
    for folder in ("lists/partial", "archives/partial", "empty"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    archives = {suite: mirror()}
    if suite != "sid":  # which gets its fixes directly
        archives |= {f"{suite}-updates": mirror(), f"{suite}-security": security_mirror()}
    # An index expires, so that a mirror cannot hold fixes back. A snapshot is meant to.
    dated = " check-valid-until=no" if _SNAPSHOT.search(mirror()) else ""
    sources = "".join(
        f"deb [arch=amd64 {_TRUST}{dated}] {url} {name} main\n" for name, url in archives.items()
    )
    # apt makes its cache anew whenever one of these two is touched.
    for file, text in ((state / "status", ""), (state / "sources.list", sources)):
        if not file.exists() or file.read_text() != text:
            file.write_text(text)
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


def _package(line: str) -> Package:
    """Read a line of `apt-get --print-uris`: 'URI' NAME_VERSION_ARCH.deb SIZE SHA256:DIGEST."""
    uri, file, _size, digest = shlex.split(line)
    name, version, _architecture = unquote(file).split("_")
    path = unquote(uri[uri.rindex("/pool/") + 1 :])
    return Package(name, version, digest.removeprefix("SHA256:"), path)
