"""Waits, and needs no CPU meanwhile."""

import time


def handler(event: float) -> None:
    time.sleep(event)
