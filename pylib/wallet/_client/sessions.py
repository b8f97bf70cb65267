"""A client's channels, one for each node, which it opens again when a monitor has lost one."""

import math
import os
import threading
import time
from contextlib import suppress

from wallet._client.caller import Caller
from wallet._client.channel import Channel
from wallet._client.evidence import Appraiser
from wallet._client.node import Node
from wallet._errors import WalletError

# Less than a node takes to restart, so that a client finds out before it sends a request.
_IDLE_SECONDS = 3.0


class Session:
    """The channel to one node."""

    def __init__(self, node: Node, appraiser: Appraiser, app: bytes, caller: Caller | None) -> None:
        self._node, self._appraiser, self._app, self._caller = node, appraiser, app, caller
        self._lock = threading.Lock()
        self._channel: Channel | None = None
        self._process = os.getpid()
        # When the channel was last known to be open.
        self._seen = -math.inf

    def channel(self) -> Channel:
        with self._lock:
            # A forked child would repeat its parent's sequence numbers.
            channel = self._channel if self._process == os.getpid() else None
            # The wall clock, as the monotonic one stands still while a machine sleeps.
            if channel is not None and abs(time.time() - self._seen) < _IDLE_SECONDS:
                return channel
            if channel is None or not channel.is_open():
                monitor = self._appraiser.attest(self._node)
                channel = Channel(self._node, monitor, self._app, self._caller)
            self._channel, self._process, self._seen = channel, os.getpid(), time.time()
            return channel

    def mark(self, answered: bool) -> None:
        """Note whether the node has just answered a call. If not, the next one asks first."""
        self._seen = time.time() if answered else -math.inf

    def close(self) -> None:
        with self._lock:
            channel, self._channel = self._channel, None
            if channel is not None and self._process == os.getpid():
                with suppress(WalletError):
                    channel.close()


class Sessions:
    """Those with the monitors that one `appraiser` accepts."""

    def __init__(self, appraiser: Appraiser, app: bytes, caller: Caller | None) -> None:
        self.appraiser, self.caller, self._app = appraiser, caller, app
        self._all: dict[int, Session] = {}

    def of(self, node: Node) -> Session:
        return self._all.get(id(node)) or self._all.setdefault(
            id(node), Session(node, self.appraiser, self._app, self.caller)
        )

    def close(self) -> None:
        for session in list(self._all.values()):
            session.close()
