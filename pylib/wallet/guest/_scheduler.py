"""Routes each request to a trustlet, starting what is not warm and evicting what is idle."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from wallet._errors import Unavailable, VerificationError, WalletError
from wallet._formats.routing import Route, route
from wallet.guest._calls import Calls, Deleted, Reserve
from wallet.guest._catalog import Catalog
from wallet.guest._device import Op
from wallet.guest._entries import STARTS, Function, Pull, Runtime, Start, Stock
from wallet.guest._idle import Links
from wallet.guest._image import Image
from wallet.guest._processes import Snapshot, Trustlet
from wallet.guest._slots import Slots

_SETTLE_SECONDS = 5
_SPARE_POOL_BYTES = 128 << 20

_Entered = list[tuple[Function, Runtime]]


class Scheduler:
    """What of the catalog is loaded. Threads may share it.

    Everything stays loaded until the monitor is short of memory, and nothing is evicted while it
    has users. `_lock` guards the tables and the counts, and is never held while a process runs.
    A warm request takes constant time here, however many functions there are.
    """

    def __init__(self, calls: Calls, ordering: threading.Lock) -> None:
        """`ordering` is held from when the monitor gets a policy until the catalog has it too."""
        self._ordering = ordering
        self.pull: Pull | None = None  # asked on a cold start for an image that is not here
        self._calls = calls
        self._lock = threading.RLock()
        self._catalog = Catalog()
        self._stocks: dict[bytes, Stock] = {}
        # What is loaded or loading, least recently used first. Replaced entries stay until idle.
        self._warm: OrderedDict[Function, Runtime] = OrderedDict()
        self._loaded: OrderedDict[Runtime, None] = OrderedDict()
        # The same runtimes, by their image and the app that owns them.
        self._runtimes: dict[tuple[Stock, bytes | None], Runtime] = {}
        self._starts = dict.fromkeys(STARTS, 0)
        self._evictions = 0
        self._slots = Slots(len(os.sched_getaffinity(0)))

    @property
    def waiting(self) -> int:
        """How many requests wait to begin."""
        return self._slots.waiting

    @contextmanager
    def catalog(self) -> Iterator[Catalog]:
        """What has been deployed, for whatever leaves its functions as they are."""
        with self._lock:
            yield self._catalog

    def change(self, edit: Callable[[Catalog], list[Function]]) -> None:
        """Has `edit` change the catalog, and unloads what is no longer needed."""
        with self._lock:
            for function in edit(self._catalog):
                function.replaced = True
                self._evict_function(function)

    def has_zygote(self, measurement: bytes) -> bool:
        stock = self._stocks.get(measurement)
        return stock is not None and stock.image is not None and not stock.damaged

    def add_zygote(self, image: Image, measurement: bytes) -> bool:
        """Whether it has taken the image, which it does unless it has a sound one."""
        image.check(measurement)
        with self._lock:
            if is_new := not self.has_zygote(measurement):
                self._replace_stock(measurement, image)
            return is_new

    def drop_unused_zygotes(self, chosen: Callable[[bytes], bool] = lambda _: True) -> None:
        """Forget the images that no function needs, of those whose measurements are `chosen`."""
        with self._lock:
            needed = {function.zygote for function in self._catalog.functions()}
            for measurement in filter(chosen, self._stocks.keys() - needed):
                self._evict_stock(self._stocks.pop(measurement))

    def lacking(self, head: Route) -> str | None:
        """The first function of a request that lacks its bundle, or any way to its zygote."""
        with self._lock:
            functions, _, missing = self._catalog.stages(head)
        lost = (each for each in functions if not (self.pull or self.has_zygote(each.zygote)))
        return next((each.head.name for each in lost), missing)

    @contextmanager
    def serve(
        self,
        request: bytes,
        head: Route | None = None,
        roll_back: bool = True,
        reserve: Reserve | None = None,
    ) -> Iterator[tuple[bytes, Start]]:
        """Give the sealed answer and how it started. The rollback comes after, off its path.

        `head` is the request's route, if the caller has read it already. A caller that can only
        return the answer after this has ended turns `roll_back` off: the next request then does it.
        """
        head = head or route(request)
        entered: _Entered = []
        snapshots: list[Snapshot] = []
        trustlet = answer = None
        with self._lock:
            limit = self._catalog.most_requests(head.app)
        turn = self._slots.turn(head.app, limit)
        try:
            with turn:
                for is_last in (False, True):
                    entered, release, start = self._enter(head)
                    try:
                        trustlet = self._trustlet(entered, release, head, snapshots)
                        answer = trustlet.invoke(request, _reserve=reserve)
                        break
                    except (VerificationError, Deleted):  # and so the request was not taken
                        with self._ordering:  # the catalog may be behind the monitor
                            if is_last or not any(function.replaced for function, _ in entered):
                                raise
                    self._leave(entered, tuple(snapshots[1:]), trustlet, roll_back=True)
                    entered, snapshots, trustlet = [], [], None
            assert trustlet and answer is not None
            if trustlet._keeps_state and head.channel:
                with self._lock:  # before the caller can send its next call
                    entered[0][0].idle.keep(head.channel, trustlet)
                trustlet = None
            yield answer, start
        except Deleted as error:
            # Nothing in use is evicted, so it was the monitor that deleted one of them.
            with self._lock:
                for (function, _), snapshot in zip(entered, snapshots, strict=False):
                    if function.snapshot is snapshot and not snapshot.exists():
                        function.unload()
            raise Unavailable(
                f"{head.name} is no longer deployed here: its release was retired"
            ) from error
        finally:
            try:
                self._leave(entered, tuple(snapshots[1:]), trustlet, roll_back or answer is None)
            finally:
                turn.leave()

    def forget_channel(self, channel: bytes) -> None:
        """Drop the state that functions keep for a channel that has been closed."""
        with self._lock:
            for function in self._warm:
                function.idle.forget(channel)

    def trim(self) -> None:
        """Delete the trustlets that the load since the last call did not need, and leftovers.

        The monitor then gives back the memory that it can spare.
        """
        with self._lock:
            for function in list(self._warm):
                if function.replaced:
                    self._evict_function(function)
                else:
                    function.trim()
            needed = {(each.zygote, each.owner) for each in self._catalog.functions()}
            for (stock, owner), runtime in list(self._runtimes.items()):
                is_spare = owner and (stock.measurement, owner) not in needed
                if is_spare or self._stocks.get(stock.measurement) is not stock:
                    self._evict_runtime(runtime)
        self._calls.make(Op.RELEASE, argument=_SPARE_POOL_BYTES)

    def evict(self, zygotes: bool) -> None:
        """Unload every idle function, and every idle zygote too if `zygotes`."""
        # A caller that has just had its reply must not find the rollback still under way.
        deadline = time.monotonic() + _SETTLE_SECONDS
        while any(each.users for each in list(self._loaded)) and time.monotonic() < deadline:
            time.sleep(0.005)
        with self._lock:
            for function in list(self._warm):
                self._evict_function(function)
            for runtime in list(self._loaded) if zygotes else ():
                self._evict_runtime(runtime)

    def reclaim(self, app: bytes | None = None) -> bool:
        """Free some memory, of `app` if one is given, and say whether there was any to free.

        The idle function goes that was used longest ago; else such a zygote; else an idle trustlet.
        """
        with self._lock:
            functions = [each for each in self._warm if app in (None, each.head.app)]
            runtimes = () if app else self._loaded
            if function := next((each for each in functions if not each.users), None):
                self._evict_function(function)
            elif runtime := next((each for each in runtimes if not each.users), None):
                self._evict_runtime(runtime)
            elif not any(each.idle.drop_one() for each in functions):
                return False
            self._evictions += 1
            return True

    def park(self) -> None:
        """Free the pages of every idle trustlet that keeps no state."""
        with self._lock:
            for function in self._warm:
                function.idle.park()

    def describe(self) -> dict[str, Any]:
        """Each zygote and function, requests by how they started, and evictions for memory."""
        with self._lock:
            loaded = {runtime.stock for runtime in self._loaded if runtime.zygote}
            return {
                "zygotes": [stock.describe(stock in loaded) for stock in self._stocks.values()],
                "functions": [
                    {**function.describe(), "releases": self._catalog.versions(function)}
                    for function in self._catalog.functions()
                ],
                "starts": dict(self._starts),
                "evictions": self._evictions,
            }

    def _enter(self, head: Route) -> tuple[_Entered, int, Start]:
        """Become a user of each function that the request needs. Also gives its release."""
        with self._lock:
            functions, release, missing = self._catalog.stages(head)
            # A channel ends in one monitor, so its calls cannot be handed on.
            if not functions or (missing and head.channel):
                raise Unavailable(f"the request needs {missing}, which is not deployed here")
            entered = []
            for function in functions:
                runtime = self._warm.get(function)
                if runtime is None or runtime.stock.damaged:
                    runtime = self._attach(function)
                entered.append((function, runtime))
            slowest: Start = "warm"
            for function, runtime in entered:
                self._warm.move_to_end(function)
                self._loaded.move_to_end(runtime)
                runtime.users += 1
                function.users += 1
                if function.users > function.peak:
                    function.peak = function.users
                # Judged before waiting for another thread's start, whose delay this request shares.
                start: Start = "warm"
                if not function.snapshot:
                    start = "lukewarm" if runtime.zygote else "cold"
                    slowest = min(slowest, start, key=STARTS.index)
                function.starts[start] += 1
            self._starts[slowest] += 1
            return entered, release, slowest

    def _trustlet(
        self, entered: _Entered, release: int, head: Route, snapshots: list[Snapshot]
    ) -> Trustlet:
        """One for the request. Adds each stage's snapshot to `snapshots`, loading it if need be."""
        for function, runtime in entered:
            snapshots.append(
                function.snapshot or function.load(runtime.load(self._calls, self.pull), release)
            )
        links = tuple(snapshots[1:])
        with self._lock:
            trustlet = entered[0][0].idle.take(links, head.channel)
        return trustlet or snapshots[0].create_trustlet(links)

    def _leave(
        self, entered: _Entered, links: Links, trustlet: Trustlet | None, roll_back: bool
    ) -> None:
        reusable = None
        try:
            if trustlet and roll_back:
                trustlet.rollback()
            reusable = trustlet
        except WalletError:
            pass  # it goes with its snapshot; the reply stands
        finally:
            with self._lock:
                if reusable:
                    entered[0][0].idle.put(links, reusable)
                for function, runtime in entered:
                    function.users -= 1
                    runtime.users -= 1

    def _attach(self, function: Function) -> Runtime:
        """Enter `function` among the warm, under an image that is not damaged."""
        stock = self._stocks.get(function.zygote)
        if self.pull and (stock is None or stock.damaged):
            stock = self._replace_stock(function.zygote, None)
        if stock is None or stock.damaged or function.users:
            raise Unavailable(
                f"the zygote of {function.head.name} is missing or damaged: deploy again"
            )
        function.unload()
        runtime = self._runtimes.setdefault((stock, function.owner), Runtime(stock))
        self._warm[function], self._loaded[runtime] = runtime, None
        return runtime

    def _replace_stock(self, measurement: bytes, image: Image | None) -> Stock:
        old = self._stocks.get(measurement)
        if old and not old.damaged:  # it has no image yet, and functions may be waiting under it
            old.image = image
            return old
        if old:
            self._evict_stock(old)
        stock = self._stocks[measurement] = Stock(measurement, image)
        return stock

    def _evict_function(self, function: Function) -> None:
        if not function.users:
            function.unload()
            self._warm.pop(function, None)

    def _evict_stock(self, stock: Stock) -> None:
        for runtime in [runtime for runtime in self._loaded if runtime.stock is stock]:
            self._evict_runtime(runtime)

    def _evict_runtime(self, runtime: Runtime) -> None:
        if runtime.users:
            return
        for function in [function for function, its in self._warm.items() if its is runtime]:
            self._evict_function(function)
        if runtime.zygote:
            runtime.zygote.delete()
        runtime.zygote = None
        self._loaded.pop(runtime, None)
        self._runtimes = {key: each for key, each in self._runtimes.items() if each is not runtime}
