"""Does the network and storage I/O of one request, as abi/src/io.rs lays it out.

The monitor has checked the app's policy. This checks what the node's operator allows, and takes
every field as hostile. No socket blocks, and a wait holds up only the request's own thread.
"""

import enum
import errno
import logging
import os
import re
import select
import socket
import struct
import threading
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import cache
from ipaddress import IPv4Address

from wallet import _network
from wallet._network import Network
from wallet.guest import _storage

MAX_DATA = 1 << 20
MAX_SOCKETS = 256
# To the network, of all requests together. The agent has 16,384 descriptors, and needs some itself.
MAX_APP_SOCKETS, MAX_NODE_SOCKETS = 2048, 12288
MAX_STORAGE_STREAMS = 16  # each is a process on the host
HEADER = struct.Struct("<IIQ")
RESULT = struct.Struct("<q")
POLLFD = struct.Struct("<iHH")

_NAME = re.compile(rb"[A-Za-z0-9._-]{1,253}")
_MAX_NAMES = 256
_LONG_ANSWER = 1 << 10
_MAX_REFUSALS_LOGGED = 4
# A longer wait ends early, so that a withdrawn or deleted trustlet does not keep its sockets.
_LONGEST_WAIT_SECONDS = 60
_log = logging.getLogger(__name__)
_open: Counter[bytes] = Counter()  # sockets to the network, by app
_counting = threading.Lock()


class Kind(enum.IntEnum):
    RESOLVE = 1
    CONNECT_TCP = 2
    CONNECT_UDP = 3
    CONNECT_STORAGE = 4
    SEND = 5
    RECEIVE = 6
    SHUTDOWN = 7
    CLOSE = 8
    ERROR = 9
    POLL = 10


@cache
def node_network() -> Network:
    """What the operator allowed at boot. Linux hands init that argument in its environment."""
    return Network.parse(os.environ.get(_network.KERNEL_ARGUMENT, ""))


class Relay:
    """The sockets of one request. `app` is the id of the app whose storage it may use."""

    def __init__(self, network: Network, app: bytes) -> None:
        self._network = network
        self._app = app
        self._sockets: dict[int, socket.socket] = {}
        # The storage streams, and for each whether the service has had the last word.
        self._storage: dict[int, bool] = {}
        self._shut: set[int] = set()
        self._addresses: dict[str, list[IPv4Address]] = {}
        self._refusals = 0

    def close(self) -> None:
        while self._sockets:
            number, stream = self._sockets.popitem()
            if number not in self._storage:
                _count(self._app, -1)
            if self._storage.pop(number, False) and number not in self._shut:
                _storage.release(self._app, stream)
            else:
                stream.close()

    def answer(self, request: bytes, nanoseconds_left: int) -> bytes:
        """The answer to a header and its data. It waits no longer than the time that is left."""
        seconds = min(nanoseconds_left / 1e9, _LONGEST_WAIT_SECONDS)
        try:
            if not HEADER.size <= len(request) <= HEADER.size + MAX_DATA:
                raise _failure(errno.EINVAL)
            kind, number, argument = HEADER.unpack_from(request)
            result, data = self._serve(kind, number, argument, request[HEADER.size :], seconds)
        except OSError as error:
            result, data = -(error.errno or errno.ETIMEDOUT), b""  # a time-out has no number
        return RESULT.pack(result) + data

    def _serve(
        self, kind: int, number: int, argument: int, data: bytes, seconds: float
    ) -> tuple[int, bytes]:
        match kind:
            case Kind.RESOLVE:
                found = self._resolve(_name(data), seconds).packed
                return len(found), found
            case Kind.CONNECT_TCP | Kind.CONNECT_UDP:
                style = socket.SOCK_STREAM if kind == Kind.CONNECT_TCP else socket.SOCK_DGRAM
                self._connect(number, style, _name(data), argument, seconds)
            case Kind.CONNECT_STORAGE:
                self._connect_storage(number, seconds)
            case Kind.SEND:
                if number in self._storage:
                    self._storage[number] = False
                return self._socket(number).send(data, socket.MSG_NOSIGNAL), b""
            case Kind.RECEIVE:
                wait = min(int.from_bytes(data[:8], "little") / 1e9, seconds)
                received = self._receive(number, min(argument, MAX_DATA), wait)
                return len(received), received
            case Kind.SHUTDOWN if argument <= socket.SHUT_RDWR:
                self._socket(number).shutdown(argument)
                self._shut.add(number)
            case Kind.CLOSE:
                self._socket(number).close()
                del self._sockets[number]
                if self._storage.pop(number, None) is None:
                    _count(self._app, -1)
                self._shut.discard(number)
            case Kind.ERROR:
                return self._socket(number).getsockopt(socket.SOL_SOCKET, socket.SO_ERROR), b""
            case Kind.POLL:
                return self._poll(data, min(argument / 1e9, seconds))
            case _:
                raise _failure(errno.EINVAL)
        return 0, b""

    def _socket(self, number: int) -> socket.socket:
        if number not in self._sockets:
            raise _failure(errno.EBADF)
        return self._sockets[number]

    def _receive(self, number: int, most: int, seconds: float) -> bytes:
        stream = self._socket(number)
        if seconds:
            poller = select.poll()
            poller.register(stream, select.POLLIN)
            poller.poll(seconds * 1000)
        received = stream.recv(most)
        if number in self._storage:
            self._storage[number] = bool(received)
            # More of a long answer may have come meanwhile, and each piece costs four switches.
            with suppress(OSError):
                while _LONG_ANSWER <= len(received) < most:
                    if not (more := stream.recv(most - len(received))):
                        break
                    received += more
        return received

    def _resolve(self, name: str, seconds: float) -> IPv4Address:
        """The first address of `name` that the node permits. It holds for the rest of the request.

        A function is told of no other, since a request to connect carries only the name.
        """
        if name == _network.HOST_NAME and self._network.host_ports:
            return _network.HOST_ADDRESS
        if name == _network.HOST_NAME or not self._network.leaves_host:
            raise self._refuse(name)
        if name not in self._addresses:
            if len(self._addresses) >= _MAX_NAMES:
                self._addresses.clear()
            self._addresses[name] = [*filter(self._network.permits, _look_up(name, seconds))]
        if not self._addresses[name]:
            raise self._refuse(name)
        return self._addresses[name][0]

    def _connect(self, number: int, style: int, name: str, port: int, seconds: float) -> None:
        if not 0 < port < 1 << 16:
            raise _failure(errno.EINVAL)
        if name == _network.HOST_NAME and port not in self._network.host_ports:
            raise self._refuse(f"{name}:{port}")
        # To the address that was checked, never to the name, which could resolve otherwise now.
        address = str(self._resolve(name, seconds))
        self._check_free(number)
        with ExitStack() as undo:
            _count(self._app, 1)
            undo.callback(_count, self._app, -1)
            stream = undo.enter_context(socket.socket(socket.AF_INET, style | socket.SOCK_NONBLOCK))
            if style == socket.SOCK_STREAM:
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(BlockingIOError):
                stream.connect((address, port))
            undo.pop_all()
        self._sockets[number] = stream

    def _connect_storage(self, number: int, seconds: float) -> None:
        if len(self._storage) >= MAX_STORAGE_STREAMS:
            raise _failure(errno.EMFILE)
        self._check_free(number)
        self._sockets[number] = _storage.connect(self._app, seconds)
        self._storage[number] = False

    def _check_free(self, number: int) -> None:
        if number >= MAX_SOCKETS or number in self._sockets:
            raise _failure(errno.EBADF)

    def _poll(self, data: bytes, seconds: float) -> tuple[int, bytes]:
        if len(data) % POLLFD.size or len(data) > 4 * MAX_SOCKETS * POLLFD.size:
            raise _failure(errno.EINVAL)
        entries = [(number, events) for number, events, _ in POLLFD.iter_unpack(data)]
        wanted: dict[int, int] = {}
        for number, events in entries:
            if number >= 0:
                wanted[number] = wanted.get(number, 0) | events
        poller = select.poll()
        for number in wanted.keys() & self._sockets.keys():
            poller.register(self._sockets[number], wanted[number])
        ready = dict(poller.poll(seconds * 1000 if wanted.keys() <= self._sockets.keys() else 0))

        def outcome(number: int, events: int) -> int:
            if number not in self._sockets:
                return select.POLLNVAL if number >= 0 else 0
            always = select.POLLERR | select.POLLHUP
            return ready.get(self._sockets[number].fileno(), 0) & (events | always)

        filled = [(*entry, outcome(*entry)) for entry in entries]
        count = sum(bool(found) for _, _, found in filled)
        return count, b"".join(POLLFD.pack(*entry) for entry in filled)

    def _refuse(self, destination: str) -> OSError:
        self._refusals += 1
        if self._refusals <= _MAX_REFUSALS_LOGGED:
            _log.info("this node does not let functions reach %s: see `wallet up`", destination)
        return _failure(errno.ENETUNREACH)


def _count(app: bytes, step: int) -> None:
    with _counting:
        if step > 0 and (_open[app] >= MAX_APP_SOCKETS or _open.total() >= MAX_NODE_SOCKETS):
            raise _failure(errno.ENFILE)
        if count := _open.pop(app, 0) + step:
            _open[app] = count


def _failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _name(data: bytes) -> str:
    if not _NAME.fullmatch(data):
        raise _failure(errno.EINVAL)
    return data.decode().lower().removesuffix(".")


def _look_up(name: str, seconds: float) -> list[IPv4Address]:
    """The C library's resolver takes no deadline, so it runs in a thread that can be left."""
    found: Future[list[IPv4Address]] = Future()

    def ask() -> None:
        try:
            answers = socket.getaddrinfo(name.encode(), None, socket.AF_INET, socket.SOCK_STREAM)
            found.set_result([IPv4Address(answer[4][0]) for answer in answers])
        except OSError as error:
            unknown = error.errno in (socket.EAI_NONAME, socket.EAI_NODATA)
            found.set_exception(_failure(errno.ENOENT if unknown else errno.EAGAIN))

    threading.Thread(target=ask, daemon=True).start()
    return found.result(seconds)
