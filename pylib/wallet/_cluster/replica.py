"""A Ray Serve replica, which owns one confidential VM."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace

import ray

from wallet import _node
from wallet._cluster.members import Attempt, Member, attempt
from wallet._cluster.plan import RUNNING, ClusterPlan
from wallet._errors import Unavailable, WalletError
from wallet._node import logs
from wallet._node.state import AlreadyUp


class Replica:
    """Ray counts it as started once its node has booted, and replaces it when that has stopped."""

    def __init__(self, plan: ClusterPlan) -> None:
        self._plan = plan
        self._cleanup = ExitStack()
        self._threads = ThreadPoolExecutor(RUNNING + 1)
        # The kernel kills QEMU when the thread that started it ends, as these do only with us.
        self._node = self._threads.submit(self._boot).result()
        self._remote = self._cleanup.enter_context(self._node.remote())
        name, url = self._node.name, self._node.public_url or self._node.url
        if plan.settings.public and plan.address:  # each machine numbers its own nodes
            name += f".{ray.get_runtime_context().get_node_id()[:8]}"
        self._member = Member(name, url, tuple(self._remote.certificates()))
        self._cleanup.callback(self._node.drain, plan.grace)

    def __del__(self) -> None:
        self._cleanup.close()

    async def invoke(self, message: bytes) -> Attempt:
        call = self._threads.submit(attempt, self._remote, message)
        return await asyncio.wrap_future(call)

    async def describe(self) -> Member:
        return self._member

    async def record_replica_metadata(self) -> dict[str, str]:
        """Ray asks once, and shows it to the gateway's `Chooser`."""
        return {"name": self._member.name, "url": self._member.url}

    async def check_health(self) -> None:
        try:
            await asyncio.wrap_future(
                self._threads.submit(self._remote.status, self._plan.patience)
            )
        except WalletError as error:
            # Its replacement takes over its name and its logs.
            cause = f"node {self._node.name} has failed: {error}\n{logs.last_lines(self._node)}"
            raise Unavailable(cause) from None

    def _boot(self) -> _node.RunningNode:
        settings = replace(self._plan.settings, port=0)
        if settings.public and self._plan.address:
            settings = replace(settings, host=ray.util.get_node_ip_address())
        for number in itertools.count(1):
            with suppress(AlreadyUp):
                name = f"{self._plan.name}-{number}"
                return self._cleanup.enter_context(self._plan.boot(settings, name))
        raise AssertionError
