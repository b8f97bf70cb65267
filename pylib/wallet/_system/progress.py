"""Tells the user about long steps, on stderr, so that stdout holds results only."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from wallet._errors import FunctionError
from wallet._system.terminal import continued, one_line, quoted

_REMINDER_SECONDS = 30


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
    print(text, file=sys.stderr, flush=True)


@contextmanager
def step(text: str) -> Iterator[None]:
    """Announce a step, such as "booting the node", and repeat it for as long as it lasts."""
    started = time.monotonic()
    finished = threading.Event()

    def remind() -> None:
        while not finished.wait(_REMINDER_SECONDS):
            note(f"still {text} ({time.monotonic() - started:.0f} s)")

    note(text)
    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
