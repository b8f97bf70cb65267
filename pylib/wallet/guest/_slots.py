"""Has each request's thread wait for its slot, as `Shares` decides."""

import re
import threading
from _thread import LockType
from collections import Counter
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

    def note_storage(self) -> None:
        """The request has the host run a process for it, and so costs something while it waits."""


_NO_TURN = Turn()


class _Current(threading.local):
    turn = _NO_TURN


current = _Current()


class Slots:
    """Threads share it. None may wait for a slot with a lock that a slot's holder may wait for."""

    def __init__(self, cpus: int) -> None:
        self.lock = threading.Lock()
        self.shares: Shares[LockType] = Shares(cpus, _is_short_of_memory)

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
        self._holds = self._stores = False

    def __enter__(self) -> None:
        self._take(NEW, WAIT_SECONDS)
        current.turn = self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        current.turn = _NO_TURN
        with self._slots.lock:
            if self._stores:
                _take_one(self._slots.shares.storing, self._app)
            if failure is None:  # anyone can make up an app, and that must reserve nothing
                self._slots.shares.note_end(self._app, monotonic())
            self._give_back()

    def slice_us(self) -> int:
        with self._slots.lock:
            return SHARED_SLICE_US if self._slots.shares.has_company(self._app, monotonic()) else 0

    @contextmanager
    def away(self, begun: bool = True) -> Iterator[None]:
        lock, away = self._slots.lock, self._slots.shares.away if begun else Counter[bytes]()
        with lock:
            away[self._app] += 1
            self._give_back()
        try:
            yield
        finally:
            with lock:
                _take_one(away, self._app)
        self._take(WOKEN if begun else NEW)

    def make_way(self) -> None:
        with self._slots.lock:
            self._give_back()
        self._take(PAUSED)

    def note_storage(self) -> None:
        with self._slots.lock:
            self._slots.shares.storing[self._app] += not self._stores
            self._stores = True

    def _give_back(self) -> None:
        if self._holds:
            self._holds = False
            self._slots.shares.give_back(self._app)
        self._slots.wake()

    def _take(self, queue: int, seconds: float = -1) -> None:
        slots = self._slots
        with slots.lock:
            self._holds = slots.shares.take(self._app, queue, monotonic())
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


def _take_one(counts: Counter[bytes], app: bytes) -> None:
    if left := counts.pop(app) - 1:
        counts[app] = left


def _is_short_of_memory() -> bool:
    with open("/proc/meminfo", "rb") as file:
        total, available = map(int, re.findall(rb"Mem(?:Total|Available): *([0-9]+)", file.read()))
    return available < total / 2
