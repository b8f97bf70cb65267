"""Warm SeBS on Gramine in a trustlet, beside our LibOS and beside `gramine-direct` (Figure 7)."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from wallet._lab.bench import ON_GRAMINE
from wallet._lab.bench.guest import servers
from wallet._lab.bench.guest.lab import Lab, expect
from wallet._lab.bench.guest.sebs import shape
from wallet.guest import Trustlet

# Quick functions get more rounds, for as long as this.
_ROUNDS_SECONDS = 4
_MOST_ROUNDS = 25


def measure(lab: Lab) -> dict[str, Any]:
    names = [name for name in lab.plan if name + ON_GRAMINE in lab.plan]
    return {name: _compare(lab, name) for name in names}


def _compare(lab: Lab, name: str) -> dict[str, Any]:
    lab.host.send(["note", name])
    twin, event = name + ON_GRAMINE, lab.plan[name]["event"]
    with ExitStack() as stack:
        direct = stack.enter_context(servers.server(lab, twin, "gramine"))
        wanted = shape(direct.invoke(event)[1])
        sides: dict[str, Callable[[], tuple[float, Any]]] = {}
        memory = {}
        for side, function in (("wallet", name), ("gramine", twin)):
            lab.monitor.trim()
            unused = lab.used()
            sides[side] = partial(lab.invoke, _trustlet(lab, stack, function), function, event)
            sides[side]()
            memory[side] = lab.used() - unused
        sides["direct"] = partial(direct.invoke, event)

        seconds: dict[str, list[float]] = {side: [] for side in sides}
        enough = time.perf_counter() + lab.choose(_ROUNDS_SECONDS, 0)
        for done in range(1, _MOST_ROUNDS + 1):
            for side, invoke in sides.items():
                taken, found = invoke()
                expect(shape(found), wanted)
                seconds[side].append(taken)
            if done >= lab.choose(5, 1) and time.perf_counter() > enough:
                break
    return {"seconds": seconds, "memory": memory}


def _trustlet(lab: Lab, stack: ExitStack, function: str) -> Trustlet:
    zygote = lab.monitor.create_zygote(lab.image(function))
    stack.callback(zygote.delete)
    return stack.enter_context(lab.snapshot(function, zygote)).create_trustlet()
