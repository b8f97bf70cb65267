"""A cluster's Serve application, and the gateway's calls to it."""

import asyncio
import logging
import math
import shutil
import tempfile
import threading
import time
from collections.abc import Collection, Coroutine, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.config import RequestRouterConfig
from ray.serve.exceptions import BackPressureError, RayServeException, ReplicaUnavailableError

from wallet._cluster.chooser import Chooser, Wish
from wallet._cluster.members import Attempt, Member
from wallet._cluster.plan import RUNNING, WAITING, ClusterPlan
from wallet._cluster.replica import Replica
from wallet._errors import Busy, OutcomeUnknown, Unavailable, WalletError

_WAIT_SECONDS = 120
_HEALTH_SECONDS = 3
_LISTING_SECONDS = 1  # how long one is reused
_ANSWER_SECONDS = 10
_LOGGING = {"log_level": "WARNING", "enable_access_log": False}
_T = TypeVar("_T")


class _Slot:
    """One that Ray has reserved, and that stays so until `held` is closed on `loop`."""

    def __init__(self, handle: Any, selection: Any, held: AsyncExitStack) -> None:
        self.name: str = selection.replica_metadata["name"]
        self._handle, self._selection, self._held = handle, selection, held
        self._loop = asyncio.get_running_loop()

    def send(self, message: bytes) -> Attempt:
        return _run(self._send(message), self._loop)

    def release(self) -> None:
        _run(self._held.aclose(), self._loop)

    async def _send(self, message: bytes) -> Attempt:
        # Not `handle.remote`: if a replica dies before its acceptance has come back, that sends
        # the request to another, though the first may have run it. `dispatch` sends once.
        async with self._held:
            try:
                outcome: Attempt = await self._handle.dispatch(self._selection, message)
            except ReplicaUnavailableError:  # raised in place of sending
                return Attempt(Unavailable(f"the node {self.name} has left the cluster"))
            except (RayError, RayServeException) as error:
                cause = f"the replica that had the request was lost: {type(error).__name__}"
                return Attempt(OutcomeUnknown(cause))
            return outcome


class Replicas:
    """The `Router` of a gateway. It has no node until `deployed` gives it a handle."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._listing = threading.Lock()
        self._members: list[Member] = []
        self._listed = -math.inf
        # What Ray last chose from, and when.
        self._addresses: tuple[dict[str, str], float] = {}, -math.inf
        # A slot outlasts the request that has reserved it, so it cannot be on that one's thread.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    @contextmanager
    def deployed(self, plan: ClusterPlan) -> Iterator[None]:
        """Boot the plan's nodes, and stop them with the block."""
        name = f"wallet-{plan.name}"
        application = serve.deployment(Replica, **_options(plan)).bind(plan)
        # The gateway stands in for Ray's proxy, which can send a request twice.
        serve.start(proxy_location="Disabled", logging_config=_LOGGING)
        try:
            try:
                self._handle = serve.run(application, name=name, route_prefix=None)
            except RuntimeError as error:
                raise Unavailable(f"the cluster did not start: {error}") from error
            yield
        finally:
            serve.delete(name)

    def reserve(self, among: Collection[str] = (), preferred: Collection[str] = ()) -> _Slot:
        if self._handle is None:
            raise Unavailable("the cluster is starting")
        slot = _run(self._reserve(Wish(among, preferred, self._note)), self._loop)
        if among and slot.name not in among:
            slot.release()
            raise Unavailable(f"the node {' and '.join(among)} has left the cluster")
        return slot

    async def _reserve(self, wish: Wish) -> _Slot:
        handle = self._handle.options(method_name="invoke", multiplexed_model_id=wish.queue)
        held = AsyncExitStack()
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                selection = await held.enter_async_context(handle.choose_replica(wish))
        except BackPressureError:
            raise Busy(f"the cluster is busy, with {WAITING} requests waiting") from None
        except TimeoutError:
            raise Busy(f"no node had room for the request in {_WAIT_SECONDS} s") from None
        except (RayError, RayServeException) as error:
            raise Unavailable(f"Ray gave no node: {type(error).__name__}") from error
        return _Slot(handle, selection, held)

    def addresses(self) -> dict[str, str]:
        addresses, seen = self._addresses
        if time.monotonic() - seen < _LISTING_SECONDS:
            return addresses
        return {member.name: member.url for member in self.members()}

    def _note(self, addresses: dict[str, str]) -> None:
        self._addresses = addresses, time.monotonic()

    def members(self) -> list[Member]:
        with self._listing:
            if time.monotonic() - self._listed > _LISTING_SECONDS:
                answers = self._describe_all()
                members = {each for each in answers if isinstance(each, Member)}
                # A replica with no free slot answers late, but it has not left.
                if any(isinstance(each, TimeoutError) for each in answers):
                    members.update(self._members)
                self._members, self._listed = sorted(members), time.monotonic()
            return self._members

    def _describe_all(self) -> list[object]:
        """Each replica's answer, or its error."""
        if self._handle is not None:
            with suppress(RayError, RayServeException):  # there is no replica
                asked = self._handle.broadcast("describe")
                try:
                    return list(asked.results(timeout_s=_ANSWER_SECONDS, return_exceptions=True))
                except TimeoutError as error:
                    return [error]
        return []


@contextmanager
def connected(plan: ClusterPlan) -> Iterator[None]:
    """Join the plan's Ray, or start one that ends with the block."""
    options: dict[str, Any] = {}
    where = f"Ray at {plan.address}"
    if plan.address is None:
        # Not in WALLET_HOME, whose path may be too long for Ray's sockets.
        scratch = tempfile.mkdtemp(prefix="wallet-")
        where = f"Ray, whose logs are in {scratch}"
        options = {
            "_temp_dir": scratch,
            "include_dashboard": False,
            "num_cpus": 0,  # Ray would start an idle worker for each
            "object_store_memory": 1 << 30,
        }
    with ExitStack() as cleanup:
        cleanup.callback(ray.shutdown)
        try:
            ray.init(plan.address or "local", logging_level=logging.WARNING, **options)
        except Exception as error:  # Ray raises plain ones
            raise Unavailable(f"cannot use {where}: {error}") from error
        machines = {machine["NodeManagerAddress"] for machine in ray.nodes() if machine["Alive"]}
        if len(machines) > 1 and not plan.settings.public:
            raise WalletError("that Ray has several machines, so the nodes need --public")
        try:
            yield
        finally:
            cleanup.close()
            if plan.address is None:
                shutil.rmtree(scratch, ignore_errors=True)


def _run(work: Coroutine[Any, Any, _T], loop: asyncio.AbstractEventLoop) -> _T:
    return asyncio.run_coroutine_threadsafe(work, loop).result()


def _options(plan: ClusterPlan) -> dict[str, Any]:
    settings = plan.settings
    scale: dict[str, Any] = {"num_replicas": plan.nodes}
    if plan.max_nodes > plan.nodes:
        limits = {"min_replicas": plan.nodes, "max_replicas": plan.max_nodes}
        pace = {"target_ongoing_requests": 2 * settings.cpus, "downscale_delay_s": plan.linger}
        scale = {"autoscaling_config": limits | pace}
    # On a Ray of our own there is nothing to share out, and nowhere else to put a node.
    needs = {"num_cpus": settings.cpus, "memory": settings.memory}
    return {
        **scale,
        "name": "node",
        "ray_actor_options": needs if plan.address else {"num_cpus": 0},
        "request_router_config": RequestRouterConfig(request_router_class=Chooser),
        "max_ongoing_requests": RUNNING,
        "max_queued_requests": WAITING,
        "max_constructor_retry_count": 3,
        "health_check_period_s": _HEALTH_SECONDS,
        "health_check_timeout_s": plan.patience + _ANSWER_SECONDS,
        "graceful_shutdown_timeout_s": plan.grace + _ANSWER_SECONDS,
        "logging_config": _LOGGING,
    }
