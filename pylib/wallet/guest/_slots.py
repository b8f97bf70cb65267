"""Has each request's thread wait for its slot, as `Shares` decides."""

import threading
from _thread import LockType
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import monotonic

from wallet._errors import Busy
from wallet.guest._shares import NEW, PAUSED, WOKEN, Shares

WAIT_SECONDS = 120
# Nothing interrupts a time slice, so it is as long as another app's request may be held up.
SHARED_SLICE_US = 3000


class Turn:
    """What a thread tells the scheduler of its request. This one is outside any, and holds none."""

    def slice_us(self) -> int:
        """The time slice to ask for, or 0 to leave that to the driver."""
        return 0

    def away(self) -> AbstractContextManager[None]:
        """For a block that waits."""
        return nullcontext()

    def make_way(self) -> None:
        """Let those who wait for a slot go first."""


_NO_TURN = Turn()


class _Current(threading.local):
    turn = _NO_TURN


current = _Current()


class Slots:
    """Threads share it. None may wait for a slot with a lock that a slot's holder may wait for."""

    def __init__(self, cpus: int) -> None:
        self.lock = threading.Lock()
        self.shares: Shares[LockType] = Shares(cpus)

    @property
    def waiting(self) -> int:
        with self.lock:
            return self.shares.waiting

    def turn(self, app: bytes, limit: int | None) -> "_Holder":
        """For the block in which this thread computes a request to `app`. It may raise Busy.

        The request counts as begun, also against the app's own `limit`, until its `leave`.
        """
        return _Holder(self, app, limit)

    def wake(self) -> None:
        for ticket in self.shares.grants(monotonic()):
            ticket.release()


class _Holder(Turn):
    def __init__(self, slots: Slots, app: bytes, limit: int | None) -> None:
        self._slots, self._app, self._limit = slots, app, limit
        self._holds = self._begun = False

    def __enter__(self) -> None:
        try:
            self._take(NEW, WAIT_SECONDS)
        finally:
            self._begun = self._holds
        current.turn = self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        current.turn = _NO_TURN
        with self._slots.lock:
            if failure is None:  # anyone can make up an app, and that must reserve nothing
                self._slots.shares.note_end(self._app, monotonic())
            self._give_back()

    def leave(self) -> None:
        """The request has given up its trustlet, or never began."""
        if self._begun:
            with self._slots.lock:
                self._slots.shares.leave(self._app)
                self._give_back()

    def slice_us(self) -> int:
        with self._slots.lock:
            return SHARED_SLICE_US if self._slots.shares.has_company(self._app, monotonic()) else 0

    @contextmanager
    def away(self) -> Iterator[None]:
        with self._slots.lock:
            self._give_back()
        yield
        self._take(WOKEN)

    def make_way(self) -> None:
        with self._slots.lock:
            self._give_back()
        self._take(PAUSED)

    def _give_back(self) -> None:
        if self._holds:
            self._holds = False
            self._slots.shares.give_back(self._app)
        self._slots.wake()

    def _take(self, queue: int, seconds: float = -1) -> None:
        slots = self._slots
        with slots.lock:
            self._holds = slots.shares.take(self._app, queue, monotonic(), self._limit)
            if self._holds:
                return
            (ticket := threading.Lock()).acquire()
            slots.shares.ask(self._app, ticket, queue)
            slots.wake()
        try:
            self._holds = ticket.acquire(timeout=seconds)
        finally:
            if not self._holds:
                with slots.lock:
                    self._holds = not ticket.locked()  # granted at the last moment
                    if not self._holds:
                        slots.shares.withdraw(self._app, ticket, queue)
        if not self._holds:
            raise Busy(f"the node is busy: the request had no turn in {WAIT_SECONDS} s")
