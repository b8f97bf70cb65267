"""Bounds the memory of the replies that callers have yet to read."""

import threading
from collections import Counter

from wallet._errors import Busy
from wallet._formats.api import MAX_SEALED

MAX_REPLIES = 2 * MAX_SEALED
MAX_PER_OWNER = MAX_SEALED
WAIT_SECONDS = 120
_SMALL = 1 << 20


class Replies:
    """A large reply stays in the monitor, at its app's cost, until there is room for it here."""

    def __init__(self) -> None:
        self._held: Counter[object] = Counter()
        self._freed = threading.Condition()

    def take(self, owner: object, size: int) -> None:
        """Wait for room for so many bytes more."""
        with self._freed:
            if not self._freed.wait_for(lambda: self._fits(owner, size), WAIT_SECONDS):
                raise Busy(f"the node had no room for its reply in {WAIT_SECONDS} s")
            self._held[owner] += size

    def give_back(self, owner: object, size: int) -> None:
        with self._freed:
            self._held -= Counter({owner: size})  # which forgets it at zero
            self._freed.notify_all()

    def _fits(self, owner: object, more: int) -> bool:
        return (
            self._held[owner] + more <= MAX_PER_OWNER and self._held.total() + more <= MAX_REPLIES
        )


class Room:
    """That of one reply, which counts against `owner` until it is released."""

    _size = 0

    def __init__(self, replies: Replies, owner: object) -> None:
        self._replies, self._owner = replies, owner

    def reserve(self, size: int) -> None:
        if size > max(self._size, _SMALL):
            self._replies.take(self._owner, size - self._size)
            self._size = size

    def release(self) -> None:
        if self._size:
            self._replies.give_back(self._owner, self._size)
