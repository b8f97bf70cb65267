"""/dev/wallet: one monitor call at a time, as guest-kmod/wallet.h lays it out."""

import ctypes
import enum
import fcntl
import mmap
import os
import struct
from dataclasses import dataclass
from typing import NamedTuple

from wallet._errors import Unavailable, WalletError

VERSION = 2
MAX_ANSWER = 16 << 10
# Calls with no more room than this reuse their memory.
_REUSED_ROOM = 2 << 20
# An input up to this size is copied, which is quicker than finding its address.
_COPIED = 16 << 10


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
    JOURNAL = 16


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


class Cause(enum.IntEnum):
    """Which error it is, where the status does not say what would mend it."""

    OTHER = 0
    UNKNOWN_APP = 1
    UNKNOWN_CHANNEL = 2
    HANDLE_IN_USE = 3
    HEAP_FULL = 4
    TOO_MANY_HANDLES = 5
    APP_MEMORY_FULL = 6
    TOO_MANY_REQUESTS = 7
    STALE = 8
    CALLER = 9
    REPLAYED = 10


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


# The fields of the ioctl's argument, which has no padding: the request's, then the reply's.
REQUEST = {
    "version": "I",
    "op": "I",
    "handle": "Q",
    "argument": "Q",
    "input": "Q",
    "input_length": "Q",
    "output": "Q",
    "output_length": "Q",
}
REPLY = {
    "status": "I",
    "resume": "I",
    "value": "Q",
    "written": "Q",
    "stage": "I",
    "link": "I",
    "message": "216s",
    "record": "I",
    "cause": "I",
}
_REQUEST, _REPLY = (struct.Struct("=" + "".join(part.values())) for part in (REQUEST, REPLY))
_REPLY_OFFSET, ARGUMENT_SIZE = _REQUEST.size, _REQUEST.size + _REPLY.size
IOCTL_CALL = 3 << 30 | ARGUMENT_SIZE << 16 | ord("W") << 8 | 0xA0
_STATUSES = {status.value: status for status in Status}  # quicker than calling Status
_CAUSES = {cause.value: cause for cause in Cause}


@dataclass(slots=True)
class Answer:
    """How a call ended, or why it stopped for now."""

    status: Status
    resume: bool
    value: int
    output: bytes
    message: str
    stage: int = 0
    link: int = 0
    cause: Cause = Cause.OTHER
    # The journal's record of a request that has ended.
    record: bytes = b""


class _Frame:
    """The memory of one call. Its pages are made when the driver first pins them."""

    def __init__(self, room: int) -> None:
        # A small input, and then the output.
        self.memory = mmap.mmap(-1, _COPIED + room, mmap.MAP_PRIVATE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.argument = bytearray(ARGUMENT_SIZE)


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
        memory, call, length = frame.memory, frame.argument, len(data)
        if length <= _COPIED:
            memory[:length], source = data, frame.address
        else:
            source = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0
        target = frame.address + _COPIED
        _REQUEST.pack_into(call, 0, VERSION, op, handle, argument, source, length, target, room)
        try:
            fcntl.ioctl(self._descriptor, IOCTL_CALL, call)
        except OSError as error:
            raise WalletError(f"the call did not reach the monitor: {error.strerror}") from error
        reply = _REPLY.unpack_from(call, _REPLY_OFFSET)
        status, resume, value, written, stage, link, text, split, cause = reply
        message = text.partition(b"\0")[0].decode(errors="replace") if status else ""
        record, output = (
            memory[_COPIED : _COPIED + split],
            memory[_COPIED + split : _COPIED + written],
        )
        if room <= _REUSED_ROOM:
            self._frames.append(frame)
        return Answer(
            _STATUSES[status],
            resume != 0,
            value,
            output,
            message,
            stage,
            link,
            _CAUSES[cause],
            record,
        )

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)
