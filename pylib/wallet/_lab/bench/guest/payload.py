"""Time and memory for a large request and an equally large reply."""

from typing import Any

from wallet._lab.bench.guest.lab import PAGE, Lab, expect

_MIB = 1 << 20


def measure(lab: Lab) -> dict[str, Any]:
    samples = {}
    with lab.snapshot("echo") as snapshot:
        trustlet = snapshot.create_trustlet()
        lab.invoke(trustlet, "echo", bytes(_MIB))
        for size in lab.choose((10, 30, 100), (1, 2)):
            trustlet.park()
            lab.monitor.trim()
            before, event = lab.monitor.info(), bytes(size * _MIB)
            seconds, result = lab.invoke(trustlet, "echo", event)
            expect(result == event, True)
            # The pool grows only when it is short, so its size is the peak, to within a donation.
            peak = lab.monitor.info().pool_pages - before.pool_pages + before.free_pages
            samples[str(size * _MIB)] = {"seconds": seconds, "memory": peak * PAGE}
    lab.monitor.trim()
    return samples
