"""Times a function through the guest library, with no HTTP. `handover` runs this in the guest.

The working folder holds the app file, its credential and the order. The runs, or the cause of a
failure, go to standard output in CBOR.
"""

import sys
from pathlib import Path
from typing import Any, Literal

import cbor2

from wallet._client.app import App
from wallet._client.client import Client
from wallet._errors import FunctionError, WalletError
from wallet._formats.manifest import CHUNK_SIZE
from wallet._lab.sebs.timing import Run, timed
from wallet.guest import Image, Monitor

APP, ORDER = "wallet.app", "order.cbor"
_SHELF = "/dev/vdb"


class _CountingImage(Image):
    """Notes each chunk that is read for the monitor, those read ahead included."""

    def __init__(self, part: range) -> None:
        super().__init__(_SHELF, part)
        self.total = (len(part) - self.manifest.offset(0)) // CHUNK_SIZE
        self.loaded: set[int] = set()

    def chunks(self, first: int, count: int) -> bytes:
        self.loaded.update(range(self.total)[first : first + count])
        return super().chunks(first, count)


class _Node(Monitor):
    """A `timing.Starts`."""

    last_start: str | None = None

    def invoke(self, request: bytes) -> bytes:
        with self.scheduler.serve(request) as (reply, self.last_start):
            return reply

    def evict(self, what: Literal["functions", "zygotes"]) -> None:
        self.scheduler.evict(zygotes=what == "zygotes")


def _runs(order: dict[str, Any]) -> list[Run]:
    image = _CountingImage(range(*order["place"]))
    with (
        _Node() as node,
        Client(node, App.load(APP), caller=Path(APP).with_suffix(".caller")) as client,
    ):
        node.scheduler.add_zygote(image, order["zygote"])
        node.add_function(order["bundle"])
        return [
            run._replace(counts={"zygote_chunks": image.total, "loaded_chunks": len(image.loaded)})
            for run in timed(client, node, order["name"], order["events"], order["start"])
        ]


def main() -> None:
    answer: list[Run] | str
    try:
        answer = _runs(cbor2.loads(Path(ORDER).read_bytes()))
    except WalletError as error:
        answer = f"{error}\n{error.logs if isinstance(error, FunctionError) else ''}".rstrip()
    cbor2.dump(answer, sys.stdout.buffer)


if __name__ == "__main__":
    main()
