"""The gateway's own connections to its nodes, for the messages that run no function."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from wallet._client.remote import RemoteNode
from wallet._cluster.members import Router
from wallet._errors import Unavailable, WalletError

# A node that Ray is stopping can still prove to a caller that it has not run a call.
_KEPT_SECONDS = 60
_SURVEY_SECONDS = 10
_T = TypeVar("_T")


class Directory:
    """These messages wait in no queue of Ray's, so a call can be cancelled when that is full."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._lock = threading.Lock()
        # By name, with when Ray last had each.
        self._nodes: dict[str, tuple[RemoteNode, float]] = {}

    def names(self) -> list[str]:
        """Those of the nodes that Ray has now."""
        addresses = self._router.addresses()
        with self._lock:
            for name, url in addresses.items():
                node, _ = self._nodes.get(name, (None, 0))
                if node is None or node.url != url:  # a replacement takes over the name
                    node = RemoteNode(url)
                self._nodes[name] = node, time.monotonic()
        return list(addresses)

    def node(self, name: str) -> RemoteNode:
        if node := self._find(name) or (self.names() and self._find(name)):
            return node
        raise Unavailable(f"the cluster has no node {name}")

    def survey(
        self, names: Iterable[str], ask: Callable[[RemoteNode], _T]
    ) -> dict[str, _T | WalletError]:
        """Asks them all at once. Those that are slow to answer are left out."""

        def answer(name: str) -> _T | WalletError:
            try:
                return ask(self.node(name))
            except WalletError as error:
                return error

        threads = ThreadPoolExecutor(len(names := list(names)) or 1)
        asked = {name: threads.submit(answer, name) for name in names}
        threads.shutdown(wait=False)
        wait(asked.values(), _SURVEY_SECONDS)
        return {name: future.result() for name, future in asked.items() if future.done()}

    def _find(self, name: str) -> RemoteNode | None:
        node, seen = self._nodes.get(name, (None, -math.inf))
        return node if time.monotonic() - seen < _KEPT_SECONDS else None
