"""/dev/wallet: one monitor call at a time, as guest-kmod/wallet.h lays it out."""

import ctypes
import enum
import fcntl
import mmap
import os
from typing import NamedTuple

from wallet._errors import Unavailable, WalletError

VERSION = 1
MAX_ANSWER = 16 << 10
# Calls with no more room than this reuse their memory.
_REUSED_ROOM = 2 << 20


class Op(enum.IntEnum):
    INFO = 0
    DONATE = 1
    ATTEST_MONITOR = 2
    LOAD_POLICY = 3
    OPEN_CHANNEL = 4
    CREATE_ZYGOTE = 5
    FILL_ZYGOTE = 6
    CREATE_FUNCTION = 7
    CREATE_TRUSTLET = 8
    INVOKE = 9
    RUN = 10
    ROLLBACK = 11
    ATTEST = 12
    DELETE = 13
    PARK = 14
    RELEASE = 15


class Status(enum.IntEnum):
    DONE = 0
    AGAIN = 1
    SLEEP = 2
    NEED_CHUNK = 3
    NEED_MEMORY = 4
    NEED_BUFFER = 5
    IO = 6
    INVALID = 16
    REFUSED = 17
    NO_SUCH_HANDLE = 18
    BUSY = 19
    FAILED = 20


class Info(NamedTuple):
    """The monitor's counters. Each is 64 bits wide in its answer."""

    pool_pages: int
    free_pages: int
    zygotes: int
    functions: int
    trustlets: int
    dispatches: int
    faults: int
    pages_copied: int
    bytes_hashed: int
    heap_free_bytes: int


class Reply(ctypes.Structure):
    _fields_ = (
        ("status", ctypes.c_uint32),
        ("resume", ctypes.c_uint32),
        ("value", ctypes.c_uint64),
        ("written", ctypes.c_uint64),
        ("stage", ctypes.c_uint32),
        ("link", ctypes.c_uint32),
        ("message", ctypes.c_char * 224),
    )


class Request(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32),
        ("op", ctypes.c_uint32),
        ("handle", ctypes.c_uint64),
        ("argument", ctypes.c_uint64),
        ("input", ctypes.c_char_p),
        ("input_length", ctypes.c_uint64),
        ("output", ctypes.c_void_p),
        ("output_length", ctypes.c_uint64),
        ("reply", Reply),
    )


_STATUSES = {status.value: status for status in Status}  # quicker than calling Status
IOCTL_CALL = 3 << 30 | ctypes.sizeof(Request) << 16 | ord("W") << 8 | 0xA0


class Answer(NamedTuple):
    """How a call ended, or why it stopped for now."""

    status: Status
    resume: bool
    value: int
    output: bytes
    message: str
    stage: int = 0
    link: int = 0


class _Frame:
    """The memory of one call. Its pages are made when the driver first pins them."""

    def __init__(self, room: int) -> None:
        self.output = mmap.mmap(-1, room, mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(self.output))
        self.request = Request(version=VERSION, output=address)
        self.reply: Reply = self.request.reply


class Device:
    """The open device. Threads may share it. Closing it deletes the zygotes made through it."""

    def __init__(self) -> None:
        self._frames: list[_Frame] = []
        try:
            self._descriptor = os.open("/dev/wallet", os.O_RDWR)
        except OSError as error:
            raise Unavailable(
                f"cannot open /dev/wallet ({error.strerror}): wallet.guest works for root inside "
                "a node, so run this with `wallet exec`"
            ) from error

    def call(self, op: Op, handle: int, argument: int, data: bytes, room: int) -> Answer:
        """Make one call with the input `data` and `room` bytes for its output."""
        if self._descriptor < 0:
            raise WalletError("this Monitor is closed")
        if room > _REUSED_ROOM:
            frame = _Frame(room)
        else:
            try:
                frame = self._frames.pop()
            except IndexError:
                frame = _Frame(_REUSED_ROOM)
        request, reply = frame.request, frame.reply
        request.op, request.handle, request.argument = op, handle, argument
        request.input, request.input_length, request.output_length = data, len(data), room
        try:
            fcntl.ioctl(self._descriptor, IOCTL_CALL, request)
        except OSError as error:
            raise WalletError(f"the call did not reach the monitor: {error.strerror}") from error
        answer = Answer(
            _STATUSES[reply.status],
            bool(reply.resume),
            reply.value,
            frame.output[: reply.written],
            reply.message.decode(errors="replace") if reply.status else "",
            reply.stage,
            reply.link,
        )
        if room <= _REUSED_ROOM:
            request.input = b""  # which lets go of `data`
            self._frames.append(frame)
        return answer

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)
