"""The work that a gateway has taken on: requests under way, and room that it keeps for calls."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from wallet._cluster.members import Slot
from wallet._errors import Unavailable

# From a placement to its call. A later call has to wait for room again.
HOLD_SECONDS = 2


class Holds:
    """Without the room that this keeps, Ray would place a whole burst of calls on one idle node."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._kept: dict[Slot, threading.Timer] = {}
        self._unfinished = 0
        self._draining = False

    def keep(self, slot: Slot) -> None:
        timer = threading.Timer(HOLD_SECONDS, self._expire, [slot])
        timer.daemon = True
        with self._changed:
            self._kept[slot] = timer
        timer.start()

    @contextmanager
    def admitted(self, node: str | None = None) -> Iterator[Slot | None]:
        """Counts a request. It gets the oldest room kept on `node`, if any, even during a drain."""
        with self._changed:
            if not (slot := self._take(node)) and self._draining:
                raise Unavailable("the cluster is shutting down")
            self._unfinished += 1
        try:
            yield slot
        finally:
            with self._changed:
                self._unfinished -= 1
                self._changed.notify_all()

    def give_up(self, node: str) -> None:
        """Frees the room of a call to `node` that will not come."""
        if slot := self._take(node):
            slot.release()

    def drain(self, seconds: float) -> None:
        """Refuse requests from now on, and give the others up to `seconds` to finish."""
        with self._changed:
            self._draining = True
            self._changed.wait_for(lambda: not (self._unfinished or self._kept), seconds)

    def _take(self, node: str | None) -> Slot | None:
        with self._changed:
            if slot := next((each for each in self._kept if each.name == node), None):
                self._kept.pop(slot).cancel()
                self._changed.notify_all()
            return slot

    def _expire(self, slot: Slot) -> None:
        with self._changed:
            is_unused = self._kept.pop(slot, None)
            self._changed.notify_all()
        if is_unused:
            slot.release()
