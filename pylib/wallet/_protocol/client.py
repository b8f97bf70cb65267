"""Calls an app's functions."""

import math
import os
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any, Self

from wallet._errors import WalletError
from wallet._protocol.app import App
from wallet._protocol.channel import Channel
from wallet._protocol.evidence import Appraiser, TestRoot
from wallet._protocol.node import Node, connect
from wallet._protocol.request import Draft, Request, Result

# Less than a node takes to restart, so that a client finds out before it sends a request.
_IDLE_SECONDS = 3.0


class Client:
    """Calls `app` on `node`, a URL or a guest Monitor. Threads can share one.

    An emulated node passes only against `test_root`: a certificate or its path, by default the
    path in WALLET_TEST_ROOT.
    """

    def __init__(self, node: Node | str, app: App, test_root: TestRoot = None) -> None:
        self._cleanup = ExitStack()
        self._closed = False
        self._node = connect(node, self._cleanup)
        self._policy = app._policy
        self._appraiser = Appraiser(self._node, app._platform, test_root)
        self._lock = threading.Lock()
        self._channel: Channel | None = None
        self._process = os.getpid()
        # When the channel was last known to be open.
        self._seen = -math.inf

    def invoke(
        self, name: str, event: Any, timeout: float | None = None, receipt: bool = True
    ) -> Result:
        """Runs the function `name` on `event`, for at most `timeout` seconds, over a channel.

        The request is sent once, whatever the node answers: a node that claims to have lost it may
        have run it. Raises VerificationError, FunctionError, Unavailable or OutcomeUnknown.
        """
        draft = Draft(self._policy, name, event, timeout)
        request = draft.call(self._appraiser, self._open_channel(), bool(receipt))
        try:
            reply = self._node.invoke(request.data)
        except WalletError:
            self._seen = -math.inf
            raise
        self._seen = time.time()
        return request.open(reply)

    def seal(self, name: str, event: Any, timeout: float | None = None) -> Request:
        """A one-shot request, which any node that has the app can serve, any number of times.

        The holder of the app key can read it and its reply, but not forge the result.
        """
        return Draft(self._policy, name, event, timeout).one_shot(self._appraiser)

    def connect(self) -> None:
        """Makes sure now that a channel is open, which `invoke` otherwise does when it needs to."""
        self._seen = -math.inf
        self._open_channel()

    def close(self) -> None:
        """Closes the channel, if the node can be reached, and the connections to a URL."""
        with self._lock:
            channel, self._channel, self._closed = self._channel, None, True
            if channel is not None and self._process == os.getpid():
                with suppress(WalletError):
                    channel.close()
            self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_channel(self) -> Channel:
        with self._lock:
            if self._closed:
                raise WalletError("the client is closed")
            # A forked child would repeat its parent's sequence numbers.
            channel = self._channel if self._process == os.getpid() else None
            # The wall clock, as the monotonic one stands still while a machine sleeps.
            if channel is not None and abs(time.time() - self._seen) < _IDLE_SECONDS:
                return channel
            if channel is None or not channel.is_open():
                channel = Channel(self._node, self._appraiser.attest(), self._policy.app)
            self._channel, self._process, self._seen = channel, os.getpid(), time.time()
            return channel
