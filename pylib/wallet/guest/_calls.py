"""Takes a monitor call to its end, giving it what it stops for: time, chunks, I/O or memory."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext

from wallet._errors import (
    Busy,
    CallerRefused,
    OutcomeUnknown,
    Replayed,
    StaleApp,
    Unavailable,
    VerificationError,
    WalletError,
)
from wallet.guest._device import MAX_ANSWER, Answer, Cause, Device, Op, Status
from wallet.guest._records import Records
from wallet.guest._slots import current

# Another vCPU holds a handle for about a time slice. A limit that was reached stays reached.
_BUSY_WAITS_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)
_REFUSALS = {
    # These two say nothing against the message: deploying or connecting again mends them.
    Cause.UNKNOWN_APP: Unavailable,
    Cause.UNKNOWN_CHANNEL: Unavailable,
    Cause.STALE: StaleApp,
    Cause.CALLER: CallerRefused,
    Cause.REPLAYED: Replayed,
}
# Limits of the monitor's that deleting a process relieves.
_FULL = (Cause.HEAP_FULL, Cause.TOO_MANY_HANDLES)
_WITH_OUTPUT = frozenset(
    (
        Op.INFO,
        Op.ATTEST_MONITOR,
        Op.LOAD_POLICY,
        Op.OPEN_CHANNEL,
        Op.ATTEST,
        Op.JOURNAL,
        Op.INVOKE,
        Op.RUN,
    )
)
# Every request needs these, and Python 3.11 is slow to look up a member of an enum.
INVOKE, _DONE = Op.INVOKE, Status.DONE
_RUNNING = frozenset((Op.INVOKE, Op.RUN))

# Is told the size of an output before room is made for it, and may wait or raise.
Reserve = Callable[[int], None]


class Deleted(Unavailable):
    """The handle no longer exists."""


class Calls:
    """Whole calls on `device`. `reclaim` frees memory, of any app or of one, if it can."""

    def __init__(self, device: Device, reclaim: Callable[[bytes | None], bool]) -> None:
        self._device = device
        self._reclaim = reclaim
        self.records = Records()

    def make(
        self,
        op: Op,
        handle: int = 0,
        data: bytes = b"",
        *,
        argument: int = 0,
        room: int = 0,
        app: bytes | None = None,
        seconds: float | None = None,
        fill: Callable[[Answer], None] | None = None,
        relay: Callable[[Answer], bytes] | None = None,
        reserve: Reserve | None = None,
    ) -> Answer:
        """The call's last answer.

        `room` is a guess at the length of the output, which saves a call if it is enough. `fill`
        gives the monitor the chunk that it asks for, and `relay` answers its I/O. `app` is the
        handle's, and `seconds` limits a process that the monitor gives no deadline.
        """
        if room < MAX_ANSWER and op in _WITH_OUTPUT:
            room = MAX_ANSWER
        waited, maybe_taken, turn = 0, False, current.turn
        deadline = time.monotonic() + seconds if seconds else math.inf
        try:
            while True:
                # If the driver fails, it does not say how far a request got.
                maybe_taken |= op is INVOKE
                slice_us = turn.slice_us() if op in _RUNNING else 0
                answer = self._device.call(op, handle, argument or slice_us, data, room)
                if answer.status is _DONE:
                    return answer
                if answer.resume:
                    op, data = Op.RUN, b""
                elif op is INVOKE:
                    maybe_taken = False

                left = deadline - time.monotonic()
                if left < 0:
                    raise WalletError(f"it did not reach its ready point in {seconds:g} s")
                if answer.status is Status.SLEEP:
                    with turn.away():
                        time.sleep(min(answer.value / 1e9, left))
                elif answer.status is Status.NEED_CHUNK and fill:
                    fill(answer)
                elif answer.status is Status.IO and relay:
                    with turn.away():
                        data = relay(answer)
                    # Room costs time in every call, so keep only what the last one needed.
                    room = max(MAX_ANSWER, len(answer.output))
                elif answer.status is Status.NEED_BUFFER:
                    room = answer.value
                    if reserve:
                        with turn.away():
                            reserve(room)
                elif answer.status is Status.NEED_MEMORY or answer.cause in _FULL:
                    if not self._reclaim(None):
                        raise Busy("the node is busy and out of memory: see `wallet up --memory`")
                elif answer.cause is Cause.APP_MEMORY_FULL and (
                    self._reclaim(app) or answer.resume
                ):
                    continue  # if nothing was freed, the monitor now ends the process and says why
                elif answer.status is Status.BUSY and waited < len(_BUSY_WAITS_SECONDS):
                    # Other calls are made under the scheduler's lock, which a slot may wait for.
                    with turn.away() if op is INVOKE else nullcontext():
                        time.sleep(_BUSY_WAITS_SECONDS[waited])
                    waited += 1
                elif answer.status is not Status.AGAIN:
                    raise _error(answer)
                elif answer.resume:
                    turn.make_way()
        except (WalletError, OSError) as error:
            if maybe_taken:
                raise OutcomeUnknown(f"the request was started, but {error}") from error
            raise


def _error(answer: Answer) -> WalletError:
    if answer.status is Status.REFUSED:
        return _REFUSALS.get(answer.cause, VerificationError)(answer.message)
    if answer.status is Status.NO_SUCH_HANDLE:
        return Deleted(f"it has been deleted: {answer.message}")
    if answer.status is Status.BUSY:
        return Busy(f"the monitor is busy: {answer.message}")
    if answer.status is Status.FAILED:
        return WalletError(f"{answer.message}\n{answer.output.decode(errors='replace')}".strip())
    return WalletError(f"the monitor did not take the call: {answer.message}")
