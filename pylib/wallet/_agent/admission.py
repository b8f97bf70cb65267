"""Bounds the requests that run and wait at once, and ends them gracefully."""

import threading
from collections import Counter, deque

from wallet._errors import Busy, Unavailable
from wallet._formats.api import DRAINING, Tenant

MAX_RUNNING = 32
MAX_WAITING = 128
WAIT_SECONDS = 120


class Admission:
    """Places to run in, and one queue for them, in order of arrival."""

    def __init__(self) -> None:
        self.draining = False
        self.running = 0
        self._lock = threading.Lock()
        self._queue: deque[threading.Event] = deque()
        self._by_tenant: Counter[str] = Counter()

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def enter(self, tenant: Tenant | None) -> None:
        """Take a place for a request to an app of `tenant`. Unless this raises, call `leave`."""
        with self._lock:
            self.refuse_if_draining()
            self.refuse_if_full(tenant)
            if tenant:
                self._by_tenant[tenant.name] += 1
            if self.running < MAX_RUNNING:
                self.running += 1
                return
            turn = threading.Event()
            self._queue.append(turn)
        turn.wait(WAIT_SECONDS)
        with self._lock:
            if turn.is_set():
                return
            self._queue.remove(turn)
            if tenant:
                self._by_tenant[tenant.name] -= 1
        raise Busy(f"the node is busy: the request had no turn in {WAIT_SECONDS} s")

    def leave(self, tenant: Tenant | None) -> None:
        with self._lock:
            if tenant:
                self._by_tenant[tenant.name] -= 1
            if self._queue:
                self._queue.popleft().set()  # which hands it this place
            else:
                self.running -= 1

    def drain(self) -> int:
        """Admit no more, and give the number of requests that have yet to finish."""
        with self._lock:
            self.draining = True
            return self.running + len(self._queue)

    def refuse_if_full(self, tenant: Tenant | None) -> None:
        if len(self._queue) >= MAX_WAITING:
            raise Busy(f"the node is busy: {MAX_WAITING} requests are waiting")
        if tenant and self._by_tenant[tenant.name] >= tenant.requests:
            raise Busy(f"the app is busy: its quota is {tenant.requests} requests at once")

    def refuse_if_draining(self) -> None:
        if self.draining:
            raise Unavailable(DRAINING)
