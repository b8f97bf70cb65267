"""What every experiment uses: the deployed functions, the clock and the counters."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from wallet._client.app import App
from wallet._client.client import Client
from wallet._client.request import Draft, Request
from wallet._errors import WalletError
from wallet._lab.bench.link import Link
from wallet.guest import Monitor, Trustlet, Zygote
from wallet.guest._processes import Snapshot

PAGE = 4096
_T = TypeVar("_T")


def timed(work: Callable[..., _T], *arguments: Any) -> tuple[float, _T]:
    began = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - began, result


def expect(found: Any, wanted: Any) -> None:
    if found != wanted:
        raise WalletError(f"the function returned {found!r:.200}, not {wanted!r:.200}")


@contextmanager
def pinned(cpus: Iterable[int]) -> Iterator[None]:
    """Keep this thread on those vCPUs."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class Caller:
    """A user of one app, with an open channel."""

    def __init__(self, monitor: Monitor, app: Path) -> None:
        self._client = Client(monitor, App.load(app), caller=app.with_suffix(".caller"))
        self._policy, self._sessions = self._client.app._policy, self._client._pinned[1]
        self._channel = self._sessions.of(monitor).channel()

    def seal(self, name: str, event: Any = None, receipt: bool = True) -> Request:
        draft = Draft(self._policy, self._policy.plan(name), event, None)
        sequence = self._channel.next_sequence()
        return draft.call(self._sessions.appraiser, self._channel, sequence, receipt)

    def one_shot(self, name: str, event: Any = None) -> Request:
        return self._client.seal(name, event)


class Lab:
    """One run's surroundings. `disk` is laid out as in `stage.py`."""

    def __init__(self, monitor: Monitor, host: Link, disk: Path, quick: bool) -> None:
        self.monitor, self.host, self.disk, self.quick = monitor, host, disk, quick
        self.plan: dict[str, dict[str, Any]] = json.loads((disk / "plan.json").read_bytes())
        self._callers: dict[str, Caller] = {}

    def choose(self, full: _T, quick: _T) -> _T:
        return quick if self.quick else full

    def caller(self, function: str) -> Caller:
        if (app := self.plan[function]["app"]) not in self._callers:
            self._callers[app] = Caller(self.monitor, self.disk / "apps" / app / "wallet.app")
        return self._callers[app]

    def image(self, function: str) -> Path:
        return Path(self.disk, self.plan[function]["image"])

    def bundle(self, function: str) -> bytes:
        folder = Path(self.disk, "apps", self.plan[function]["app"])
        return (folder / f"{function}.bundle").read_bytes()

    @cached_property
    def zygote(self) -> Zygote:
        """Plain Python, for the app of the function `empty`."""
        return self.monitor.create_zygote(self.image("empty"))

    @contextmanager
    def snapshot(self, function: str, zygote: Zygote | None = None) -> Iterator[Snapshot]:
        snapshot = (zygote or self.zygote)._create_snapshot(self.bundle(function))
        try:
            yield snapshot
        finally:
            snapshot.delete()

    def invoke(self, trustlet: Trustlet, function: str, event: Any = None) -> tuple[float, Any]:
        """The seconds that one request takes, and its result."""
        request = self.caller(function).seal(function, event)
        seconds, reply = timed(trustlet.invoke, request.data)
        return seconds, request.open(reply).value

    def used(self) -> int:
        """Up to a constant, the bytes that the monitor has in use: pool pages and its own heap."""
        info = self.monitor.info()
        return (info.pool_pages - info.free_pages) * PAGE - info.heap_free_bytes

    def counted(self, work: Callable[[], object], requests: int = 1) -> dict[str, float]:
        """How far `work` moves the emulator's and the monitor's counters, per request."""
        # Asking the monitor switches VMPLs, so that is outside the emulator's count.
        before = self.monitor.info()._asdict() | self.host.ask("counters")
        work()
        after = self.host.ask("counters") | self.monitor.info()._asdict()
        return {name: (after[name] - before[name]) / requests for name in before}
