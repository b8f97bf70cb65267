"""Debian's or conda-forge's CPython as a zygote's root file system, and as a tool on this machine.

Bytecode and the choice of wheels come from that very interpreter, so that neither depends on the
Python that runs Wallet.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wallet._build import conda, debian, rootfs
from wallet._build.cache import cached, content_key
from wallet._system.progress import step
from wallet._system.tools import run

_DEBIANS = "3.11"
SOURCES = rootfs.SOURCES / "python"
_PRECOMPILE = SOURCES / "precompile.py"


@dataclass(frozen=True)
class Interpreter:
    """The CPython `version`, such as "3.13", in the root file system `root`.

    Its other paths start from `root`.
    """

    root: Path
    version: str

    @property
    def is_debians(self) -> bool:
        return self.version == _DEBIANS

    @property
    def prefix(self) -> str:
        return "usr" if self.is_debians else conda.PREFIX

    @property
    def program(self) -> str:
        return f"{self.prefix}/bin/python{self.version}"

    @property
    def library(self) -> str:
        """The folder of the standard library."""
        return f"{self.prefix}/lib/python{self.version}"

    @property
    def site_packages(self) -> str:
        """The folder for wheels."""
        if self.is_debians:
            return f"usr/local/lib/python{self.version}/dist-packages"
        return f"{self.library}/site-packages"

    def loader(self) -> list[str]:
        """What goes before a program of `root` to run it here, with the libraries of `root`."""
        system, user = (self.root / folder / "x86_64-linux-gnu" for folder in ("lib", "usr/lib"))
        private = (user / name for name in ("blas", "lapack", "pulseaudio"))
        folders = (system, user, user.parent, *private)
        path = os.pathsep.join(map(str, folders))
        return [str(system / "ld-linux-x86-64.so.2"), "--library-path", path]

    def command(self, *arguments: str | Path) -> list[str | Path]:
        """The command that runs it here, with its own C library and standard library only."""
        inherited = [f"--unset={name}" for name in os.environ if name.startswith("PYTHON")]
        return [
            *("env", *inherited, f"PYTHONHOME={self.root / self.prefix}", "PYTHONHASHSEED=0"),
            *self.loader(),
            *(self.root / self.program, "-BPS", "-Xutf8", *arguments),
        ]

    def precompile(self, folder: Path) -> dict[str, str]:
        """Add bytecode to the sources under `folder`, which stands for a zygote's root.

        Returns the syntax error of each file that has one, by its path in the zygote.
        """
        errors: dict[str, str] = json.loads(run(*self.command(_PRECOMPILE, folder)))
        return errors


def install(base: Sequence[debian.Package], runtime: Sequence[conda.Package]) -> Interpreter:
    """The interpreter in the cached root file system of these packages.

    It is Debian's, unless `runtime` has one.
    """
    release = next((package.version for package in runtime if package.name == "python"), _DEBIANS)
    version = ".".join(release.split(".")[:2])
    digests = [package.sha256 for package in base] + [package.sha256 for package in runtime]

    def build(root: Path) -> None:
        with step(f"unpacking and compiling CPython {version} ({len(digests)} packages)"):
            rootfs.unpack(base, root)
            conda.unpack(runtime, root)
            Interpreter(root, version).precompile(root)

    builders = (Path(__file__), *conda.UNPACKERS, Path(rootfs.__file__), _PRECOMPILE)
    key = content_key(*builders, *digests)
    return Interpreter(cached("cpython", key, build), version)
