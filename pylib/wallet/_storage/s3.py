"""Keeps an app's ciphertext in a bucket of an S3 server."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import cached_property, partial
from typing import Any
from urllib.parse import urlsplit

from wallet._sealed_store import versions
from wallet._sealed_store.wire import HEAD, MAX_FRAME, PATH, Entries, StorageError
from wallet._storage.folder import SUFFIX
from wallet._storage.s3_client import Client, Refusal

_PART_SIZE = 8 << 20
# What a conditional write gets if another write or a removal came first.
_OVERTAKEN = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_TRIES = 10
_PROBE = "conditions.probe"


class Bucket:
    """A `wire.Backend` at `url`, which is http[s]://HOST[:PORT]/BUCKET/PREFIX."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        bucket, _, prefix = parts.path.strip("/").partition("/")
        self._prefix = f"{prefix}/"
        self._client = Client(f"{parts.scheme}://{parts.netloc}", bucket)

    def put(self, path: str, pieces: Iterable[bytes], condition: str = "") -> bool:
        if condition.startswith("=") and not self._keeps_conditions:
            raise StorageError(
                f"{self._client.host} does not keep to If-Match and If-None-Match on a write, "
                "which updates, counters and conditional writes need"
            )
        key, parts = self._key(path), _parts(pieces)
        first = next(parts)
        commit = partial(self._commit, key, first[: versions.HEADER], condition)
        if len(first) < _PART_SIZE:
            return commit(partial(self._confirmed, "ETag", "put_object", Key=key, Body=first))
        started = self._confirmed("UploadId", "create_multipart_upload", Key=key)
        upload = {"Key": key, "UploadId": started}
        done = False
        try:
            sent = [
                {
                    "PartNumber": n,
                    "ETag": self._confirmed("ETag", "upload_part", PartNumber=n, Body=b, **upload),
                }
                for n, b in enumerate(filter(None, itertools.chain([first], parts)), 1)
            ]
            complete = partial(self._confirmed, "ETag", "complete_multipart_upload", **upload)
            # Amazon does not let an upload be completed again after a conflict.
            done = commit(partial(complete, MultipartUpload={"Parts": sent}), tries=1)
        finally:
            if not done:
                with suppress(StorageError):
                    self._client.call("abort_multipart_upload", **upload)
        return done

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

    def head(self, path: str) -> Entries:
        if (start := self._start(self._key(path), HEAD)[0]) is not None:
            yield path, iter([start])

    def scan(self, path: str) -> Entries:
        for found in self.paths(f"{path}/"):
            yield from self.get(found)

    def paths(self, folder: str = "") -> Iterator[str]:
        """Those that start with `folder`, which is empty or ends in a slash."""
        # botocore's paginator would take a page that is no listing for an empty or a last one.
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

    def delete(self, path: str) -> None:
        self._client.call("delete_object", Key=self._key(path))

    def clear(self) -> None:
        """Remove all of the app's objects."""
        for path in self.paths():
            self.delete(path)
        self._client.call("delete_object", Key=self._prefix + _PROBE)

    def _commit(
        self, key: str, header: bytes, condition: str, send: Callable[..., str], tries: int = _TRIES
    ) -> bool:
        """Call `send`, which stores an object that has `header`, while `key` meets `condition`."""
        exact = condition.startswith("=")
        for _ in range(tries):
            guard = {}
            if condition:
                stored, tag = self._start(key, versions.HEADER)
                if not versions.meets(stored, condition):
                    return False
                guard = {"IfNoneMatch": "*"} if stored is None else {"IfMatch": tag}
            try:
                send(**guard)
            except Refusal as refusal:
                # An earlier try whose answer was lost may be the very write that came first.
                if refusal.repeated and self._start(key, versions.HEADER)[0] == header:
                    return True
                if refusal.code == "NotImplemented" and guard and not exact:
                    send()
                    return True
                if refusal.code not in _OVERTAKEN:
                    raise
                if refusal.repeated and exact:
                    raise StorageError(
                        f"{self._client.host} failed during a write, which may have taken place"
                    ) from refusal
            else:
                return True
        return False

    @cached_property
    def _keeps_conditions(self) -> bool:
        """Some servers take no notice of a condition, and would lose updates without a word."""

        def refuses(**guard: str) -> bool:
            try:
                self._client.call("put_object", Key=self._prefix + _PROBE, Body=b"", **guard)
            except Refusal as refusal:
                if refusal.code not in (*_OVERTAKEN, "NotImplemented"):
                    raise
                return refusal.code in _OVERTAKEN
            return False

        # The first write makes the probe, if nobody has yet.
        return any(refuses(IfNoneMatch="*") for _ in range(2)) and refuses(IfMatch=f'"{0:032}"')

    def _start(self, key: str, length: int) -> tuple[bytes | None, str]:
        """The first bytes of the object, if there is one, and its entity tag."""
        try:
            answer = self._client.call("get_object", Key=key, Range=f"bytes=0-{length - 1}")
        except Refusal as refusal:
            if refusal.code == "NoSuchKey":
                return None, ""
            if refusal.code != "InvalidRange":  # which an empty object gives
                raise
            return b"", self._confirmed("ETag", "head_object", Key=key)
        with self._client.explained(), closing(answer["Body"]) as body:
            # Read to its end, so that a body that was cut short is noticed.
            start = b"".join(itertools.islice(body.iter_chunks(length), 2))
            return start[:length], answer.get("ETag", "")

    def _confirmed(self, field: str, operation: str, **arguments: Any) -> str:
        """That field of the answer. Any web server can say 200."""
        if not (value := self._client.call(operation, **arguments).get(field)):
            raise StorageError(f"{self._client.host} did not confirm a write")
        return str(value)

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
