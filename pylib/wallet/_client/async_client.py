"""Calls an app's functions from asyncio."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from wallet._client.app import App
from wallet._client.caller import Caller
from wallet._client.client import Client
from wallet._client.evidence import TestRoot
from wallet._client.node import Node
from wallet._client.request import Request, Result
from wallet._system.files import StrPath


class AsyncClient:
    """A Client whose requests share one channel, up to `concurrency` at a time; more wait."""

    def __init__(
        self,
        node: Node | str | Sequence[Node | str],
        app: App,
        test_root: TestRoot = None,
        *,
        concurrency: int = 64,
        caller: Caller | StrPath | None = None,
        follow: bool = False,
        refuse_provider_logs: bool = False,
    ) -> None:
        self._client = Client(
            node,
            app,
            test_root,
            caller=caller,
            follow=follow,
            refuse_provider_logs=refuse_provider_logs,
        )
        # Threads, since a monitor call blocks and large bodies take long to seal.
        self._threads = ThreadPoolExecutor(concurrency, thread_name_prefix="wallet")

    @property
    def client(self) -> Client:
        """The Client behind this one, which has the app file and accepts newer ones."""
        return self._client

    async def invoke(
        self, name: str, event: Any, timeout: float | None = None, receipt: bool = True
    ) -> Result:
        """As Client.invoke. Cancelling does not stop a request that is under way."""
        return await asyncio.wrap_future(
            self._threads.submit(self._client.invoke, name, event, timeout, receipt)
        )

    def seal(self, name: str, event: Any, timeout: float | None = None) -> Request:
        """As Client.seal."""
        return self._client.seal(name, event, timeout)

    async def close(self) -> None:
        """Waits for the requests under way, and takes no more."""
        await asyncio.to_thread(self._threads.shutdown)
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
