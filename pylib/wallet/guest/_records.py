"""The sealed records of requests, which wait here for their providers."""

import threading
from collections import Counter, deque

MAX_APP_BYTES = 32 << 20
MAX_BYTES = 128 << 20
_PAGE = 4 << 20
# What Python adds to each.
_OVERHEAD = 48


class Records:
    """Past a limit the oldest go, of whichever app has the most. Their numbers show that."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._apps: dict[bytes, deque[bytes]] = {}
        self._sizes: Counter[bytes] = Counter()
        self._total = 0

    def add(self, app: bytes, record: bytes) -> None:
        with self._lock:
            if app not in self._apps:
                self._apps[app] = deque()
            self._apps[app].append(record)
            self._count(app, len(record) + _OVERHEAD)
            while self._sizes[app] > MAX_APP_BYTES or self._total > MAX_BYTES:
                [(largest, _)] = self._sizes.most_common(1)
                self._count(largest, -len(self._apps[largest].popleft()) - _OVERHEAD)

    def page(self, app: bytes, first: int) -> list[bytes]:
        """A few megabytes of those from the number `first` on, in order."""
        with self._lock:
            held = list(self._apps.get(app, ()))
        least, page, size = first.to_bytes(8), [], 0
        for record in sorted((each for each in held if _number(each) >= least), key=_number):
            page.append(record)
            if (size := size + len(record)) > _PAGE:
                break
        return page

    def _count(self, app: bytes, size: int) -> None:
        self._sizes[app] += size
        self._total += size


def _number(record: bytes) -> bytes:
    """Its head ends with it."""
    end = 2 + int.from_bytes(record[:2])
    return record[end - 8 : end]
