"""The quick way to give a zygote image to a node on this machine.

The emulated network is slow, and an upload takes the guest's memory. The shelf is a sparse disk
that this machine writes and the guest reads, so only the chunks that a zygote touches move at all.
"""

import fcntl
import json
import os
import shutil
from pathlib import Path
from typing import IO

from wallet._client.remote import RemoteNode
from wallet._errors import Unavailable

_SIZE = 1 << 40
# More than Linux reads ahead, so that it never caches a place before an image is written there.
_GAP = 64 << 20


def disk(folder: Path) -> Path:
    return folder / "shelf.raw"


def create(folder: Path) -> None:
    """Give the node in `folder` an empty shelf."""
    (folder / "shelf.end").write_text("0")
    with disk(folder).open("wb") as file:
        file.truncate(_SIZE)


def remove(folder: Path) -> None:
    disk(folder).unlink(missing_ok=True)


class LocalNode(RemoteNode):
    """The operator's client of the node whose state is in `folder`."""

    def __init__(self, url: str, folder: Path) -> None:
        super().__init__(url, (folder / "token").read_text())
        self._folder = folder

    def shelve(self, image: IO[bytes]) -> range:
        """Put `image` on the shelf, and give its place."""
        length = os.fstat(image.fileno()).st_size
        offset = self._reserve(length)
        with disk(self._folder).open("r+b") as shelf:
            shelf.seek(offset)
            shutil.copyfileobj(image, shelf, 1 << 20)
        return range(offset, offset + length)

    def _send_zygote(self, path: str, image: IO[bytes]) -> None:
        part = self.shelve(image)
        place = json.dumps({"offset": part.start, "length": len(part)}).encode()
        self._ask("PUT", f"{path}/shelf", place, token=True)

    def _reserve(self, length: int) -> int:
        with (self._folder / "shelf.end").open("r+") as end:
            fcntl.flock(end, fcntl.LOCK_EX)
            offset = (int(end.read()) // _GAP + 2) * _GAP
            if offset + length + _GAP > _SIZE:
                raise Unavailable("the node has been given too many zygote images: restart it")
            end.seek(0)
            end.write(str(offset + length))
        return offset
