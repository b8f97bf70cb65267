"""Files in buckets, with the methods of SeBS's `storage`."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from .sealing import CHUNK, Name
from .store import Store

StrPath = str | os.PathLike[str]


class Objects:
    """A bucket needs no creating. A key is any text, in which "/" parts folders."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @staticmethod
    def unique_name(name: str) -> str:
        stem, extension = posixpath.splitext(name)
        return f"{stem}.{os.urandom(4).hex()}{extension}"

    def upload(self, bucket: str, file: str, filepath: StrPath, unique_name: bool = True) -> str:
        """Store the file `filepath`, and return its key: `file`, with a random part by default."""
        with open(filepath, "rb") as stream:
            return self.upload_stream(bucket, file, stream, unique_name)

    def upload_stream(
        self, bucket: str, file: str, bytes_data: BinaryIO, unique_name: bool = True
    ) -> str:
        """As `upload`, for a binary file: all of it if it can seek, wherever it stands."""
        key = self.unique_name(file) if unique_name else file
        if bytes_data.seekable():
            bytes_data.seek(0)
        self._store.write(_name(bucket, key), _pieces(bytes_data))
        return key

    def download(self, bucket: str, file: str, filepath: StrPath) -> None:
        """Write the object to `filepath`, which changes only once all of it has been checked."""
        self._store.read(_name(bucket, file), lambda pieces: _save(pieces, filepath))

    def download_stream(self, bucket: str, file: str) -> bytes:
        return self._store.read(_name(bucket, file), b"".join)

    def download_directory(self, bucket: str, prefix: str, path: StrPath) -> None:
        """Write each object in the folder `prefix`, at any depth, to `path`/its whole key."""

        def save(name: Name, pieces: Iterator[bytes]) -> None:
            if ".." in name[2:]:
                raise ValueError(f"the key {_key(name)!r} would lead out of {os.fspath(path)}")
            _save(pieces, os.path.join(path, *name[2:]))

        self._store.read_all(_folder(bucket, prefix), save)

    def sizes(self, bucket: str, prefix: str = "") -> dict[str, int]:
        """The size of each object in the folder `prefix`, by key. It reads and checks them all."""
        folder = _folder(bucket, prefix)
        return dict(sorted(self._store.read_all(folder, lambda n, p: (_key(n), sum(map(len, p))))))

    def delete(self, bucket: str, file: str) -> None:
        self._store.delete(_name(bucket, file))


def _name(bucket: str, key: str) -> Name:
    return ("object", bucket, *key.split("/"))


def _folder(bucket: str, prefix: str) -> Name:
    return _name(bucket, prefix.removesuffix("/")) if prefix else ("object", bucket)


def _key(name: Name) -> str:
    return "/".join(name[2:])


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    while (piece := file.read(CHUNK)) != b"":
        if piece is None:
            raise ValueError("the stream does not block, so its end cannot be told from a pause")
        yield piece


def _save(pieces: Iterator[bytes], target: StrPath) -> None:
    folder = os.path.dirname(os.path.abspath(target))
    os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f".{os.urandom(8).hex()}.partial")
    # A private file stays private, also while it is being written.
    mode = os.stat(target).st_mode & 0o777 if os.path.exists(target) else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(pieces)
        os.replace(partial, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise
