"""Keeps an app's ciphertext in a folder on this machine."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from wallet._storage.shared.wire import MAX_FRAME, PATH, Entry, StorageError

# With it, an object and a folder can have the same name.
SUFFIX = ".object"
RESERVE = 256 << 20


class Folder:
    """A `wire.Backend` in `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, path: str, pieces: Iterable[bytes]) -> None:
        target = self._file(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{os.urandom(8).hex()}.partial")
        try:
            with partial.open("xb") as file:
                for piece in pieces:
                    if shutil.disk_usage(self._root).free < RESERVE:
                        raise StorageError(f"its disk has under {RESERVE >> 20} MiB free")
                    file.write(piece)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def get(self, path: str) -> Iterator[Entry]:
        with suppress(FileNotFoundError), self._file(path).open("rb") as file:
            yield path, iter(lambda: file.read(MAX_FRAME), b"")

    def scan(self, path: str) -> Iterator[Entry]:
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

    def _file(self, path: str) -> Path:
        return self._root / f"{path}{SUFFIX}"
