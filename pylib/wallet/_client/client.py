"""Calls an app's functions."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self

from wallet._client import following
from wallet._client.app import App
from wallet._client.caller import Caller, own_file
from wallet._client.dispatch import Dispatcher, NotRun
from wallet._client.evidence import Appraiser, TestRoot
from wallet._client.node import Node, connect
from wallet._client.request import Draft, Request, Result
from wallet._client.sessions import Sessions
from wallet._errors import CallerRefused, StaleApp, VerificationError, WalletError
from wallet._system.files import StrPath

_FOLLOW_SECONDS = 60


class Client:
    """Calls `app` on `node`, a URL or a guest Monitor. Threads can share one.

    With a list of nodes, a call goes to one that has all its stages. Only a chain that no node has
    whole is sent as a one-shot request.

    An emulated node passes only against `test_root`: a certificate or its path. `caller` is a
    credential or its path; on the provider's machine it is the provider's own by default. With
    `follow`, the client moves to each newer app file that asks for no more trust than `app`.
    """

    def __init__(
        self,
        node: Node | str | Sequence[Node | str],
        app: App,
        test_root: TestRoot = None,
        *,
        caller: Caller | StrPath | None = None,
        follow: bool = False,
        refuse_provider_logs: bool = False,
    ) -> None:
        listed = isinstance(node, Sequence) and not isinstance(node, str)
        given = [node] if isinstance(node, str) or not isinstance(node, Sequence) else node
        if not given:
            raise WalletError("the list of nodes is empty")
        self._caller = _credential(caller, app)
        self._test_root, self._refuse_provider_logs = test_root, refuse_provider_logs
        self._follow, self._followed = follow, -math.inf
        self._lock = threading.RLock()
        self._closed = False
        self._pinned: tuple[App, Sessions]
        self._offered: App | None = None
        with ExitStack() as cleanup:
            self._cleanup = cleanup
            self._nodes = [connect(each, cleanup) for each in given]
            self._pin(app, None)
            self._cleanup = cleanup.pop_all()
        self._listed = listed
        self._dispatcher = Dispatcher(self._nodes, listed, certain=follow)

    @property
    def app(self) -> App:
        """The app file that requests pin. Save it, so that a later client starts from it."""
        return self._pinned[0]

    @property
    def offered(self) -> App | None:
        """A newer app file that this client does not follow until it is accepted."""
        return self._offered

    def invoke(
        self, name: str, event: Any, timeout: float | None = None, receipt: bool = True
    ) -> Result:
        """Runs the function or chain `name` on `event`, for at most `timeout` seconds.

        A call is sent again only once its monitor has proved that it did not run.
        Raises VerificationError, FunctionError, Unavailable or OutcomeUnknown.
        """
        if self._follow and time.monotonic() - self._followed > _FOLLOW_SECONDS:
            self.refresh()
        while True:
            app, sessions = self._pinned
            draft = self._draft(app, name, event, timeout)
            try:
                return self._dispatcher.invoke(draft, sessions, bool(receipt))
            except NotRun as refusal:
                error, moved = refusal.error, self._follow and self.refresh() is not app
            except StaleApp as stale:
                error, moved = stale, False
                self._followed = -math.inf
            if not moved:
                raise self._explained(error)

    def seal(self, name: str, event: Any, timeout: float | None = None) -> Request:
        """A one-shot request, which each node that has the app can serve once.

        The holder of the app key can read it and its reply, but not forge the result.
        """
        app, sessions = self._pinned
        return self._draft(app, name, event, timeout).one_shot(sessions.appraiser, self._caller)

    def refresh(self) -> App:
        """Asks the nodes for a newer app file now, and follows it if that needs no more trust."""
        with self._lock:
            self._followed = time.monotonic()
            if new := following.newer(self.app, self._nodes):
                if self.widenings(new):
                    self._offered = new
                else:
                    self.accept(new)
            return self.app

    def widenings(self, app: App) -> list[str]:
        """What `app` asks this client to trust that its own app file does not."""
        return following.widenings(app, self.app)

    def accept(self, app: App) -> None:
        """Moves to a newer file of the same app, whatever it widens."""
        with self._lock:
            if not following.follows(app, self.app):
                raise VerificationError(f"{app} is not a newer file of {self.app}")
            same = app._platform == self.app._platform
            self._pin(app, self._pinned[1] if same else None)
            self._offered = None

    def connect(self) -> None:
        """Makes sure now that a channel is open, which `invoke` otherwise does when it needs to."""
        self._check_open()
        if not self._listed:
            session = self._pinned[1].of(self._nodes[0])
            session.mark(answered=False)
            session.channel()

    def close(self) -> None:
        """Closes the channels, if their nodes can be reached, and the connections to a URL."""
        with self._lock:
            self._closed = True
            self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise WalletError("the client is closed")

    def _pin(self, app: App, sessions: Sessions | None) -> None:
        if self._refuse_provider_logs and app.logs == "provider":
            raise VerificationError("app file refused: its provider reads its functions' logs")
        if sessions is None:
            first, *others = self._nodes
            appraiser = Appraiser(first, app._platform, self._test_root, others=others)
            sessions = Sessions(appraiser, app._policy.app, self._caller)
            # Not before the end, as other threads may still be calling on the earlier ones.
            self._cleanup.callback(sessions.close)
        self._pinned = app, sessions

    def _draft(self, app: App, name: str, event: Any, timeout: float | None) -> Draft:
        self._check_open()
        draft = Draft(app._policy, app._policy.plan(name), event, timeout)
        if self._caller is None and not app.public:
            raise CallerRefused(
                "the app is private: get a credential from its provider, and pass it as `caller=` "
                "or `--caller FILE`"
            )
        if self._caller and name not in (self._caller.functions or [name]):
            only = ", ".join(self._caller.functions or ())
            raise CallerRefused(f"the credential of {self._caller.name} is only for: {only}")
        return draft

    def _explained(self, error: WalletError) -> WalletError:
        # A retired release is refused as such, and a replaced monitor by its attestation.
        is_stale = isinstance(error, VerificationError) and not isinstance(error, CallerRefused)
        if (offered := self._offered) and is_stale:
            return StaleApp(
                f"{error}. The current app file is not followed until you accept it, as it allows "
                + "; ".join(self.widenings(offered))
            )
        return error


def _credential(caller: Caller | StrPath | None, app: App) -> Caller | None:
    if caller is None:
        own = own_file(app.id)
        caller = app._caller or (own if own.is_file() else None)
    if caller is not None and not isinstance(caller, Caller):
        caller = Caller.load(caller)
    if caller and caller.app != app.id:
        raise CallerRefused(f"the credential is for the app {caller.app[:16]}, not {app.id[:16]}")
    return caller
