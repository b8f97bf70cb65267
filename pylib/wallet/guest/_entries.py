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

Start = Literal["cold", "lukewarm", "warm"]
STARTS: tuple[Start, ...] = ("cold", "lukewarm", "warm")
# Gives the image of a measurement, or raises a WalletError that says why not.
Pull = Callable[[bytes], Image]


class _Starts:
    """One start at a time. Those who have waited for one that fails do not each try it again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failure: WalletError | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        earlier = self._failure
        with self._lock:
            if self._failure and self._failure is not earlier:
                raise copy(self._failure)
            try:
                yield
                self._failure = None
            except WalletError as error:
                self._failure = copy(error)  # without its frames, which hold a request
                raise


class Runtime:
    """A zygote's image if the node has it, and the zygote if it is loaded."""

    def __init__(self, measurement: bytes, image: Image | None) -> None:
        self.measurement = measurement
        self.image = image
        self.damaged = False
        self.zygote: Zygote | None = None
        self.users = 0
        self._starting = _Starts()

    def load(self, calls: Calls, pull: Pull | None) -> Zygote:
        """The zygote. Of several threads, one pulls and starts it and the others wait."""
        with self._starting.turn():
            if self.image is None:
                assert pull
                image = pull(self.measurement)
                image.check(self.measurement)
                self.image = image
            if self.zygote is None:
                self.zygote = Zygote(calls, self.image, lambda: setattr(self, "damaged", True))
            return self.zygote

    def describe(self) -> dict[str, Any]:
        image = self.image
        state = "loaded" if self.zygote else "stored" if image else "absent"
        return {
            "measurement": self.measurement.hex(),
            "state": "damaged" if self.damaged else state,
            "bytes": image.manifest.image_size if image else 0,
        }


class Function:
    """A bundle, and its snapshot and trustlets if it is warm."""

    def __init__(self, bundle: bytes, head: Route, zygote: bytes) -> None:
        self.bundle = bundle
        self.head = head
        self.zygote = zygote
        self.snapshot: Snapshot | None = None
        self.idle = Idle()
        self.users = 0
        self.peak = 0  # the most users at once since the last trim
        self.hot = False  # whether it had any in the period before
        self.starts = dict.fromkeys(STARTS, 0)
        self._starting = _Starts()

    def load(self, zygote: Zygote) -> Snapshot:
        with self._starting.turn():
            if self.snapshot is None:
                self.snapshot = zygote._create_snapshot(self.bundle, self.head.app)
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
