"""The ways that a zygote image reaches the node: uploaded, on the shelf, or from a registry."""

import json
import os
import re
import shutil
import socket
import time
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakValueDictionary

from wallet._errors import Unavailable, VerificationError, WalletError
from wallet._formats import api
from wallet.guest import Image, Scheduler

_PULL_SECONDS = 1800
_RETRY_SECONDS = 10  # anyone can ask for a cold start, and a pull is costly
_SPARE_MEMORY = 128 << 20


class Images:
    """Uploads go in the folder `store`. The host writes others to the disk `shelf`.

    `registry` is the address of the host's service that pulls them (_node/puller.py), if any.
    """

    def __init__(
        self, scheduler: Scheduler, store: str, shelf: str, registry: tuple[str, int] | None
    ) -> None:
        self._scheduler = scheduler
        self._store = store
        self._shelf = shelf
        self._registry = registry
        self._failed: dict[bytes, tuple[float, WalletError]] = {}
        # Only these take the guest's memory.
        self._uploaded: WeakValueDictionary[bytes, Image] = WeakValueDictionary()
        self.pulls = 0
        if registry:
            scheduler.pull = self._pull

    def available(self, measurement: bytes) -> bool:
        """Whether a deployment can do without sending the image."""
        if self._scheduler.has_zygote(measurement):
            return True
        try:
            return measurement not in self._failed and bool(self._ask("FIND", measurement))
        except WalletError:
            return False

    def upload(self, measurement: bytes, size: int, pieces: Iterable[bytes], check: bool) -> None:
        """`check` every chunk of a tenant's image, or it could spoil a zygote that others share."""
        if size > (room := self._room()):
            _check_room(size, room + self._unused_bytes())
            pieces = self._making_room(size, pieces)
        # The file has no name, so its memory is freed when the image is dropped.
        with open(os.open(self._store, os.O_TMPFILE | os.O_WRONLY, 0o600), "wb") as file:
            file.writelines(pieces)
            file.flush()
            image = Image(f"/proc/self/fd/{file.fileno()}")
        for number in range(image.manifest.chunks if check else 0):
            if not image.manifest.matches(number, image.chunks(number, 1)):
                raise VerificationError(f"chunk {number} of the zygote image is damaged")
        if self._scheduler.add_zygote(image, measurement):
            self._uploaded[measurement] = image

    def shelved(self, place: dict[str, Any]) -> Image:
        return Image(self._shelf, range(place["offset"], place["offset"] + place["length"]))

    def _making_room(self, size: int, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Unused images make way for bytes that have arrived, and not for an announcement."""
        written = 0
        for piece in pieces:
            if len(piece) > self._room():
                self._scheduler.drop_unused_zygotes(self._uploaded.__contains__)
                _check_room(size, written + self._room())
            yield piece
            written += len(piece)

    def _unused_bytes(self) -> int:
        needed = {function["zygote"] for function in self._scheduler.describe()["functions"]}
        uploaded = self._uploaded.copy().items()
        return sum(image.manifest.image_size for key, image in uploaded if key.hex() not in needed)

    def _room(self) -> int:
        # The store is in memory, of which the monitor's pool may have taken most.
        with open("/proc/meminfo") as file:
            available = int(re.findall(r"MemAvailable: *([0-9]+) kB", file.read())[0]) << 10
        return max(0, min(shutil.disk_usage(self._store).free, available - _SPARE_MEMORY))

    def _pull(self, measurement: bytes) -> Image:
        when, failure = self._failed.get(measurement, (0, None))
        if failure and time.monotonic() < when + _RETRY_SECONDS:
            raise failure.with_traceback(None)
        try:
            image = self.shelved(self._ask("PULL", measurement))
        except WalletError as error:
            self._failed[measurement] = (time.monotonic(), error)
            raise
        self._failed.pop(measurement, None)
        self.pulls += 1
        return image

    def _ask(self, verb: str, measurement: bytes) -> dict[str, Any]:
        if self._registry is None:
            raise Unavailable("the node has no registry")
        try:
            with socket.create_connection(self._registry, _PULL_SECONDS) as connection:
                connection.sendall(f"{verb} {measurement.hex()}\n".encode())
                with connection.makefile("rb") as stream:
                    answer: dict[str, Any] = json.loads(stream.readline(api.MAX_MESSAGE))
        except (OSError, ValueError) as error:
            raise Unavailable(f"the host's registry service did not answer: {error}") from error
        for name, kind, _ in api.ERRORS:
            if answer.get("error") == name:
                raise kind(answer["message"])
        return answer


def _check_room(size: int, room: int) -> None:
    if size > room:
        raise Unavailable(
            f"the zygote image takes {size >> 20} MiB and the node has room for "
            f"{room >> 20}: see `wallet up --memory` and `--registry`"
        )
