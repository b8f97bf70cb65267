"""A Ray Serve replica, which owns one confidential VM."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace

import ray
from ray import serve

from wallet import _node
from wallet._cluster.gateway import attempt
from wallet._cluster.members import Attempt, Member
from wallet._cluster.plan import RUNNING, ClusterPlan
from wallet._errors import Unavailable, WalletError
from wallet._node import logs
from wallet._node.state import AlreadyUp

_WARM_KEYS = 1024


class Replica:
    """Ray counts it as started once its node has booted, and replaces it when that has stopped."""

    def __init__(self, plan: ClusterPlan) -> None:
        self._plan = plan
        self._cleanup = ExitStack()
        self._threads = ThreadPoolExecutor(RUNNING + 1)
        # The kernel kills QEMU when the thread that started it ends, as these do only with us.
        self._node = self._threads.submit(self._boot).result()
        self._remote = self._cleanup.enter_context(self._node.remote())
        url = self._node.public_url or self._node.url
        self._member = Member(self._node.name, url, tuple(self._remote.certificates()))
        self._cleanup.callback(self._node.drain, plan.grace)

    def __del__(self) -> None:
        self._cleanup.close()

    async def invoke(self, message: bytes) -> Attempt:
        call = self._threads.submit(attempt, self._remote, self._member.url, message)
        return await asyncio.wrap_future(call)

    async def describe(self) -> Member:
        return self._member

    async def prefer(self, key: str, url: str) -> None:
        if url == self._member.url:
            await self._warm(key)

    async def check_health(self) -> None:
        try:
            await asyncio.wrap_future(
                self._threads.submit(self._remote.status, self._plan.patience)
            )
        except WalletError as error:
            # Its replacement takes over its name and its logs.
            cause = f"node {self._node.name} has failed: {error}\n{logs.last_lines(self._node)}"
            raise Unavailable(cause) from None

    @serve.multiplexed(max_num_models_per_replica=_WARM_KEYS)  # type: ignore[untyped-decorator]
    async def _warm(self, key: str) -> None:
        """Has Ray prefer this replica for `key`. The node has done the loading."""

    def _boot(self) -> _node.RunningNode:
        settings = replace(self._plan.settings, port=0)
        if settings.public and self._plan.address:
            settings = replace(settings, host=ray.util.get_node_ip_address())
        for number in itertools.count(1):
            with suppress(AlreadyUp):
                name = f"{self._plan.name}-{number}"
                return self._cleanup.enter_context(self._plan.boot(settings, name))
        raise AssertionError
