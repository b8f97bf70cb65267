"""A cache of folders under WALLET_HOME/cache, keyed by their inputs and shared by processes."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from wallet._errors import WalletError
from wallet._system.home import home
from wallet._system.locks import locked
from wallet._system.progress import note

DAY_SECONDS = 24 * 3600
_WEEK_SECONDS = 7 * DAY_SECONDS


def content_key(*inputs: str | bytes | Path) -> str:
    """A name for these inputs. A path stands for its contents, wherever it is."""
    digest = hashlib.sha256()
    for item in inputs:
        if isinstance(item, Path):
            item = _contents(item)
        digest.update(hashlib.sha256(item.encode() if isinstance(item, str) else item).digest())
    return digest.hexdigest()[:32]


def _contents(path: Path) -> str | bytes:
    if path.is_dir():
        children = sorted(child for child in path.iterdir() if child.name != "__pycache__")
        return content_key(*(part for child in children for part in (child.name, child)))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def cached(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """The folder cache/`kind`/`key`. If it is missing, `build` fills an empty folder first.

    The folder appears whole or not at all, and must not be changed afterwards.
    """
    folder = home("cache", kind) / key
    if folder.is_dir():
        return folder
    with locked(folder.with_name(f"{key}.lock")):
        if not folder.is_dir():
            partial = folder.with_name(f"{key}.partial")
            shutil.rmtree(partial, ignore_errors=True)  # left by a build that was killed
            partial.mkdir()
            try:
                build(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def is_older(file: Path, seconds: float) -> bool:
    """Whether `file` is missing, or was last written more than `seconds` ago."""
    return not file.exists() or time.time() - file.stat().st_mtime > seconds


def renew_daily(file: Path, what: str, renew: Callable[[], None]) -> None:
    """Have `renew` write `file` again if it is a day old. Offline, it serves for another day."""
    if is_older(file, DAY_SECONDS):
        try:
            renew()
        except WalletError as error:
            note(f"{what} may lack security updates: {str(error).partition('. ')[0]}")
            file.touch()


def prune(keep: Path) -> None:
    """Mark the cached folder `keep` as used, and delete those of its kind unused for a week."""
    mark_used(keep)
    for folder in keep.parent.iterdir():
        with suppress(OSError):  # another process is building or pruning it
            if folder.is_dir() and time.time() - folder.stat().st_mtime > _WEEK_SECONDS:
                # Renamed first, so that what an interrupted run leaves is not taken for whole.
                shutil.rmtree(folder.rename(folder.with_name(f"{os.urandom(8).hex()}.pruned")))
                folder.with_name(f"{folder.name}.lock").unlink()


def mark_used(folder: Path) -> None:
    """Keep a cached `folder` for another week, if it is still there."""
    with suppress(OSError):
        os.utime(folder)
