"""SeBS's functions: each kind of start, memory, and copy-on-write (Figures 7 and 8)."""

import time
from typing import Any

from wallet._lab.bench.guest import servers, starts
from wallet._lab.bench.guest.lab import Lab, expect, timed
from wallet.guest import Zygote

# Quick functions get more rounds, for as long as this.
_ROUNDS_SECONDS = 8
_MOST_ROUNDS = 25


def measure(lab: Lab) -> dict[str, Any]:
    samples = {}
    for name, plan in lab.plan.items():
        if "input" in plan:
            lab.host.send(["note", name])
            lab.monitor.trim()
            unused = lab.used()
            with starts.cold(lab, name, plan["event"]) as (phases, zygote):
                samples[name] = {
                    "input": plan["input"],
                    "image": lab.image(name).stat().st_size,
                    "cold": [phases],
                    "lukewarm": [
                        starts.lukewarm(lab, zygote, name, plan["event"])
                        for _ in range(lab.choose(2, 1))
                    ],
                    **_warm(lab, zygote, name, unused),
                }
    return samples


def _warm(lab: Lab, zygote: Zygote, name: str, unused: int) -> dict[str, Any]:
    event = lab.plan[name]["event"]
    servers.root(lab, name)
    with lab.snapshot(name, zygote) as snapshot:
        starts.forget_files()
        began = time.perf_counter()
        with servers.server(lab, name, "process") as process:
            _, wanted = process.invoke(event)
            process_start = time.perf_counter() - began

            shared = lab.used() - unused
            trustlet = snapshot.create_trustlet()
            request = lab.caller(name).seal(name, event)
            first = lab.counted(lambda: trustlet.invoke(request.data))
            private = lab.used() - unused - shared

            seconds: dict[str, list[float]] = {"wallet": [], "process": []}
            enough = time.perf_counter() + lab.choose(_ROUNDS_SECONDS, 0)
            for done in range(1, _MOST_ROUNDS + 1):
                taken, found = lab.invoke(trustlet, name, event)
                expect(shape(found), shape(wanted))
                seconds["wallet"].append(taken)
                seconds["process"].append(process.invoke(event)[0])
                if done >= lab.choose(5, 1) and time.perf_counter() > enough:
                    break

        request = lab.caller(name).seal(name, event)
        counts = lab.counted(lambda: trustlet.invoke(request.data))
        creation = [timed(snapshot.create_trustlet)[0] for _ in range(20)]
    return {
        "process_start": process_start,
        "seconds": seconds,
        "first_counts": first,
        "counts": counts,
        "shared": shared,
        "private": private,
        "creation": creation,
        "copying": _copying(shared),
    }


def shape(result: Any) -> Any:
    """Results hold times and random names, so only this is compared. `wallet sebs` does more."""
    if isinstance(result, dict):
        return {key: shape(value) for key, value in result.items()}
    return len(result) if isinstance(result, list | tuple) else result is None


def _copying(size: int) -> float:
    """The least that a trustlet would cost without copy-on-write: one copy of what it shares."""
    source, target = b"\1" * size, memoryview(bytearray(b"\2") * size)
    return timed(target.__setitem__, slice(None), source)[0]
