"""Which compiler and commit built the firmware. The record is beside it, and not measured."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from wallet._build.firmware import CHECKOUT, Firmware, locate
from wallet._errors import WalletError
from wallet._system.tools import run

_RECORD = "origin.json"


@dataclass(frozen=True)
class Origin:
    """What is not known is None."""

    compiler: str | None = None
    commit: str | None = None
    # Whether the checkout differed from the commit.
    dirty: bool | None = None

    def __str__(self) -> str:
        if self.compiler is None:
            return "There is no record here of the compiler and commit that built this file."
        if self.commit is None:
            return f"Built by {self.compiler} from an unknown commit: git could not name one."
        changes = ", with uncommitted changes" if self.dirty else ""
        return f"Built by {self.compiler} from commit {self.commit}{changes}."


def record(firmware: Firmware, checkout: Path) -> None:
    """Note the origin of `firmware`, which has just been built from `checkout`."""
    compiler = run(os.environ.get("RUSTC", "rustc"), "--version", cwd=checkout).strip()
    origin = Origin(compiler, *_revision(checkout))
    text = json.dumps({_digest(firmware.igvm.read_bytes()): asdict(origin)})
    (firmware.folder / _RECORD).write_text(text + "\n")


def look_up(firmware: Firmware, igvm: bytes) -> Origin:
    """The origin of `igvm`, which is known only if the record is of these very bytes."""
    try:
        return Origin(**json.loads((firmware.folder / _RECORD).read_bytes())[_digest(igvm)])
    except (OSError, ValueError, KeyError, TypeError):
        return Origin()


def _digest(igvm: bytes) -> str:
    return hashlib.sha384(igvm).hexdigest()


def _revision(checkout: Path) -> tuple[str | None, bool | None]:
    try:
        top, commit = run("git", "rev-parse", "--show-toplevel", "HEAD", cwd=checkout).splitlines()
        changes = run("git", "status", "--porcelain", "--untracked-files=normal", cwd=checkout)
    except WalletError:
        return None, None
    # Sources that were unpacked within another repository are not of its commit.
    return (commit, bool(changes)) if checkout.samefile(top) else (None, None)


if __name__ == "__main__":
    record(locate(), CHECKOUT)
