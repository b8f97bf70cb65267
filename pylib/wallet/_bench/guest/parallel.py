"""Throughput of a CPU-bound function: the same two callers on one vCPU, and on two."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

from wallet._bench.guest.lab import Lab, expect, timed
from wallet._errors import WalletError
from wallet._protocol.request import Request
from wallet.guest import Trustlet

_PLACES = {"one": (0, 0), "two": (0, 1)}


def measure(lab: Lab) -> dict[str, Any]:
    if not os.sched_getaffinity(0) >= {0, 1}:
        raise WalletError("this needs a node with two vCPUs")
    steps, each, caller = lab.choose(140_000, 7_000), lab.choose(3, 1), lab.caller("spin")
    rates: dict[str, list[float]] = {name: [] for name in _PLACES}
    with lab.snapshot("spin") as snapshot, ThreadPoolExecutor(2) as threads:
        trustlets = [snapshot.create_trustlet() for _ in range(2)]
        for trustlet in trustlets:
            lab.invoke(trustlet, "spin", steps)
        for _ in range(lab.choose(5, 1)):
            for name, cpus in _PLACES.items():
                requests = [[caller.seal("spin", steps) for _ in range(each)] for _ in cpus]
                seconds, replies = timed(
                    lambda *columns: list(threads.map(_serve, *columns)), cpus, trustlets, requests
                )
                for request, reply in zip(chain(*requests), chain(*replies), strict=True):
                    expect(request.open(reply).value, 3 * steps)
                rates[name].append(2 * each / seconds)
    return rates


def _serve(cpu: int, trustlet: Trustlet, requests: list[Request]) -> list[bytes]:
    os.sched_setaffinity(0, {cpu})
    return [trustlet.invoke(request.data) for request in requests]
