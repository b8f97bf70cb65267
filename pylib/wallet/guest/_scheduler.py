"""Routes each request to a trustlet, starting what is not warm and evicting what is idle."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

from wallet._errors import Unavailable, WalletError
from wallet._protocol.routing import route
from wallet.guest._calls import Calls, Deleted
from wallet.guest._image import Image
from wallet.guest._processes import Snapshot, Trustlet, Zygote

Start = Literal["cold", "lukewarm", "warm"]

MAX_BUNDLES = 4096
MAX_BUNDLE_BYTES = 1 << 30  # all of them together
_MAX_WARM_FUNCTIONS = 64
_MAX_LOADED_ZYGOTES = 8
_SETTLE_SECONDS = 5


@dataclass(eq=False)
class _Runtime:
    """A zygote image, and the zygote if it is loaded."""

    image: Image
    damaged: bool = False
    zygote: Zygote | None = None
    users: int = 0
    starting: threading.Lock = field(default_factory=threading.Lock)


@dataclass(eq=False)
class _Function:
    """A bundle, and its snapshot and idle trustlets if it is warm."""

    bundle: bytes
    zygote: bytes
    snapshot: Snapshot | None = None
    idle: list[Trustlet] = field(default_factory=list)
    users: int = 0
    starting: threading.Lock = field(default_factory=threading.Lock)


class Scheduler:
    """What has been deployed, and what of it is loaded. Threads may share it.

    Nothing is evicted while it has users. `_lock` guards the tables and the counts of users, and
    is never held while a process runs.
    """

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._lock = threading.Condition()
        self._runtimes: dict[bytes, _Runtime] = {}
        self._functions: dict[tuple[bytes, str], _Function] = {}
        # What is loaded or loading, least recently used first. Replaced entries stay until idle.
        self._warm: dict[_Function, _Runtime] = {}
        self._loaded: dict[_Runtime, None] = {}

    def has_zygote(self, measurement: bytes) -> bool:
        runtime = self._runtimes.get(measurement)
        return runtime is not None and not runtime.damaged

    def add_zygote(self, image: Image, measurement: bytes) -> None:
        image.check(measurement)
        with self._lock:
            if not self.has_zygote(measurement):
                self._runtimes[measurement] = _Runtime(image)
                self._evict_replaced()

    def add_function(self, bundle: bytes) -> None:
        head = route(bundle, "function bundle")
        if head.zygote is None:
            raise WalletError("this is a request, not a function's bundle")
        key = (head.app, head.name)
        with self._lock:
            others = [other.bundle for name, other in self._functions.items() if name != key]
            if len(others) >= MAX_BUNDLES or sum(map(len, others), len(bundle)) > MAX_BUNDLE_BYTES:
                raise Unavailable(
                    f"a node holds {MAX_BUNDLES} functions, of {MAX_BUNDLE_BYTES >> 20} MiB in all"
                )
            if key not in self._functions or self._functions[key].bundle != bundle:
                self._functions[key] = _Function(bundle, head.zygote)
                self._evict_replaced()

    def drop_unused_zygotes(self) -> None:
        """Forget the images that no function needs."""
        with self._lock:
            needed = {function.zygote for function in self._functions.values()}
            for measurement in self._runtimes.keys() - needed:
                del self._runtimes[measurement]
            self._evict_replaced()

    @contextmanager
    def serve(self, request: bytes) -> Iterator[tuple[bytes, Start]]:
        """Give the sealed reply and how it started. The rollback comes after, off its path."""
        with self._use(request) as (function, runtime):
            snapshot, start = self._warm_up(function, runtime)
            with self._lock:
                trustlet = function.idle.pop() if function.idle else None
            trustlet = trustlet or snapshot.create_trustlet()
            try:
                yield trustlet.invoke(request), start
            finally:
                # A trustlet that cannot be reused goes with its snapshot; the reply stands.
                with suppress(WalletError):
                    trustlet.rollback()
                    function.idle.append(trustlet)

    def evict(self, zygotes: bool) -> None:
        """Unload every idle function, and every idle zygote too if `zygotes`."""
        with self._lock:
            # A caller that has just had its reply must not find the rollback still under way.
            self._lock.wait_for(lambda: not any(f.users for f in self._warm), _SETTLE_SECONDS)
            for function in list(self._warm):
                self._evict_function(function)
            for runtime in list(self._loaded) if zygotes else ():
                self._evict_runtime(runtime)

    def reclaim(self) -> bool:
        """Unload the idle function, or else zygote, that was used longest ago, if there is one."""
        with self._lock:
            return any(map(self._evict_function, list(self._warm))) or any(
                map(self._evict_runtime, list(self._loaded))
            )

    @contextmanager
    def _use(self, request: bytes) -> Iterator[tuple[_Function, _Runtime]]:
        head = route(request)
        with self._lock:
            function = self._functions.get((head.app, head.name))
            if function is None:
                raise Unavailable(f"the request names {head.name}, which is not deployed here")
            runtime = self._warm.get(function) or self._runtimes.get(function.zygote)
            if runtime is None or runtime.damaged:
                raise Unavailable(f"the zygote of {head.name} is missing or damaged: deploy again")
            function.users += 1
            runtime.users += 1
            self._warm.pop(function, None)
            self._loaded.pop(runtime, None)
            self._warm[function], self._loaded[runtime] = runtime, None
        try:
            yield function, runtime
        except Deleted as error:
            # Nothing in use is evicted, so it was the monitor that deleted it.
            raise Unavailable(
                f"{head.name} is no longer deployed here: its policy was replaced or withdrawn"
            ) from error
        finally:
            with self._lock:
                function.users -= 1
                runtime.users -= 1
                self._lock.notify_all()

    def _warm_up(self, function: _Function, runtime: _Runtime) -> tuple[Snapshot, Start]:
        # Judged before waiting for another thread's start, whose delay this request shares.
        start: Start = "warm" if function.snapshot else "lukewarm" if runtime.zygote else "cold"
        if start != "warm":
            self._make_room()
        with runtime.starting:
            if runtime.zygote is None:
                runtime.zygote = Zygote(
                    self._calls, runtime.image, lambda: setattr(runtime, "damaged", True)
                )
        with function.starting:
            if function.snapshot is None:
                function.snapshot = runtime.zygote._create_snapshot(function.bundle)
        return function.snapshot, start

    def _make_room(self) -> None:
        with self._lock:
            for function in list(self._warm)[:-_MAX_WARM_FUNCTIONS]:
                self._evict_function(function)
            for runtime in list(self._loaded)[:-_MAX_LOADED_ZYGOTES]:
                self._evict_runtime(runtime)

    def _evict_replaced(self) -> None:
        for function in self._warm.keys() - self._functions.values():
            self._evict_function(function)
        for runtime in self._loaded.keys() - self._runtimes.values():
            self._evict_runtime(runtime)

    def _evict_function(self, function: _Function) -> bool:
        if function.users:
            return False
        if function.snapshot:
            function.snapshot.delete()
        function.snapshot = None
        function.idle.clear()
        del self._warm[function]
        return True

    def _evict_runtime(self, runtime: _Runtime) -> bool:
        if runtime.users:
            return False
        for function in [function for function, its in self._warm.items() if its is runtime]:
            self._evict_function(function)
        if runtime.zygote:
            runtime.zygote.delete()
        runtime.zygote = None
        del self._loaded[runtime]
        return True
