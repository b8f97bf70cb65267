"""The scheduler's records: what has been deployed, and what of it the monitor has loaded."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, Literal

from wallet._errors import WalletError
from wallet._formats.routing import Route
from wallet.guest._calls import Calls
from wallet.guest._idle import Idle
from wallet.guest._image import Image
from wallet.guest._processes import Snapshot, Zygote
from wallet.guest._slots import current

Start = Literal["cold", "lukewarm", "warm"]
STARTS: tuple[Start, ...] = ("cold", "lukewarm", "warm")
# Gives the image of a measurement, or raises a WalletError that says why not.
Pull = Callable[[bytes], Image]


class _Starts:
    """One start at a time. Those who have waited for one that fails do not each try it again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Waiters that took the lock itself, only to pass it on, would keep each other from it.
        self._released = threading.Condition()
        self._failure: WalletError | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        earlier = self._failure
        while not self._lock.acquire(blocking=False):
            # The thread that is starting it may need this one's slot.
            with current.turn.away(), self._released:
                self._released.wait_for(lambda: not self._lock.locked())
        try:
            if self._failure and self._failure is not earlier:
                raise copy(self._failure)
            try:
                yield
                self._failure = None
            except WalletError as error:
                self._failure = copy(error)  # without its frames, which hold a request
                raise
        finally:
            with self._released:
                self._lock.release()
                self._released.notify_all()


class Stock:
    """A zygote's image, if the node has it."""

    def __init__(self, measurement: bytes, image: Image | None) -> None:
        self.measurement = measurement
        self.image = image
        self.damaged = False
        self._pulling = _Starts()

    def fetch(self, pull: Pull | None) -> Image:
        """Of several threads, one pulls it and the others wait."""
        with self._pulling.turn():
            if self.image is None:
                assert pull
                with current.turn.away():
                    image = pull(self.measurement)
                image.check(self.measurement)
                self.image = image
            return self.image

    def describe(self, loaded: bool) -> dict[str, Any]:
        image = self.image
        state = "loaded" if loaded else "stored" if image else "absent"
        return {
            "measurement": self.measurement.hex(),
            "state": "damaged" if self.damaged else state,
            "bytes": image.manifest.image_size if image else 0,
        }


class Runtime:
    """One start of a zygote, for one app or for those that share it."""

    def __init__(self, stock: Stock) -> None:
        self.stock = stock
        self.zygote: Zygote | None = None
        self.users = 0
        self._starting = _Starts()

    def load(self, calls: Calls, pull: Pull | None) -> Zygote:
        """The zygote. Of several threads, one starts it and the others wait."""
        with self._starting.turn():
            if self.zygote is None:
                image = self.stock.fetch(pull)
                self.zygote = Zygote(calls, image, lambda: setattr(self.stock, "damaged", True))
            return self.zygote


class Function:
    """A bundle, and its snapshot and trustlets if it is warm."""

    def __init__(self, bundle: bytes, head: Route, share_zygote: bool) -> None:
        assert head.zygote
        self.bundle = bundle
        self.head = head
        self.zygote = head.zygote
        # The app whose own zygote it needs, if it does not share one.
        self.owner = None if share_zygote else head.app
        self.replaced = False
        self.snapshot: Snapshot | None = None
        self.idle = Idle()
        self.users = 0
        self.peak = 0  # the most users at once since the last trim
        self.hot = False  # whether it had any in the period before
        self.starts = dict.fromkeys(STARTS, 0)
        self._starting = _Starts()

    def load(self, zygote: Zygote, release: int) -> Snapshot:
        with self._starting.turn():
            if self.snapshot is None:
                self.snapshot = zygote._create_snapshot(self.bundle, self.head.app, release)
            return self.snapshot

    def unload(self) -> None:
        snapshot, self.snapshot, self.idle = self.snapshot, None, Idle()
        if snapshot:
            snapshot.delete()

    def trim(self) -> None:
        """Keep as many trustlets as were needed at once since the last call, or one, parked."""
        self.idle.trim(max(self.peak, 1) - self.users)
        if self.hot and not self.peak:
            self.idle.park()
        self.hot = self.peak > 0
        self.peak = self.users

    def describe(self) -> dict[str, Any]:
        return {
            "app": self.head.app.hex(),
            "name": self.head.name,
            "zygote": self.zygote.hex(),
            "bytes": len(self.bundle),
            "warm": self.snapshot is not None,
            "running": self.users,
            "idle_trustlets": len(self.idle),
            "starts": dict(self.starts),
        }
