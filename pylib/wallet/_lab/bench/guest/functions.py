"""Many distinct functions, all ready at once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from wallet._errors import Unavailable
from wallet._lab.bench.guest.lab import Lab, expect
from wallet.guest import Trustlet


def measure(lab: Lab) -> dict[str, Any]:
    names = [name for name in lab.plan if name.isdigit()]
    with ExitStack() as loaded:
        zygotes = {}  # an app shares its own with no other
        for app, name in {lab.plan[name]["app"]: name for name in names}.items():
            zygotes[app] = lab.monitor.create_zygote(lab.image(name))
            loaded.callback(zygotes[app].delete)
        unused = lab.used()

        def load(name: str) -> Trustlet | None:
            zygote = zygotes[lab.plan[name]["app"]]
            try:
                return loaded.enter_context(lab.snapshot(name, zygote)).create_trustlet()
            except Unavailable:  # the node is full, and that is the result
                return None

        with ThreadPoolExecutor(2) as threads:
            trustlets = dict(zip(names, threads.map(load, names), strict=True))
        seconds = []
        for name, trustlet in trustlets.items():
            if trustlet:
                taken, result = lab.invoke(trustlet, name, "I am ")
                expect(result, f"I am {name}")
                trustlet.park()
                seconds.append(taken)
        return {
            "tried": len(names),
            "ready": len(seconds),
            "each": (lab.used() - unused) / len(seconds),
            "wake": seconds[:: max(1, len(seconds) // 50)],
        }
