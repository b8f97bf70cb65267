"""The experiments that call a node from its host as a user does: a known caller, and a receipt."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from wallet._client.app import App
from wallet._client.client import Client
from wallet._errors import WalletError
from wallet._lab.bench import web
from wallet._node import RunningNode, trial
from wallet._provider import builder
from wallet._system.progress import step
from wallet.guest._shares import COMPANY_SECONDS

FEW, MANY = 8, 200
SPINNERS, SLEEPERS = 8, 32
_SPIN = 500_000  # about half a second of an emulated vCPU
_NAP_SECONDS = 5
_FUNCTIONS = Path(__file__).with_name("functions")

Call = Callable[[], object]


def run(
    node: RunningNode, names: Sequence[str], quick: bool, port: int | None
) -> Iterator[tuple[str, dict[str, Any] | WalletError]]:
    """Each experiment's samples, or why it failed. `port` is the node's `spare_port`."""
    for name in names:
        try:
            with step(f"measuring {name}"), _client(node) as client:
                match name:
                    case "served":
                        samples = _served(node, client, quick, port)
                    case "loaded":
                        samples = _loaded(node, client.app, quick)
                    case _:
                        samples = _fair(node, client, quick)
            yield name, samples
        except WalletError as error:
            yield name, error


@contextmanager
def _client(node: RunningNode) -> Iterator[Client]:
    """Of a new app, whose function `empty` is warm."""
    with (
        node.remote() as remote,
        trial.deployed(builder.build(_FUNCTIONS), node, remote) as deployed,
        Client(node.url, deployed.app, node.test_root) as client,
    ):
        _times(partial(client.invoke, "empty", None), 20)
        yield client


def _served(node: RunningNode, client: Client, quick: bool, port: int | None) -> dict[str, Any]:
    if port is None:
        raise WalletError("its baseline needs a port into the guest: leave out --name")
    with web.serving(node, _FUNCTIONS / "empty.py", port) as baseline:
        calls: dict[str, Call] = {
            "wallet": partial(client.invoke, "empty", None),
            "no_receipt": partial(client.invoke, "empty", None, receipt=False),
            "uvicorn": partial(baseline, None),
        }
        seconds: dict[str, list[float]] = {name: [] for name in calls}
        for call in calls.values():
            _times(call, 50)
        for _ in range(2 if quick else 30):
            for name, call in calls.items():
                seconds[name].append(sum(_times(call, 25)) / 25)
    return {"seconds": seconds}


def _loaded(node: RunningNode, app: App, quick: bool) -> dict[str, Any]:
    rates: dict[str, list[float]] = {str(FEW): [], str(MANY): []}
    for _ in range(1 if quick else 4):
        for callers in (FEW, MANY):
            # A client of their own, or the few would pay for the idle connections of the many.
            with (
                Client(node.url, app, node.test_root) as client,
                _calling([partial(client.invoke, "empty", None)] * callers, settle=True) as counts,
            ):
                began, before = time.perf_counter(), sum(counts)
                time.sleep(1 if quick else 3)
                rate = (sum(counts) - before) / (time.perf_counter() - began)
            rates[str(callers)].append(rate)
    return {"rates": rates}


def _fair(node: RunningNode, client: Client, quick: bool) -> dict[str, Any]:
    call, count = partial(client.invoke, "empty", None), 20 if quick else 100
    seconds: dict[str, list[float]] = {"alone": [], "beside": []}
    with _client(node) as other:
        spin, nap = partial(other.invoke, "spin", _SPIN), partial(other.invoke, "nap", _NAP_SECONDS)
        other.invoke("spin", 0)
        other.invoke("nap", 0)
        for _ in range(1 if quick else 3):
            time.sleep(COMPANY_SECONDS)
            seconds["alone"] += _times(call, count)
            with _calling([nap] * SLEEPERS + [spin] * SPINNERS):
                time.sleep(2)  # for them all to begin
                seconds["beside"] += _times(call, count)
    return {"seconds": seconds}


def _times(call: Call, count: int) -> list[float]:
    seconds = []
    for _ in range(count):
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    return seconds


@contextmanager
def _calling(calls: Sequence[Call], settle: bool = False) -> Iterator[list[int]]:
    """A thread repeats each call during the block, and any failure is raised after it.

    Gives how often each has been answered. With `settle`, it first waits until all have been.
    """
    counts, stop = [0] * len(calls), threading.Event()

    def repeat(number: int) -> None:
        while not stop.is_set():
            calls[number]()
            counts[number] += 1

    with ThreadPoolExecutor(len(calls)) as threads:
        try:
            callers = [threads.submit(repeat, number) for number in range(len(calls))]
            while settle and not (all(counts) or any(caller.done() for caller in callers)):
                time.sleep(0.1)
            yield counts
        finally:
            stop.set()
    for caller in callers:
        caller.result()
