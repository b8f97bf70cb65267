"""Warm requests to an empty function, back to back, and what each makes the machine do."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from wallet._client.request import Request
from wallet._lab.bench.guest.lab import Lab, expect, pinned, timed
from wallet._lab.bench.guest.servers import Server, server
from wallet.guest import Trustlet

# For the last contender's processes to end, so that the next does not pay for them.
_SETTLE_SECONDS = 0.03


class _Batch(NamedTuple):
    """Sealed requests. `send` is what is timed, and `check` opens its replies."""

    send: Callable[[], list[Any]]
    check: Callable[[list[Any]], list[Any]]


def measure(lab: Lab) -> dict[str, Any]:
    size, caller, cpus = lab.choose(25, 3), lab.caller("empty"), os.sched_getaffinity(0)
    with (
        lab.snapshot("empty") as snapshot,
        server(lab, "empty", "process") as process,
        server(lab, "empty", "fork") as fork,
    ):
        wallet = partial(_wallet, snapshot.create_trustlet())
        contenders: dict[str, tuple[Callable[[int], _Batch], set[int]]] = {
            "wallet": (partial(wallet, lambda: caller.seal("empty")), {0}),
            "no_receipt": (partial(wallet, lambda: caller.seal("empty", receipt=False)), {0}),
            "one_shot": (partial(wallet, lambda: caller.one_shot("empty")), {0}),
            "process": (partial(_baseline, process, {0}), {0}),
            "fork": (partial(_baseline, fork, {0}), {0}),
            "fork_all_cpus": (partial(_baseline, fork, cpus), cpus),
        }
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(lab.choose(21, 2)):
            for name, (prepare, allowed) in contenders.items():
                # Its P-384 operations are slow, and vary little.
                count = 2 if name == "one_shot" else size
                with pinned(allowed):
                    batch = prepare(count)
                    time.sleep(_SETTLE_SECONDS)
                    taken, replies = timed(batch.send)
                expect(batch.check(replies), [None] * count)
                seconds[name].append(taken / count)

        counts = {}
        with pinned({0}):
            # In a quick run one at a time, so that some request meets no end of a time slice.
            count = lab.choose(size, 1)
            for name, rounds in {"wallet": 9, "no_receipt": 3, "process": 3, "fork": 3}.items():
                batches = (contenders[name][0](count) for _ in range(rounds))
                counts[name] = [lab.counted(batch.send, count) for batch in batches]
            counts["idle"] = [lab.counted(lambda: None, count) for _ in range(3)]
    # The first round only warms up.
    return {"seconds": {name: each[1:] for name, each in seconds.items()}, "counts": counts}


def _wallet(trustlet: Trustlet, seal: Callable[[], Request], count: int) -> _Batch:
    """Each request starts by rolling back the one before."""
    requests = [seal() for _ in range(count)]
    return _Batch(
        lambda: [trustlet.invoke(request.data) for request in requests],
        lambda replies: [a.open(b).value for a, b in zip(requests, replies, strict=True)],
    )


def _baseline(served: Server, cpus: set[int], count: int) -> _Batch:
    served.pin(cpus)
    served.invoke()  # takes the child that was forked for the old vCPUs
    requests = [served.seal() for _ in range(count)]
    return _Batch(
        lambda: [served.exchange(request) for request in requests],
        lambda replies: [served.open(reply) for reply in replies],
    )
