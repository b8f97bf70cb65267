"""Times one cold or lukewarm start of a function, phase by phase."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wallet._formats.routing import route
from wallet._lab.bench.guest.lab import Lab, timed
from wallet.guest import Zygote
from wallet.guest._device import Op

Phases = dict[str, float]


def forget_files() -> None:
    """Empty the guest's page cache, so that whatever starts next reads its files from the disk."""
    Path("/proc/sys/vm/drop_caches").write_text("1")


@contextmanager
def cold(lab: Lab, function: str, event: Any = None) -> Iterator[tuple[Phases, Zygote]]:
    """From an image on the disk to the first result. The zygote lasts for the block."""
    lab.caller(function)
    forget_files()
    spent: dict[Op, float] = defaultdict(float)
    device = lab.monitor._device
    call, thread = device.call, threading.get_ident()

    def tallied(op: Op, *arguments: Any) -> Any:
        began = time.perf_counter()
        answer = call(op, *arguments)
        if threading.get_ident() == thread:  # the others' calls overlap with its own
            spent[op] += time.perf_counter() - began
        return answer

    vars(device)["call"] = tallied
    try:
        seconds, zygote = timed(lab.monitor.create_zygote, lab.image(function))
    finally:
        del vars(device)["call"]
    try:
        phases = {
            "reading": seconds - sum(spent.values()),
            "measuring": spent[Op.CREATE_ZYGOTE] + spent[Op.FILL_ZYGOTE],
            "runtime": spent[Op.RUN],
        }
        yield phases | lukewarm(lab, zygote, function, event), zygote
    finally:
        zygote.delete()


def lukewarm(lab: Lab, zygote: Zygote, function: str, event: Any = None) -> Phases:
    """From a loaded zygote and a sealed bundle to the first result."""
    bundle = lab.bundle(function)
    app = route(bundle).app  # which a node reads when it is given the bundle
    importing, snapshot = timed(zygote._create_snapshot, bundle, app)
    try:
        creating, trustlet = timed(snapshot.create_trustlet)
        serving, _ = lab.invoke(trustlet, function, event)
    finally:
        snapshot.delete()
    return {"function": importing, "trustlet": creating, "request": serving}
