"""Finds the Gramine that is installed on this machine, and the files that a zygote takes of it."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from wallet._errors import WalletError

VARIABLE = "WALLET_GRAMINE"
PROGRAM = "gramine-direct"
# What the LibOS does for Gramine rests on how that version keeps its ids and clocks.
VERSION = "1.9"
PAL, LIBOS, GLIBC = "direct/libpal.so", "libsysdb.so", "runtime/glibc"

_MAX_SCRIPT = 64 << 10
_ADVICE = (
    f"Install Gramine {VERSION} (https://gramine.readthedocs.io/en/stable/installation.html), "
    f"and put its {PROGRAM} on PATH or name that file in {VARIABLE}"
)


class NotInstalled(WalletError):
    """This machine has no Gramine, and none is named."""


@dataclass(frozen=True)
class Installed:
    """The Gramine whose libraries are in `folder`. `files` has the SHA-256 of each one to take."""

    folder: Path
    files: dict[str, str]

    @property
    def glibc(self) -> list[str]:
        """The names of its glibc's files. There are none if it was built without."""
        return [Path(name).name for name in self.files if name.startswith(GLIBC)]


def find() -> Installed:
    named = os.environ.get(VARIABLE)
    if not (program := named or shutil.which(PROGRAM)):
        raise NotInstalled(f"Gramine is not installed. {_ADVICE}")
    try:
        folder = _folder(Path(program))
        glibc = (file.name for file in sorted((folder / GLIBC).glob("*.so.[0-9]")))
        names = [PAL, LIBOS, *(f"{GLIBC}/{name}" for name in glibc if "_gramine" not in name)]
        return Installed(folder, {name: _digest(folder / name) for name in names})
    except OSError as error:
        raise WalletError(
            f"cannot use the Gramine of {program}: {error.filename}: {error.strerror}. {_ADVICE}"
        ) from error


def _folder(program: Path) -> Path:
    """`program` is a script, into which Gramine's build has written its version and its place."""
    script = b""
    if not program.exists() or program.is_file():
        with program.open("rb") as file:
            script = file.read(_MAX_SCRIPT)
    version = re.search(rb'"Gramine ([\w.~+-]+) ', script)
    place = re.search(rb"^HOST_PAL_PATH='?(/[^\0\r\n]*)/direct'?$", script, re.MULTILINE)
    if not (version and place):
        raise WalletError(f"{program} is not Gramine's {PROGRAM}. {_ADVICE}")
    if (found := version[1].decode()).split(".")[:2] != VERSION.split("."):
        raise WalletError(f"{program} is of Gramine {found}. {_ADVICE}")
    return Path(os.path.normpath(os.fsdecode(place[1])))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
