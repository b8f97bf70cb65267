"""Throughput of a CPU-bound function: the same two callers on one vCPU, and on two."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from typing import Any

from wallet._client.request import Request
from wallet._errors import WalletError
from wallet._lab.bench.guest.lab import Lab, expect
from wallet.guest import Trustlet

_PLACES = {"one": (0, 0), "two": (0, 1)}
# Each caller goes on for this long. With a fixed share of the work, the slower of the host's two
# cores would set the pace of both.
_SECONDS = 0.6
_MOST_REQUESTS = 10


def measure(lab: Lab) -> dict[str, Any]:
    if not os.sched_getaffinity(0) >= {0, 1}:
        raise WalletError("this needs a node with two vCPUs")
    steps, caller = lab.choose(140_000, 7_000), lab.caller("spin")
    rates: dict[str, list[float]] = {name: [] for name in _PLACES}
    with lab.snapshot("spin") as snapshot, ThreadPoolExecutor(2) as threads:
        trustlets = [snapshot.create_trustlet() for _ in range(2)]
        for trustlet in trustlets:
            lab.invoke(trustlet, "spin", steps)
        for _ in range(lab.choose(60, 1)):
            for name, cpus in _PLACES.items():
                most = lab.choose(_MOST_REQUESTS, 1)
                requests = [[caller.seal("spin", steps) for _ in range(most)] for _ in cpus]
                serve = partial(_serve, time.perf_counter())
                served = list(threads.map(serve, cpus, trustlets, requests))
                for sent, (replies, _) in zip(requests, served, strict=True):
                    for request, reply in zip(sent, replies, strict=False):
                        expect(request.open(reply).value, 3 * steps)
                rates[name].append(sum(len(replies) / seconds for replies, seconds in served))
    return rates


def _serve(
    began: float, cpu: int, trustlet: Trustlet, requests: list[Request]
) -> tuple[list[bytes], float]:
    """The replies, and the seconds until the last."""
    os.sched_setaffinity(0, {cpu})
    in_time = takewhile(lambda _: time.perf_counter() < began + _SECONDS, requests)
    return [trustlet.invoke(request.data) for request in in_time], time.perf_counter() - began
