"""Waits for what takes a boot or a restart. On a loaded machine, raise WALLET_TEST_PATIENCE."""

import os
import time

SECONDS = int(os.environ.get("WALLET_TEST_PATIENCE", "600"))


def eventually(find):
    """The first true result of `find`."""
    deadline = time.monotonic() + SECONDS
    while not (found := find()):
        assert time.monotonic() < deadline, f"{find} stayed false for {SECONDS} s"
        time.sleep(1)
    return found
