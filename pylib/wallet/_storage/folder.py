"""Keeps an app's ciphertext in a folder on this machine."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from wallet._sealed_store.wire import MAX_FRAME, PATH, Entries, StorageError

# With it, an object and a folder can have the same name.
SUFFIX = ".object"
RESERVE = 256 << 20
FILE_RESERVE = 10_000
_TRIES = 100


class Folder:
    """A `wire.Backend` in `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, path: str, pieces: Iterable[bytes]) -> None:
        target = self._file(path)
        self._check_room()
        partial = target.with_name(f"{os.urandom(8).hex()}.partial")
        try:
            with _create(partial) as file:
                for piece in pieces:
                    self._check_room()
                    file.write(piece)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            self._remove(partial)

    def get(self, path: str) -> Entries:
        with suppress(FileNotFoundError), self._file(path).open("rb") as file:
            yield path, iter(lambda: file.read(MAX_FRAME), b"")

    def scan(self, path: str) -> Entries:
        for folder, _, names in os.walk(self._root / path):
            for name in names:
                found = str(Path(folder, name).relative_to(self._root)).removesuffix(SUFFIX)
                if PATH.fullmatch(found):
                    yield from self.get(found)

    def delete(self, path: str) -> None:
        self._remove(self._file(path))

    def clear(self) -> None:
        """Remove all of the app's objects."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root)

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


def _create(file: Path) -> BinaryIO:
    """Another stream may remove a folder of its path for as long as that is empty."""
    for _ in range(_TRIES):
        with suppress(FileNotFoundError, FileExistsError):
            file.parent.mkdir(parents=True, exist_ok=True)
            return file.open("xb")
    raise StorageError("its folder cannot be made")
