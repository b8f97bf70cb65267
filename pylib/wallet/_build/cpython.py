"""Debian's CPython as a zygote's root file system, and as a tool on this machine.

Bytecode and the choice of wheels come from that very interpreter, so that neither depends on the
Python that runs Wallet.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wallet._build import debian, rootfs
from wallet._build.cache import cached, content_key
from wallet._system.progress import step
from wallet._system.tools import run

PROGRAM = "usr/bin/python3.11"
SITE_PACKAGES = "usr/local/lib/python3.11/dist-packages"
SOURCES = rootfs.SOURCES / "python"
_PRECOMPILE = SOURCES / "precompile.py"


@dataclass(frozen=True)
class Interpreter:
    """The CPython in the root file system `root`."""

    root: Path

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
            *("env", *inherited, f"PYTHONHOME={self.root}/usr", "PYTHONHASHSEED=0"),
            *self.loader(),
            *(self.root / PROGRAM, "-BPS", "-Xutf8", *arguments),
        ]

    def precompile(self, folder: Path) -> dict[str, str]:
        """Add bytecode to the sources under `folder`, which stands for a zygote's root.

        Returns the syntax error of each file that has one, by its path in the zygote.
        """
        errors: dict[str, str] = json.loads(run(*self.command(_PRECOMPILE, folder)))
        return errors


def install(packages: Sequence[debian.Package]) -> Interpreter:
    """The interpreter in the cached root file system of `packages`."""

    def build(root: Path) -> None:
        with step(f"unpacking and compiling Debian's CPython ({len(packages)} packages)"):
            rootfs.unpack(packages, root)
            Interpreter(root).precompile(root)

    builders = (Path(__file__), Path(rootfs.__file__), _PRECOMPILE)
    key = content_key(*builders, *(package.sha256 for package in packages))
    return Interpreter(cached("cpython", key, build))
