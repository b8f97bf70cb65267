"""Keeps an app's ciphertext in a bucket of an S3 server."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlsplit

from wallet._sealed_store.wire import MAX_FRAME, PATH, Entries, StorageError
from wallet._storage.folder import SUFFIX
from wallet._storage.s3_client import Client, Refusal

_PART_SIZE = 8 << 20


class Bucket:
    """A `wire.Backend` at `url`, which is http[s]://HOST[:PORT]/BUCKET/PREFIX."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        bucket, _, prefix = parts.path.strip("/").partition("/")
        self._prefix = f"{prefix}/"
        self._client = Client(f"{parts.scheme}://{parts.netloc}", bucket)

    def put(self, path: str, pieces: Iterable[bytes]) -> None:
        key, parts = self._key(path), _parts(pieces)
        first = next(parts)
        if len(first) < _PART_SIZE:
            self._confirmed("ETag", "put_object", Key=key, Body=first)
            return
        started = self._confirmed("UploadId", "create_multipart_upload", Key=key)
        upload = {"Key": key, "UploadId": started}
        try:
            sent = [
                {
                    "PartNumber": n,
                    "ETag": self._confirmed("ETag", "upload_part", PartNumber=n, Body=b, **upload),
                }
                for n, b in enumerate(filter(None, itertools.chain([first], parts)), 1)
            ]
            self._confirmed(
                "ETag", "complete_multipart_upload", MultipartUpload={"Parts": sent}, **upload
            )
        except BaseException:
            with suppress(StorageError):
                self._client.call("abort_multipart_upload", **upload)
            raise

    def get(self, path: str) -> Entries:
        try:
            body = self._client.call("get_object", Key=self._key(path))["Body"]
        except Refusal as refusal:
            if refusal.code == "NoSuchKey":
                return
            raise

        def pieces() -> Iterator[bytes]:
            with self._client.explained():
                yield from body.iter_chunks(MAX_FRAME)

        with closing(body):
            yield path, pieces()

    def scan(self, path: str) -> Entries:
        for found in self._paths(f"{path}/"):
            yield from self.get(found)

    def delete(self, path: str) -> None:
        self._client.call("delete_object", Key=self._key(path))

    def clear(self) -> None:
        """Remove all of the app's objects."""
        for path in self._paths(""):
            self.delete(path)

    def _confirmed(self, field: str, operation: str, **arguments: Any) -> str:
        """That field of the answer. Any web server can say 200."""
        if not (value := self._client.call(operation, **arguments).get(field)):
            raise StorageError(f"{self._client.host} did not confirm a write")
        return str(value)

    def _paths(self, folder: str) -> Iterator[str]:
        """botocore's paginator would take a page that is no listing for an empty or a last one."""
        position: dict[str, str] = {}
        while True:
            page = self._client.call("list_objects_v2", Prefix=self._prefix + folder, **position)
            more, token = page.get("IsTruncated"), page.get("NextContinuationToken")
            if more is None or (more and token in (None, "", *position.values())):
                raise StorageError(f"{self._client.host} sent a listing that is not whole")
            for each in page.get("Contents", ()):
                path = each.get("Key", "").removeprefix(self._prefix).removesuffix(SUFFIX)
                if PATH.fullmatch(path):
                    yield path
            if not more:
                return
            position = {"ContinuationToken": str(token)}

    def _key(self, path: str) -> str:
        return f"{self._prefix}{path}{SUFFIX}"


def _parts(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """`pieces` in parts of `_PART_SIZE`. The last is shorter, and may be empty."""
    buffer = bytearray()
    for piece in pieces:
        buffer += piece
        while len(buffer) >= _PART_SIZE:
            yield bytes(buffer[:_PART_SIZE])
            del buffer[:_PART_SIZE]
    yield bytes(buffer)
