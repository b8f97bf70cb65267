"""Keeps an app's ciphertext in a folder on this machine."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from wallet._storage.shared.wire import MAX_FRAME, PATH, Entries, StorageError

# With it, an object and a folder can have the same name.
SUFFIX = ".object"
RESERVE = 256 << 20
FILE_RESERVE = 10_000


class Folder:
    """A `wire.Backend` in `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, path: str, pieces: Iterable[bytes]) -> None:
        target = self._file(path)
        self._check_room()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{os.urandom(8).hex()}.partial")
        try:
            with partial.open("xb") as file:
                for piece in pieces:
                    self._check_room()
                    file.write(piece)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def get(self, path: str) -> Entries:
        with suppress(FileNotFoundError), self._file(path).open("rb") as file:
            yield path, iter(lambda: file.read(MAX_FRAME), b"")

    def scan(self, path: str) -> Entries:
        for file in (self._root / path).rglob(f"*{SUFFIX}"):
            found = str(file.relative_to(self._root)).removesuffix(SUFFIX)
            if PATH.fullmatch(found):
                yield from self.get(found)

    def delete(self, path: str) -> None:
        self._file(path).unlink(missing_ok=True)

    def clear(self) -> None:
        """Remove all of the app's objects."""
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root)

    def _check_room(self) -> None:
        disk = os.statvfs(next(each for each in (self._root, *self._root.parents) if each.exists()))
        if disk.f_bavail * disk.f_frsize < RESERVE:
            raise StorageError(f"its disk has under {RESERVE >> 20} MiB free")
        # Some file systems have no fixed number of files, and give 0.
        if disk.f_files and disk.f_favail < FILE_RESERVE:
            raise StorageError(f"its disk has under {FILE_RESERVE:,} inodes free")

    def _file(self, path: str) -> Path:
        return self._root / f"{path}{SUFFIX}"
