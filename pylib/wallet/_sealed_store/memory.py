"""A backend in this process's memory, for running handlers without a node."""

import threading
from collections.abc import Callable, Iterable

from . import versions
from .wire import Entries


class Memory:
    """A `wire.Backend` in whichever dictionary `stored` gives."""

    def __init__(self, stored: Callable[[], dict[str, bytes]]) -> None:
        self._stored = stored
        self._lock = threading.Lock()

    def put(self, path: str, pieces: Iterable[bytes], condition: str = "") -> bool:
        stored, data = self._stored(), b"".join(pieces)
        with self._lock:
            if met := versions.meets(stored.get(path), condition):
                stored[path] = data
        return met

    def get(self, path: str) -> Entries:
        if (data := self._stored().get(path)) is not None:
            yield path, iter([data])

    head = get

    def scan(self, path: str) -> Entries:
        for found in list(self._stored()):
            if found.startswith(f"{path}/"):
                yield from self.get(found)

    def delete(self, path: str) -> None:
        with self._lock:
            self._stored().pop(path, None)
