"""Debian's CPython as a zygote's root file system, and as a tool on this machine.

Bytecode and the choice of wheels come from that very interpreter, so that neither depends on the
Python that runs Wallet.
"""

import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wallet._build import debian
from wallet._build.cache import cached, content_key
from wallet._errors import WalletError
from wallet._progress import step
from wallet._tools import run

SUITE = "bookworm"
PROGRAM = "usr/bin/python3.11"
SITE_PACKAGES = "usr/local/lib/python3.11/dist-packages"
SOURCES = Path(__file__).parents[3] / "zygotes" / "python"

# Binary wheels count on libstdc++; `subprocess`, `zoneinfo` and `socket` on the others.
_PACKAGES = ("python3.11", "libstdc++6", "dash", "coreutils", "tzdata", "netbase")
# Only maintainer scripts use these, and none runs.
_INSTALLERS = ("dpkg", "debconf")
_UNREAD = ("bash-completion", "doc", "info", "lintian", "locale", "man", "zoneinfo/right")
_PRECOMPILE = SOURCES / "precompile.py"


class UnknownPackage(WalletError):
    """Debian has no package of a name that the provider gave."""


@dataclass(frozen=True)
class Interpreter:
    """The CPython in the root file system `root`."""

    root: Path

    def command(self, *arguments: str | Path) -> list[str | Path]:
        """The command that runs it here, with its own C library and standard library only."""
        libraries = [self.root / folder / "x86_64-linux-gnu" for folder in ("lib", "usr/lib")]
        inherited = [f"--unset={name}" for name in os.environ if name.startswith("PYTHON")]
        return [
            *("env", *inherited, f"PYTHONHOME={self.root}/usr", "PYTHONHASHSEED=0"),
            *(libraries[0] / "ld-linux-x86-64.so.2", "--library-path"),
            os.pathsep.join(map(str, libraries)),
            *(self.root / PROGRAM, "-BPS", "-Xutf8", *arguments),
        ]

    def precompile(self, folder: Path) -> dict[str, str]:
        """Add bytecode to the sources under `folder`, which stands for a zygote's root.

        Returns the syntax error of each file that has one, by its path in the zygote.
        """
        errors: dict[str, str] = json.loads(run(*self.command(_PRECOMPILE, folder)))
        return errors


def resolve(extra: Sequence[str]) -> list[debian.Package]:
    """Today's Debian packages for a Python zygote that also has the packages `extra`."""
    try:
        packages = debian.resolve(SUITE, [*_PACKAGES, *extra])
    except WalletError as error:
        if name := re.search(r"(?:locate package |E: Package ')([^\s']+)", str(error)):
            raise UnknownPackage(f"Debian {SUITE} has no package {name[1]}") from error
        raise
    return [p for p in packages if p.name not in _INSTALLERS or p.name in extra]


def install(packages: Sequence[debian.Package]) -> Interpreter:
    """The interpreter in the cached root file system of `packages`."""

    def build(root: Path) -> None:
        with step(f"unpacking and compiling Debian's CPython ({len(packages)} packages)"):
            debian.unpack(packages, root)
            _drop_unread(root)
            Interpreter(root).precompile(root)

    key = content_key(Path(__file__), _PRECOMPILE, *(package.sha256 for package in packages))
    return Interpreter(cached("cpython", key, build))


def _drop_unread(root: Path) -> None:
    """Remove manuals and translations. The licences stay, since images get passed on."""
    share = root / "usr/share"
    (share / "licenses").mkdir(exist_ok=True)
    for licence in share.glob("doc/*/copyright"):
        if not licence.is_symlink() and not licence.parent.is_symlink():
            licence.rename(share / "licenses" / licence.parent.name)
    for name in _UNREAD:
        shutil.rmtree(share / name, ignore_errors=True)
