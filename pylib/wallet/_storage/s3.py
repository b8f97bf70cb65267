"""Keeps an app's ciphertext in a bucket of an S3 server."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast
from urllib.parse import urlsplit

from minio import Minio
from minio.error import MinioException, S3Error
from urllib3.exceptions import HTTPError

from wallet._sealed_store.wire import MAX_FRAME, PATH, Entries, StorageError
from wallet._storage.folder import SUFFIX

_PART_SIZE = 8 << 20
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


class Bucket:
    """A `wire.Backend` at `url`, which is http[s]://HOST[:PORT]/BUCKET/PREFIX."""

    def __init__(self, url: str) -> None:
        # Only these are tried: the usual search for credentials ends at a metadata address.
        if not all(map(os.environ.get, _CREDENTIALS)):
            raise StorageError(f"S3 needs {' and '.join(_CREDENTIALS)} in the environment")
        parts = urlsplit(url)
        self._host = parts.netloc
        self._bucket, _, prefix = parts.path.strip("/").partition("/")
        self._prefix = f"{prefix}/"
        with self._explained():
            self._client = Minio(
                self._host,
                access_key=os.environ[_CREDENTIALS[0]],
                secret_key=os.environ[_CREDENTIALS[1]],
                session_token=os.environ.get("AWS_SESSION_TOKEN"),
                region=os.environ.get("AWS_REGION"),
                secure=parts.scheme == "https",
            )

    def put(self, path: str, pieces: Iterable[bytes]) -> None:
        data = cast(BinaryIO, _Reader(pieces))
        with self._explained():
            self._client.put_object(self._bucket, self._key(path), data, -1, part_size=_PART_SIZE)

    def get(self, path: str) -> Entries:
        with self._explained():
            try:
                response = self._client.get_object(self._bucket, self._key(path))
            except S3Error as error:
                if error.code == "NoSuchKey":
                    return
                raise

        def pieces() -> Iterator[bytes]:
            with self._explained():
                yield from response.stream(MAX_FRAME)

        with response:
            yield path, pieces()

    def scan(self, path: str) -> Entries:
        for found in self._paths(f"{path}/"):
            yield from self.get(found)

    def delete(self, path: str) -> None:
        with self._explained():
            self._client.remove_object(self._bucket, self._key(path))

    def clear(self) -> None:
        """Remove all of the app's objects."""
        for path in self._paths(""):
            self.delete(path)

    def _paths(self, folder: str) -> Iterator[str]:
        with self._explained():
            for each in self._client.list_objects(self._bucket, self._prefix + folder, True):
                path = str(each.object_name).removeprefix(self._prefix).removesuffix(SUFFIX)
                if PATH.fullmatch(path):
                    yield path

    def _key(self, path: str) -> str:
        return f"{self._prefix}{path}{SUFFIX}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except S3Error as error:
            raise StorageError(f"{self._host} says {error.code}: {error.message}") from error
        except (MinioException, HTTPError, ValueError) as error:
            raise StorageError(f"cannot use {self._host}: {error}") from error


class _Reader:
    """`pieces` as a file. The S3 client joins short reads slowly, so these are never short."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = iter(pieces)
        self._buffer = bytearray()

    def read(self, size: int) -> bytes:
        while len(self._buffer) < size and (piece := next(self._pieces, None)) is not None:
            self._buffer += piece
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data
