"""Connects to the node's storage service.

The host starts a process for each stream, which takes longer than many requests do. So one stream
is opened ahead of need. No byte crosses it until then, and so it belongs to no app.
"""

import os
import select
import socket
from contextlib import suppress

from wallet import _network

# By process, as a forked child must not take its parent's.
_spares: dict[tuple[int, tuple[str, int]], socket.socket] = {}


def connect(seconds: float) -> socket.socket:
    """A stream that nobody has used."""
    address = _network.STORAGE_SERVICE
    key = os.getpid(), address
    stream = _spares.pop(key, None)
    if stream and _has_ended(stream):
        stream.close()
        stream = None
    stream = stream or socket.create_connection(address, seconds)
    with suppress(OSError):
        spare = socket.create_connection(address, seconds)
        if _spares.setdefault(key, spare) is not spare:  # another thread was quicker
            spare.close()
    return stream


def _has_ended(stream: socket.socket) -> bool:
    """The service never speaks first, so anything to read is the end."""
    poller = select.poll()
    poller.register(stream, select.POLLIN)
    return bool(poller.poll(0))
