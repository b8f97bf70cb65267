"""Connects to the node's storage service.

The host starts a process for each stream, which takes longer than many requests do. So one stream
is opened ahead of need. No byte crosses it until then, and so it belongs to no app.

A stream that has been used serves the same app again, but only if the last request has left
nothing in it. To know that, the guest sends a random probe once the trustlet has lost the stream.
The service echoes a probe only between two exchanges, and the echo must be all that there is.
"""

import errno
import os
import select
import socket
import threading
import time
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakSet

from wallet import _network
from wallet._sealed_store import wire

# Each is a process on the host: those of all requests together, and those that are kept.
MAX_OPEN, MAX_USED = 512, 8
# Starting one costs the host a tenth of a second, which no limit of the app's covers.
BURST, NEW_PER_SECOND = 32, 10


class _Used(NamedTuple):
    """`owner` is the process, the service's address and the app."""

    owner: tuple[int, tuple[str, int], bytes]
    stream: socket.socket
    probe: bytes


# By process, as a forked child must not take its parent's.
_spares: dict[tuple[int, tuple[str, int]], socket.socket] = {}
_used: list[_Used] = []  # oldest first
_opened: WeakSet[socket.socket] = WeakSet()
_paid_until: dict[bytes, float] = {}  # by app: when its new streams so far would have been due
_lock = threading.Lock()


def connect(app: bytes, seconds: float) -> socket.socket:
    """A stream to the objects of `app`, as good as new, that does not block."""
    while used := _take_used(app):
        with suppress(OSError):
            if used.stream.recv(len(used.probe) + 1) == used.probe:
                return used.stream
        used.stream.close()
    _pace(app, seconds)
    with _lock:
        if sum(each.fileno() >= 0 for each in _opened) >= MAX_OPEN:
            raise OSError(errno.ENFILE, os.strerror(errno.ENFILE))
    stream = _unused(seconds)
    with _lock:
        _opened.add(stream)
    try:
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream.settimeout(seconds)
        # Ahead of any byte of the trustlet's, so that it cannot choose whose objects it gets.
        stream.sendall(app)
        stream.setblocking(False)
    except BaseException:
        stream.close()
        raise
    return stream


def release(app: bytes, stream: socket.socket) -> None:
    """Take back a stream that no trustlet can reach any more."""
    probe = wire.new_probe()
    try:
        stream.sendall(probe, socket.MSG_NOSIGNAL)
    except OSError:
        stream.close()
        return
    with _lock:
        _used.append(_Used(_owner(app), stream, probe))
        if len(_used) > MAX_USED:
            _used.pop(0).stream.close()


def _pace(app: bytes, seconds: float) -> None:
    """Wait until `app` may have a new stream, if that takes no more than `seconds`."""
    with _lock:
        now = time.monotonic()
        paid = max(_paid_until.get(app, now), now) + 1 / NEW_PER_SECOND
        wait = paid - now - BURST / NEW_PER_SECOND
        if wait > seconds:
            raise TimeoutError
        _paid_until[app] = paid
    time.sleep(max(wait, 0))


def _owner(app: bytes) -> tuple[int, tuple[str, int], bytes]:
    return os.getpid(), _network.STORAGE_SERVICE, app


def _take_used(app: bytes) -> _Used | None:
    owner = _owner(app)
    with _lock:
        for index, used in enumerate(_used):
            if used.owner == owner:
                return _used.pop(index)
    return None


def _unused(seconds: float) -> socket.socket:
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
