"""Bounds the memory of the replies that callers have yet to read."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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

    @contextmanager
    def share(self, owner: object) -> Iterator[Callable[[int], None]]:
        """Gives what waits for room for one reply of so many bytes, and keeps it for the block."""
        own = 0

        def reserve(size: int) -> None:
            nonlocal own
            if size <= max(own, _SMALL):
                return
            with self._freed:
                if not self._freed.wait_for(lambda: self._fits(owner, size - own), WAIT_SECONDS):
                    raise Busy(f"the node had no room for its reply in {WAIT_SECONDS} s")
                self._held[owner] += size - own
                own = size

        try:
            yield reserve
        finally:
            if own:
                with self._freed:
                    self._held -= Counter({owner: own})  # which forgets it at zero
                    self._freed.notify_all()

    def _fits(self, owner: object, more: int) -> bool:
        return (
            self._held[owner] + more <= MAX_PER_OWNER and self._held.total() + more <= MAX_REPLIES
        )
