"""Threads that wait for one start."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from wallet.guest import _slots
from wallet.guest._entries import _Starts

WAITERS = 32


class Watched:
    """A lock that notes each thread that takes it."""

    def __init__(self):
        self._lock, self.takers = threading.Lock(), []
        self.release, self.locked = self._lock.release, self._lock.locked

    def acquire(self, blocking=True):
        if taken := self._lock.acquire(blocking):
            self.takers.append(threading.get_ident())
        return taken

    __enter__ = acquire

    def __exit__(self, *_):
        self.release()


def test_no_waiter_holds_the_turn_but_to_use_it():
    """Those that only passed through would keep each other from it, for minutes on two vCPUs."""
    starts, waiting = _Starts(), threading.Semaphore(0)
    starts._lock = Watched()

    class Turn(_slots.Turn):
        @contextmanager
        def away(self):
            waiting.release()
            yield

    def wait(_):
        _slots.current.turn = Turn()
        with starts.turn():
            pass

    with ThreadPoolExecutor(WAITERS) as threads:
        with starts.turn():
            done = threads.map(wait, range(WAITERS))
            for _ in range(WAITERS):
                waiting.acquire()
        list(done)
    assert len(starts._lock.takers) == 1 + WAITERS
