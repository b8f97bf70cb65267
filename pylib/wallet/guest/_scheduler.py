"""Routes each request to a trustlet, starting what is not warm and evicting what is idle."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from wallet._errors import Unavailable, WalletError
from wallet._formats.messages import IO_FUNCTION
from wallet._formats.routing import Outline, Route, route
from wallet.guest._calls import Calls, Deleted, Reserve
from wallet.guest._device import Op
from wallet.guest._entries import STARTS, Function, Pull, Runtime, Start
from wallet.guest._idle import Links
from wallet.guest._image import Image
from wallet.guest._processes import Snapshot, Trustlet

MAX_BUNDLES = 4096
MAX_BUNDLE_BYTES = 1 << 30  # all of them together
_SETTLE_SECONDS = 5
_SPARE_POOL_BYTES = 128 << 20

_Entered = list[tuple[Function, Runtime]]


class Scheduler:
    """What has been deployed, and what of it is loaded. Threads may share it.

    Everything stays loaded until the monitor is short of memory, and nothing is evicted while it
    has users. `_lock` guards the tables and the counts, and is never held while a process runs.
    A warm request takes constant time here, however many functions there are.
    """

    def __init__(self, calls: Calls) -> None:
        self.pull: Pull | None = None  # asked on a cold start for an image that is not here
        self._calls = calls
        self._lock = threading.RLock()
        self._runtimes: dict[bytes, Runtime] = {}
        self._apps: dict[bytes, dict[str, Function]] = {}
        self._outlines: dict[bytes, Outline] = {}
        self._bundles = self._bundle_bytes = 0
        # What is loaded or loading, least recently used first. Replaced entries stay until idle.
        self._warm: OrderedDict[Function, Runtime] = OrderedDict()
        self._loaded: OrderedDict[Runtime, None] = OrderedDict()
        self._starts = dict.fromkeys(STARTS, 0)
        self._evictions = 0

    def has_zygote(self, measurement: bytes) -> bool:
        runtime = self._runtimes.get(measurement)
        return runtime is not None and runtime.image is not None and not runtime.damaged

    def add_zygote(self, image: Image, measurement: bytes) -> bool:
        """Whether it has taken the image, which it does unless it has a sound one."""
        image.check(measurement)
        with self._lock:
            if is_new := not self.has_zygote(measurement):
                self._replace_runtime(measurement, image)
            return is_new

    def drop_unused_zygotes(self, chosen: Callable[[bytes], bool] = lambda _: True) -> None:
        """Forget the images that no function needs, of those whose measurements are `chosen`."""
        with self._lock:
            needed = {function.zygote for function in self._functions()}
            for measurement in filter(chosen, self._runtimes.keys() - needed):
                self._evict_runtime(self._runtimes.pop(measurement))

    def add_function(self, bundle: bytes) -> None:
        head = route(bundle, "function bundle")
        if head.zygote is None:
            raise WalletError("this is a request, not a function's bundle")
        with self._lock:
            old = self._apps.get(head.app, {}).get(head.name)
            if old and old.bundle == bundle:
                return
            size = self._bundle_bytes + len(bundle) - len(old.bundle if old else b"")
            if self._bundles + (old is None) > MAX_BUNDLES or size > MAX_BUNDLE_BYTES:
                raise Unavailable(
                    f"a node holds {MAX_BUNDLES} functions, of {MAX_BUNDLE_BYTES >> 20} MiB in all"
                )
            if old:
                self._remove(old)
            self._apps.setdefault(head.app, {})[head.name] = Function(bundle, head, head.zygote)
            self._bundles += 1
            self._bundle_bytes += len(bundle)

    def keep_functions(self, app: bytes, wanted: Callable[[Route], bool]) -> None:
        """Forget the bundles of `app` whose heads are not `wanted`."""
        with self._lock:
            for function in list(self._apps.get(app, {}).values()):
                if not wanted(function.head):
                    self._remove(function)

    def bundle_sizes(self, app: bytes) -> dict[str, int]:
        with self._lock:
            return {name: len(each.bundle) for name, each in self._apps.get(app, {}).items()}

    def can_start(self, app: bytes, name: str) -> bool:
        """Whether the function's bundle is here, and its zygote is too or can be pulled."""
        outline = self._outlines.get(app)
        if outline and name in outline.with_secrets and not self.can_start(app, IO_FUNCTION):
            return False
        function = self._apps.get(app, {}).get(name)
        return function is not None and (self.has_zygote(function.zygote) or bool(self.pull))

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
        entered, start = self._enter(head)
        first, trustlet = entered[0][0], None
        snapshots: list[Snapshot] = []
        answer = None
        try:
            for function, runtime in entered:
                snapshot = function.snapshot or function.load(runtime.load(self._calls, self.pull))
                snapshots.append(snapshot)
            links = tuple(snapshots[1:])
            with self._lock:
                trustlet = first.idle.take(links, head.channel)
            trustlet = trustlet or snapshots[0].create_trustlet(links)
            answer = trustlet.invoke(request, _reserve=reserve)
            if trustlet._keeps_state and head.channel:
                with self._lock:  # before the caller can send its next call
                    first.idle.keep(head.channel, trustlet)
                trustlet = None
            yield answer, start
        except Deleted as error:
            # Nothing in use is evicted, so it was the monitor that deleted one of them.
            with self._lock:
                for (function, _), snapshot in zip(entered, snapshots, strict=False):
                    if function.snapshot is snapshot and not snapshot.exists():
                        function.unload()
            raise Unavailable(
                f"{head.name} is no longer deployed here: its policy was replaced or withdrawn"
            ) from error
        finally:
            self._leave(entered, tuple(snapshots[1:]), trustlet, roll_back or answer is None)

    def set_outline(self, outline: Outline) -> None:
        """Note which functions an app's requests need beside the one that they name."""
        with self._lock:
            self._outlines.pop(outline.app, None)
            if outline.chains or outline.with_secrets:
                self._outlines[outline.app] = outline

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
                if self._apps.get(function.head.app, {}).get(function.head.name) is function:
                    function.trim()
                else:
                    self._evict_function(function)
            for runtime in self._loaded.keys() - self._runtimes.values():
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
            return {
                "zygotes": [runtime.describe() for runtime in self._runtimes.values()],
                "functions": [function.describe() for function in self._functions()],
                "starts": dict(self._starts),
                "evictions": self._evictions,
            }

    def _stages(self, head: Route) -> list[Function]:
        """What can run here of a request: each function once, up to the first that is missing."""
        outline = self._outlines.get(head.app)
        chain = outline and outline.chains.get(head.name)
        names = chain[head.position :] if chain else [head.name]
        deployed = self._apps.get(head.app, {})
        here = list(takewhile(deployed.__contains__, names))
        # A channel ends in one monitor, so its calls cannot be handed on.
        if not here or (head.channel and here != names):
            missing = names[len(here)] if names else "a stage past its end"
            raise Unavailable(f"the request names {missing}, which is not deployed here")
        if outline and not outline.with_secrets.isdisjoint(here):
            if IO_FUNCTION not in deployed:
                raise Unavailable(f"{head.name} needs {IO_FUNCTION}, which is not deployed here")
            here.append(IO_FUNCTION)
        return [deployed[name] for name in dict.fromkeys(here)]

    def _enter(self, head: Route) -> tuple[_Entered, Start]:
        """Become a user of each function that the request needs."""
        with self._lock:
            entered = []
            for function in self._stages(head):
                runtime = self._warm.get(function)
                if runtime is None or runtime.damaged:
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
            return entered, slowest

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
        """Enter `function` among the warm, under a runtime that is not damaged."""
        runtime = self._runtimes.get(function.zygote)
        if self.pull and (runtime is None or runtime.damaged):
            runtime = self._replace_runtime(function.zygote, None)
        if runtime is None or runtime.damaged or function.users:
            raise Unavailable(
                f"the zygote of {function.head.name} is missing or damaged: deploy again"
            )
        function.unload()
        self._warm[function], self._loaded[runtime] = runtime, None
        return runtime

    def _functions(self) -> list[Function]:
        return [function for app in self._apps.values() for function in app.values()]

    def _remove(self, function: Function) -> None:
        app = self._apps[function.head.app]
        del app[function.head.name]
        if not app:
            del self._apps[function.head.app]
        self._bundles -= 1
        self._bundle_bytes -= len(function.bundle)
        self._evict_function(function)

    def _replace_runtime(self, measurement: bytes, image: Image | None) -> Runtime:
        old = self._runtimes.get(measurement)
        if old and not old.damaged:  # it has no image yet, and functions may be waiting under it
            old.image = image
            return old
        if old:
            self._evict_runtime(old)
        runtime = self._runtimes[measurement] = Runtime(measurement, image)
        return runtime

    def _evict_function(self, function: Function) -> None:
        if not function.users:
            function.unload()
            self._warm.pop(function, None)

    def _evict_runtime(self, runtime: Runtime) -> None:
        if runtime.users:
            return
        for function in [function for function, its in self._warm.items() if its is runtime]:
            self._evict_function(function)
        if runtime.zygote:
            runtime.zygote.delete()
        runtime.zygote = None
        self._loaded.pop(runtime, None)
