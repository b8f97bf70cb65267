"""The experiments that call a node from its host as a user does: a known caller, and a receipt."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from wallet._artifacts.archive import PAGE_SIZE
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
            with step(f"measuring {name}"):
                match name:
                    case "apps":
                        samples = _apps(node, quick)
                    case "served":
                        samples = _served(node, quick, port)
                    case "loaded":
                        samples = _loaded(node, quick)
                    case _:
                        samples = _fair(node, quick)
            yield name, samples
        except WalletError as error:
            yield name, error


@contextmanager
def _client(node: RunningNode) -> Iterator[Client]:
    """Of a new app, whose function `empty` is warm."""
    with _new_app(node) as client:
        _times(partial(client.invoke, "empty", None), 20)
        yield client


@contextmanager
def _new_app(node: RunningNode) -> Iterator[Client]:
    built = builder.build(_FUNCTIONS)
    with (
        node.remote() as remote,
        trial.deployed(built, node, remote, built.access) as deployed,
        Client(node.url, deployed.app, node.test_root) as client,
    ):
        yield client


def _apps(node: RunningNode, quick: bool) -> dict[str, Any]:
    """The first call of each of some apps on one runtime, and the memory that it leaves in use."""
    samples: dict[str, list[float]] = {"seconds": [], "memory": []}
    with node.remote() as remote, ExitStack() as stack:
        remote.evict("zygotes")
        for _ in range(2 if quick else 6):
            client = stack.enter_context(_new_app(node))
            client.connect()
            unused = _used(remote.status())
            samples["seconds"] += _times(partial(client.invoke, "empty", None), 1)
            client.invoke("empty", None)  # so that the first has been rolled back
            samples["memory"].append(_used(remote.status()) - unused)
    return samples


def _used(status: dict[str, int]) -> int:
    return (status["pool_pages"] - status["free_pages"]) * PAGE_SIZE - status["heap_free_bytes"]


def _served(node: RunningNode, quick: bool, port: int | None) -> dict[str, Any]:
    if port is None:
        raise WalletError("its baseline needs a port into the guest: leave out --name")
    with _client(node) as client, web.serving(node, _FUNCTIONS / "empty.py", port) as baseline:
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


def _loaded(node: RunningNode, quick: bool) -> dict[str, Any]:
    rates: dict[str, list[float]] = {str(FEW): [], str(MANY): []}
    with _client(node) as first:
        for _ in range(1 if quick else 6):
            for callers in (FEW, MANY):
                rates[str(callers)].append(_rate(node, first.app, callers, 1 if quick else 3))
    return {"rates": rates}


def _rate(node: RunningNode, app: App, callers: int, seconds: float) -> float:
    # A client of their own, or the few would pay for the idle connections of the many.
    with (
        Client(node.url, app, node.test_root) as client,
        _calling([partial(client.invoke, "empty", None)] * callers, settle=True) as counts,
    ):
        began, before = time.perf_counter(), sum(counts)
        time.sleep(seconds)
        return (sum(counts) - before) / (time.perf_counter() - began)


def _fair(node: RunningNode, quick: bool) -> dict[str, Any]:
    seconds: dict[str, list[float]] = {"alone": [], "beside": []}
    # In one app, the sleepers would be all the requests that it may begin, and none would spin.
    with _client(node) as client, _client(node) as busy, _client(node) as asleep:
        call, count = partial(client.invoke, "empty", None), 20 if quick else 300
        spin, nap = partial(busy.invoke, "spin", _SPIN), partial(asleep.invoke, "nap", _NAP_SECONDS)
        busy.invoke("spin", 0)
        asleep.invoke("nap", 0)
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
