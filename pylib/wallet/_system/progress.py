"""Tells the user about long steps, on stderr, so that stdout holds results only."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_REMINDER_SECONDS = 30


def note(text: str) -> None:
    """Print one line for the user."""
    print(f"wallet: {text}", file=sys.stderr, flush=True)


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
