"""Calls an app's functions."""

import math
import os
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self

from wallet._client.app import App
from wallet._client.channel import Channel
from wallet._client.courier import Courier
from wallet._client.evidence import Appraiser, TestRoot
from wallet._client.node import Node, connect
from wallet._client.request import Draft, Request, Result
from wallet._errors import WalletError

# Less than a node takes to restart, so that a client finds out before it sends a request.
_IDLE_SECONDS = 3.0


class Client:
    """Calls `app` on `node`, a URL or a guest Monitor. Threads can share one.

    With a list of nodes there is no channel. Requests are one-shot, and each stage of a chain runs
    on a node that has its function.

    An emulated node passes only against `test_root`: a certificate or its path.
    """

    def __init__(
        self, node: Node | str | Sequence[Node | str], app: App, test_root: TestRoot = None
    ) -> None:
        self._closed = False
        listed = isinstance(node, Sequence) and not isinstance(node, str)
        given = [node] if isinstance(node, str) or not isinstance(node, Sequence) else node
        if not given:
            raise WalletError("the list of nodes is empty")
        with ExitStack() as cleanup:
            nodes = [connect(each, cleanup) for each in given]
            self._appraiser = Appraiser(nodes[0], app._platform, test_root, others=nodes[1:])
            self._cleanup = cleanup.pop_all()
        self._node = nodes[0]
        self._courier = Courier(nodes) if listed else None
        self._policy = app._policy
        self._lock = threading.Lock()
        self._channel: Channel | None = None
        self._process = os.getpid()
        # When the channel was last known to be open.
        self._seen = -math.inf

    def invoke(
        self, name: str, event: Any, timeout: float | None = None, receipt: bool = True
    ) -> Result:
        """Runs the function or chain `name` on `event`, for at most `timeout` seconds.

        On a channel the request is sent once, whatever the node answers: a node that claims to have
        lost it may have run it.
        Raises VerificationError, FunctionError, Unavailable or OutcomeUnknown.
        """
        draft = Draft(self._policy, name, event, timeout)
        if self._courier is not None:
            self._check_open()
            request = draft.one_shot(self._appraiser)
            return request.open(self._courier.carry(draft.plan, request.data))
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
        if self._courier is None:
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

    def _check_open(self) -> None:
        if self._closed:
            raise WalletError("the client is closed")

    def _open_channel(self) -> Channel:
        with self._lock:
            self._check_open()
            # A forked child would repeat its parent's sequence numbers.
            channel = self._channel if self._process == os.getpid() else None
            # The wall clock, as the monotonic one stands still while a machine sleeps.
            if channel is not None and abs(time.time() - self._seen) < _IDLE_SECONDS:
                return channel
            if channel is None or not channel.is_open():
                channel = Channel(self._node, self._appraiser.attest(), self._policy.app)
            self._channel, self._process, self._seen = channel, os.getpid(), time.time()
            return channel
