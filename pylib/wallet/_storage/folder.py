"""Keeps an app's ciphertext in a folder on this machine."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from wallet._sealed_store import versions
from wallet._sealed_store.wire import HEAD, MAX_FRAME, PATH, Entries, StorageError

# With it, an object and a folder can have the same name.
SUFFIX = ".object"
RESERVE = 256 << 20
FILE_RESERVE = 10_000
_TRIES = 100


class Folder:
    """A `wire.Backend` in `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, path: str, pieces: Iterable[bytes], condition: str = "") -> bool:
        target = self._file(path)
        self._check_room()
        partial = target.with_name(f"{os.urandom(8).hex()}.partial")
        try:
            with _open(partial, "xb") as file:
                for piece in pieces:
                    self._check_room()
                    file.write(piece)
                file.flush()
                os.fsync(file.fileno())
            with self._locked(target):
                if not versions.meets(_start(target, versions.HEADER), condition):
                    return False
                partial.replace(target)
                _sync(target.parent)
            return True
        finally:
            self._remove(partial)

    def get(self, path: str) -> Entries:
        with suppress(FileNotFoundError), self._file(path).open("rb") as file:
            yield path, iter(lambda: file.read(MAX_FRAME), b"")

    def head(self, path: str) -> Entries:
        if (start := _start(self._file(path), HEAD)) is not None:
            yield path, iter([start])

    def scan(self, path: str) -> Entries:
        for found in self.paths(f"{path}/"):
            yield from self.get(found)

    def paths(self, folder: str = "") -> Iterator[str]:
        """Those that start with `folder`, which is empty or ends in a slash."""
        for parent, _, names in os.walk(self._root / folder, onerror=_unless_gone):
            for name in names:
                found = str(Path(parent, name).relative_to(self._root)).removesuffix(SUFFIX)
                if PATH.fullmatch(found):
                    yield found

    def delete(self, path: str) -> None:
        if (target := self._file(path)).exists():
            with self._locked(target):
                target.unlink(missing_ok=True)
                _sync(target.parent)

    def clear(self) -> None:
        """Remove all of the app's objects."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root)

    @contextmanager
    def _locked(self, target: Path) -> Iterator[None]:
        """No other stream, of this node or another, changes `target` meanwhile."""
        lock = target.with_suffix(".lock")
        while True:
            with _open(lock, "ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                # Each holder removes the file, and a lock on a removed file keeps nobody out.
                try:
                    if not os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                        continue
                except FileNotFoundError:
                    continue
                try:
                    yield
                finally:
                    self._remove(lock)
                return

    def _remove(self, file: Path) -> None:
        """The folders that this leaves empty go too, or each key ever used would keep an inode."""
        file.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in file.relative_to(self._root).parents[:-1]:
                (self._root / folder).rmdir()

    def _check_room(self) -> None:
        disk = os.statvfs(next(each for each in (self._root, *self._root.parents) if each.exists()))
        if disk.f_bavail * disk.f_frsize < RESERVE:
            raise StorageError(f"its disk has under {RESERVE >> 20} MiB free")
        # Some file systems have no fixed number of files, and give 0.
        if disk.f_files and disk.f_favail < FILE_RESERVE:
            raise StorageError(f"its disk has under {FILE_RESERVE:,} inodes free")

    def _file(self, path: str) -> Path:
        return self._root / f"{path}{SUFFIX}"


def _start(file: Path, length: int) -> bytes | None:
    with suppress(FileNotFoundError), file.open("rb") as stream:
        return stream.read(length)
    return None


def _sync(folder: Path) -> None:
    """Make a change of the names in `folder` outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _unless_gone(error: OSError) -> None:
    """A folder that cannot be read must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError):
        raise error


def _open(file: Path, mode: Literal["xb", "ab"]) -> BinaryIO:
    """Another stream may remove a folder of its path for as long as that is empty."""
    for _ in range(_TRIES):
        with suppress(FileNotFoundError, FileExistsError):
            missing = [folder for folder in file.parents if not folder.exists()]
            file.parent.mkdir(parents=True, exist_ok=True)
            for folder in missing:
                _sync(folder.parent)
            return file.open(mode)
    raise StorageError("its folder cannot be made")
