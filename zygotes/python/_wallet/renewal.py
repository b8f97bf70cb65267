"""What makes a copy of a snapshot a process of its own: handlers run, seeds and clocks renewed."""

import sys
import time
from functools import partial

from _wallet import entropy, forking, watch


def prepare(device: int) -> list[entropy.Renewal]:
    """What a copy of the process as it is now must `run`, before any other code."""
    renewals = entropy.renewals()
    if forking.is_needed():
        forking.hush()
        renewals.append(partial(forking.pretend, device))
    # It times each record from its own import, and a zygote is not told the time.
    if started := getattr(logging := sys.modules.get("logging"), "_startTime", None):
        boot_time = _boot_time_ns if sys.version_info >= (3, 13) else _boot_time
        since_boot = started - boot_time()
        renewals.append(lambda: setattr(logging, "_startTime", boot_time() + since_boot))
    return renewals


def run(renewals: list[entropy.Renewal]) -> None:
    # What is drawn here is drawn again in the next copy.
    was_on, watch.is_on = watch.is_on, False
    for renewal in renewals:
        renewal()
    watch.is_on = was_on


def _boot_time() -> float:
    return time.time() - time.monotonic()


def _boot_time_ns() -> int:
    return time.time_ns() - time.monotonic_ns()
