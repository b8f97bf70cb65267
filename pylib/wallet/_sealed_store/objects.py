"""Files in buckets, with the methods of SeBS's `storage`."""

import io
import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from .sealing import CHUNK, Name, Opened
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
        self.write(bucket, key, bytes_data)
        return key

    def write(
        self, bucket: str, file: str, data: bytes | BinaryIO, *, if_version: str | None = None
    ) -> str:
        """Store bytes or a binary file under the key `file`, and return the new version.

        With `if_version`, only if the object has that version, or for "" if it does not exist.
        """
        stream = io.BytesIO(data) if isinstance(data, bytes | bytearray | memoryview) else data
        if not hasattr(stream, "seekable"):
            raise TypeError(f"an object is bytes or a binary file, not {type(data).__name__}")
        if not stream.seekable():
            return self._store.write_once(object_name(bucket, file), _pieces(stream), if_version)

        def from_the_start() -> Iterator[bytes]:
            stream.seek(0)
            return _pieces(stream)

        return self._store.write(object_name(bucket, file), from_the_start, if_version)

    def read(
        self, bucket: str, file: str, *, version: str | None = None, at_least: str | None = None
    ) -> tuple[bytes, str]:
        """The object's bytes and its version, which must be `version` and not below `at_least`."""
        return self._store.read(object_name(bucket, file), b"".join, version, at_least)

    def version(self, bucket: str, file: str) -> str:
        """The object's version, or "" if it does not exist."""
        return self._store.version(object_name(bucket, file))

    def download(
        self,
        bucket: str,
        file: str,
        filepath: StrPath,
        *,
        version: str | None = None,
        at_least: str | None = None,
    ) -> None:
        """Write the object to `filepath`, which changes only once all of it has been checked."""
        self._store.read(
            object_name(bucket, file), lambda data: _save(data, filepath), version, at_least
        )

    def download_stream(self, bucket: str, file: str) -> bytes:
        return self.read(bucket, file)[0]

    def download_directory(self, bucket: str, prefix: str, path: StrPath) -> None:
        """Write each object in the folder `prefix`, at any depth, to `path`/its whole key."""

        def save(opened: Opened) -> None:
            if ".." in (name := opened.name)[2:]:
                raise ValueError(f"the key {_key(name)!r} would lead out of {os.fspath(path)}")
            _save(opened.data, os.path.join(path, *name[2:]))

        self._store.read_all(_folder(bucket, prefix), save)

    def sizes(self, bucket: str, prefix: str = "") -> dict[str, int]:
        """The size of each object in the folder `prefix`, by key. It reads and checks them all."""
        folder = _folder(bucket, prefix)
        found = self._store.read_all(folder, lambda o: (_key(o.name), sum(map(len, o.data))))
        return dict(sorted(found))

    def delete(self, bucket: str, file: str) -> None:
        self._store.delete(object_name(bucket, file))


def object_name(bucket: str, key: str) -> Name:
    return ("object", bucket, *key.split("/"))


def _folder(bucket: str, prefix: str) -> Name:
    return object_name(bucket, prefix.removesuffix("/")) if prefix else ("object", bucket)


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
