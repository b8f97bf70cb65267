"""The guest's handles on what runs at VMPL-1: zygotes, function snapshots and trustlets."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import SupportsBytes

from wallet._errors import VerificationError
from wallet._protocol.routing import route
from wallet.guest._calls import Calls, Deleted
from wallet.guest._device import Op
from wallet.guest._image import Image
from wallet.guest._relay import Relay, node_network

# In chunks. Each costs the monitor a hash and 64 KiB, so read far ahead only in a sequential run.
_LEAST_READ_AHEAD = 2
_MOST_READ_AHEAD = 32


class Process:
    """Something that the monitor knows by a handle."""

    def __init__(self, calls: Calls, handle: int, fill: Callable[[int], None]) -> None:
        self._calls = calls
        self._handle = handle
        self._fill = fill

    def attest(self, nonce: bytes) -> bytes:
        """The monitor's signed statement of this process's measurements, for a 32-byte nonce."""
        return self._calls.make(Op.ATTEST, self._handle, nonce).output

    def delete(self) -> None:
        """Delete this and all that descends from it. Deleting it again does nothing."""
        with suppress(Deleted):
            self._calls.make(Op.DELETE, self._handle)

    def _run_to_ready_point(self) -> None:
        try:
            self._calls.make(Op.RUN, self._handle, fill=self._fill)
        except BaseException:
            self.delete()
            raise


class Trustlet(Process):
    """A copy-on-write child of a function snapshot. It serves one request at a time."""

    def invoke(self, request: bytes) -> bytes:
        """The sealed reply to a sealed request."""
        # No I/O is asked for until the monitor has found the request's head authentic.
        relay = Relay(node_network(), lambda: route(request).app)
        try:
            return self._calls.make(
                Op.INVOKE, self._handle, request, fill=self._fill, relay=relay.answer
            ).output
        except KeyboardInterrupt:
            self.rollback()  # or it would stay in the middle of this request
            raise
        finally:
            relay.close()

    def rollback(self) -> None:
        """Return to the clean snapshot now, rather than at the start of the next request."""
        self._calls.make(Op.ROLLBACK, self._handle)


class Snapshot(Process):
    """A sealed child of a zygote that has imported one function."""

    def create_trustlet(self) -> Trustlet:
        handle = self._calls.make(Op.CREATE_TRUSTLET, self._handle).value
        return Trustlet(self._calls, handle, self._fill)


class Zygote(Process):
    """A runtime that the monitor has measured, run to its ready point and sealed."""

    def __init__(
        self, calls: Calls, image: Image, on_damage: Callable[[], None] = lambda: None
    ) -> None:
        handle = calls.make(Op.CREATE_ZYGOTE, data=image.manifest.data).value
        super().__init__(calls, handle, self._feed)
        self._image = image
        self._on_damage = on_damage
        self._window = (0, 0)
        self._snapshots: dict[bytes, Snapshot] = {}
        self._lock = threading.Lock()
        self._run_to_ready_point()

    def create_trustlet(self, bundle: bytes | SupportsBytes) -> Trustlet:
        """A trustlet for the function in a sealed bundle, which is imported only the first time."""
        sealed = bytes(bundle)
        with self._lock:
            if sealed not in self._snapshots:
                self._snapshots[sealed] = self._create_snapshot(sealed)
            return self._snapshots[sealed].create_trustlet()

    def _create_snapshot(self, bundle: bytes) -> Snapshot:
        handle = self._calls.make(Op.CREATE_FUNCTION, self._handle, bundle).value
        snapshot = Snapshot(self._calls, handle, self._fill)
        snapshot._run_to_ready_point()
        return snapshot

    def _feed(self, chunk: int) -> None:
        first, count = self._window
        sequential = chunk == first + count
        count = max(_LEAST_READ_AHEAD, min(2 * count, _MOST_READ_AHEAD) if sequential else 0)
        self._window = (chunk, count)
        try:
            chunks = self._image.chunks(chunk, count)
            self._calls.make(Op.FILL_ZYGOTE, self._handle, chunks, argument=chunk)
        except VerificationError:
            self._on_damage()
            raise
