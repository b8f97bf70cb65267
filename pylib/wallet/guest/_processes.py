"""The guest's handles on what runs at VMPL-1: zygotes, function snapshots and trustlets."""

import os
import threading
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import SupportsBytes

from wallet._errors import VerificationError, WalletError
from wallet._formats.routing import route
from wallet.guest._calls import INVOKE, Calls, Deleted, Reserve
from wallet.guest._device import Answer, Op
from wallet.guest._image import Image
from wallet.guest._relay import Relay, node_network

# In chunks. Each costs the monitor a hash and 64 KiB, so read far ahead only in a sequential run.
_LEAST_READ_AHEAD = 2
_MOST_READ_AHEAD = 32
# What a start will want is loaded before it: this many chunks to a call, and no more in all.
_START_PIECE = 8
_MOST_START = 512
# A zygote has no policy, and so no deadline. The largest take minutes under emulation.
_ZYGOTE_SECONDS = 1800
# A function's next reply is taken to be about as long as its last, up to this many bytes.
_MOST_ROOM_GUESSED = 1 << 20


class Process(ABC):
    """Something that the monitor knows by a handle."""

    _app: bytes | None = None

    def __init__(self, calls: Calls, handle: int) -> None:
        self._calls = calls
        self._handle = handle

    def attest(self, nonce: bytes) -> bytes:
        """The monitor's signed statement of this process's measurements, for a 32-byte nonce."""
        return self._calls.make(Op.ATTEST, self._handle, nonce).output

    def delete(self) -> None:
        """Delete this and all that descends from it. Deleting it again does nothing."""
        with suppress(Deleted):
            self._calls.make(Op.DELETE, self._handle)

    @abstractmethod
    def _fill(self, wanted: Answer) -> None:
        """Give the monitor the chunk of the image that it has asked for."""

    def _run_to_ready_point(self, seconds: float | None = None) -> None:
        try:
            self._calls.make(Op.RUN, self._handle, app=self._app, seconds=seconds, fill=self._fill)
        except BaseException:
            self.delete()
            raise


class Trustlet(Process):
    """A copy-on-write child of a function snapshot. It serves one request at a time."""

    def __init__(self, calls: Calls, handle: int, snapshots: Sequence["Snapshot"]) -> None:
        super().__init__(calls, handle)
        self._links = snapshots
        self._app = snapshots[0]._app
        self._keeps_state = False
        self._room = 0
        self._relay: tuple[int, Relay] | None = None

    def invoke(self, request: bytes, *, _reserve: Reserve | None = None) -> bytes:
        """The sealed reply to a sealed request.

        At a stage of a chain that it has no link for, it gives the sealed intermediate instead,
        which is the request for a trustlet of that stage.
        """
        self._keeps_state = False
        try:
            answer = self._calls.make(
                INVOKE,
                self._handle,
                request,
                room=self._room,
                app=self._app,
                fill=self._fill,
                relay=self._answer_io,
                reserve=_reserve,
            )
        except KeyboardInterrupt:
            self.rollback()  # or it would stay in the middle of this request
            raise
        finally:
            if self._relay:
                self._close_relay()
        self._keeps_state = answer.value != 0
        if answer.record and self._app:
            self._calls.records.add(self._app, answer.record)
        length = len(answer.record) + len(answer.output)
        self._room = length + length // 8 if length <= _MOST_ROOM_GUESSED else 0
        return answer.output

    def rollback(self) -> None:
        """Return to the clean snapshot now, rather than at the start of the next request."""
        self._calls.make(Op.ROLLBACK, self._handle)

    def park(self) -> None:
        """Roll back, and also free the pages that are kept to make the next request quick."""
        self._calls.make(Op.PARK, self._handle)

    def _fill(self, wanted: Answer) -> None:
        self._links[wanted.link]._fill(wanted)

    def _answer_io(self, answer: Answer) -> bytes:
        if self._relay is None or self._relay[0] != answer.stage:
            self._close_relay()
            self._relay = (answer.stage, Relay(node_network(), self._app or b""))
        return self._relay[1].answer(answer.output, answer.value)

    def _close_relay(self) -> None:
        if self._relay:
            self._relay[1].close()
            self._relay = None


class Snapshot(Process):
    """A sealed child of a zygote that has imported one function."""

    deleted = False

    def __init__(self, calls: Calls, handle: int, zygote: "Zygote") -> None:
        super().__init__(calls, handle)
        self._zygote = zygote

    def create_trustlet(self, links: Sequence["Snapshot"] = ()) -> Trustlet:
        handles = array("Q", [link._handle for link in links]).tobytes()
        handle = self._calls.make(Op.CREATE_TRUSTLET, self._handle, handles).value
        return Trustlet(self._calls, handle, (self, *links))

    def exists(self) -> bool:
        """Whether the monitor still has it. A change of policy can delete it at any time."""
        try:
            self._calls.make(Op.RUN, self._handle)  # which does nothing once it is sealed
        except Deleted:
            return False
        return True

    def delete(self) -> None:
        self.deleted = True
        super().delete()

    def _fill(self, wanted: Answer) -> None:
        self._zygote._fill(wanted)


class Zygote(Process):
    """A runtime that the monitor has measured, run to its ready point and sealed."""

    def __init__(
        self, calls: Calls, image: Image, on_damage: Callable[[], None] = lambda: None
    ) -> None:
        handle = calls.make(Op.CREATE_ZYGOTE, data=image.manifest.data).value
        super().__init__(calls, handle)
        self._image = image
        self._on_damage = on_damage
        self._window = (0, 0)
        self._snapshots: dict[bytes, Snapshot] = {}
        self._lock = threading.Lock()
        try:
            self._load_start()
        except BaseException:
            self.delete()
            raise
        self._run_to_ready_point(_ZYGOTE_SECONDS)

    def create_trustlet(
        self, bundle: bytes | SupportsBytes, links: Sequence[Trustlet] = ()
    ) -> Trustlet:
        """A trustlet for the function in a sealed bundle, which is imported only the first time.

        For the later stages of a chain, it can also run the functions of the trustlets `links`.
        A function with secrets needs a trustlet of `wallet.io` among them.
        """
        sealed = bytes(bundle)
        with self._lock:
            if sealed not in self._snapshots:
                self._snapshots[sealed] = self._create_snapshot(sealed)
            return self._snapshots[sealed].create_trustlet([link._links[0] for link in links])

    def _create_snapshot(
        self, bundle: bytes, app: bytes | None = None, release: int = 0
    ) -> Snapshot:
        """`app` saves reading the bundle's head again. `release` is a version, or 0 for any."""
        handle = self._calls.make(Op.CREATE_FUNCTION, self._handle, bundle, argument=release).value
        snapshot = Snapshot(self._calls, handle, self)
        snapshot._app = app or route(bundle).app  # which the monitor has found authentic
        try:
            snapshot._run_to_ready_point()
        except WalletError as error:
            if type(error) is not WalletError:
                raise
            raise WalletError(
                f"the import of {route(bundle).name} was stopped, and the handler has not run: "
                f"{error}. Its `timeout` and `memory` hold for the import too"
            ) from error
        return snapshot

    def _load_start(self) -> None:
        """Read and hash on every vCPU at once what the zygote would stop for chunk by chunk."""
        end = min(self._image.manifest.start_chunks, _MOST_START)
        pieces = iter(range(0, end, _START_PIECE))

        def load() -> None:
            for first in pieces:
                self._load(first, min(_START_PIECE, end - first))

        with ThreadPoolExecutor() as threads:
            helpers = [threads.submit(load) for _ in range(len(os.sched_getaffinity(0)) - 1)]
            load()
        for helper in helpers:
            helper.result()

    def _fill(self, wanted: Answer) -> None:
        chunk, (first, count) = wanted.value, self._window
        sequential = chunk == first + count
        count = max(_LEAST_READ_AHEAD, min(2 * count, _MOST_READ_AHEAD) if sequential else 0)
        self._window = (chunk, count)
        self._load(chunk, count)

    def _load(self, first: int, count: int) -> None:
        try:
            chunks = self._image.chunks(first, count)
            self._calls.make(Op.FILL_ZYGOTE, self._handle, chunks, argument=first)
        except VerificationError:
            self._on_damage()
            raise
