"""A connection's bytes, counted as they arrive."""

import io
import socket
from collections.abc import Callable
from typing import Any


class Inflow(io.RawIOBase):
    """Lies under a BufferedReader, so that a limit can stop one long read part way."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.meter(None)

    def meter(self, allow: Callable[[int], int] | None) -> None:
        """`allow` is told how many bytes have come since now. It says how many may, or raises."""
        self._allow = allow
        self._arrived = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        most = min(len(buffer), self._allow(self._arrived)) if self._allow else len(buffer)
        count = self._connection.recv_into(buffer, most)
        self._arrived += count
        return count
