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

    def away(self, begun: bool = True) -> AbstractContextManager[None]:
        """For a block that waits. A request that has not `begun` then queues as a new one."""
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

    def turn(self, app: bytes) -> AbstractContextManager[None]:
        """For the block in which this thread serves a request to `app`. It may raise Busy."""
        return _Holder(self, app)

    def wake(self) -> None:
        for ticket in self.shares.grants(monotonic()):
            ticket.release()


class _Holder(Turn):
    def __init__(self, slots: Slots, app: bytes) -> None:
        self._slots, self._app = slots, app
        self._holds = False

    def __enter__(self) -> None:
        self._take(NEW, WAIT_SECONDS)
        current.turn = self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        current.turn = _NO_TURN
        # Anyone can make up an app, and that must reserve nothing.
        self._give_back(served=failure is None)

    def slice_us(self) -> int:
        with self._slots.lock:
            return SHARED_SLICE_US if self._slots.shares.has_company(self._app, monotonic()) else 0

    @contextmanager
    def away(self, begun: bool = True) -> Iterator[None]:
        self._give_back()
        yield
        self._take(WOKEN if begun else NEW)

    def make_way(self) -> None:
        self._give_back()
        self._take(PAUSED)

    def _give_back(self, served: bool = False) -> None:
        slots = self._slots
        if self._holds:
            with slots.lock:
                self._holds = False
                slots.shares.give_back(self._app)
                if served:
                    slots.shares.note_end(self._app, monotonic())
                slots.wake()

    def _take(self, queue: int, seconds: float = -1) -> None:
        slots = self._slots
        with slots.lock:
            self._holds = slots.shares.take(self._app, monotonic())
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
