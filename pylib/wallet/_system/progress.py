"""Tells the user about long steps, on stderr, so that stdout holds results only."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from wallet._errors import FunctionError
from wallet._system import terminal
from wallet._system.terminal import continued, one_line, quoted

# A wait is first mentioned after this many seconds without output, and then as often again.
_SILENCE = 4.5
_POLL_SECONDS = 0.2


@dataclass(eq=False)
class _Wait:
    text: str | None


# Only the last one speaks.
_waits: list[_Wait] = []


def note(text: str) -> None:
    """Print one line for the user. If `text` has more, they are marked."""
    _print(continued(f"wallet: {text}"))


def note_logs(logs: str) -> None:
    """Print what a function printed, if anything."""
    if logs:
        _print(quoted(logs))


def note_failure(what: str, error: Exception) -> None:
    """Print `what` went wrong, such as "request 1 failed", and the `error` as its cause."""
    failure(f"wallet: {what}", error)


def failure(heading: str, error: Exception) -> None:
    """Print `heading` and an `error`, which may hold the words of a function or a node."""
    if isinstance(error, FunctionError):
        note_logs(error.logs)
        _print(f"{one_line(heading)}:\n{quoted(str(error))}")
    else:
        _print(continued(f"{heading}: {error}", wrap=sys.stderr))


def _print(text: str) -> None:
    terminal.before_output()
    print(text, file=sys.stderr, flush=True)


@contextmanager
def step(text: str) -> Iterator[None]:
    """Announce a step, such as "booting the node", and mention it for as long as it lasts."""
    note(text)
    with waiting(text):
        yield


@contextmanager
def waiting(text: str) -> Iterator[None]:
    """Like `step`, but says nothing unless it takes long."""
    finished = threading.Event()
    with _listed(_Wait(text)) as wait:
        reminder = threading.Thread(target=_remind, args=(wait, finished), daemon=True)
        reminder.start()
        try:
            yield
        finally:
            finished.set()
            reminder.join()
            terminal.clear_status()


@contextmanager
def idle() -> Iterator[None]:
    """The user is not waiting for Wallet, as at a prompt or while it serves."""
    terminal.clear_status()
    with _listed(_Wait(None)):
        yield


@contextmanager
def _listed(wait: _Wait) -> Iterator[_Wait]:
    _waits.append(wait)
    try:
        yield wait
    finally:
        _waits.remove(wait)
        if wait.text is None:
            terminal.before_output()


def _remind(wait: _Wait, finished: threading.Event) -> None:
    started = time.monotonic()
    # The reader of standard error may have gone, which is for the command itself to find.
    with suppress(OSError):
        while not finished.wait(_POLL_SECONDS):
            if _waits[-1:] != [wait] or terminal.silence() < _SILENCE or terminal.is_held_up():
                continue
            text = f"still {wait.text} ({time.monotonic() - started:.0f} s)"
            if not terminal.show_status(f"wallet: {text}"):
                note(text)
