"""`wallet deploy --watch`: attests and provisions each node that is new or has lost the app."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from wallet._artifacts.built import BuiltApp
from wallet._build import config
from wallet._client.app import App
from wallet._client.client import Client
from wallet._client.remote import RemoteNode, is_unanswered
from wallet._errors import Busy, Unavailable, WalletError
from wallet._fleet.deploying import Named, connected, managed, report
from wallet._fleet.targets import Cluster, Target
from wallet._formats.api import DRAINING
from wallet._provider.provider import Provider, Superseded
from wallet._system.progress import idle, note, note_failure

_SECONDS = 2
# A node keeps only so many records, and none once it has restarted.
_RECORDS_SECONDS = 30


class _Complaints:
    """Reports a failure, but not the same one twice in a row."""

    def __init__(self) -> None:
        self._last = ""

    @contextmanager
    def noted(self, about: str = "") -> Iterator[None]:
        try:
            yield
            self._last = ""
        except Superseded:
            raise
        except WalletError as error:
            if str(error) != self._last:
                note_failure(f"will try again{about}", error)
            self._last = str(error)


class _Watched:
    """A node, and the channel by which we see that it still has the app."""

    def __init__(self, target: Target, state: object) -> None:
        self.target = target
        self.state = state  # what it has, as far as we know
        self.complaints = _Complaints()
        self._connection = ExitStack()
        self._ends: tuple[RemoteNode, Client] | None = None

    def probe(self, app: App) -> None:
        try:
            self._check(app)
        except WalletError as error:
            self.close()
            # Deploying again would cost a node that is only overloaded all of its warm functions.
            if not (is_unanswered(error) or isinstance(error, Busy)):
                self.state = None
            raise

    def _check(self, app: App) -> None:
        if self._ends is None:
            remote, root = self._connection.enter_context(self.target.connect())
            self._ends = remote, self._connection.enter_context(Client(remote, app, root))
        remote, client = self._ends
        client.connect()
        if not self.target.only:  # the channel shows the policy, but not bundles or zygotes
            try:
                remote.check_ready(app.id)
            except Unavailable as error:
                if str(error) != DRAINING:  # such a node has lost nothing
                    raise

    def close(self) -> None:
        self._connection.close()
        self._ends = None


class Watch:
    """Keeps `built` deployed. Of later edits, only those to [platform] in `settings` count."""

    def __init__(self, provider: Provider, built: BuiltApp, app: App, settings: Path) -> None:
        self._provider, self._built, self._app, self._settings = provider, built, app, settings

    @idle()
    def run(self, named: Sequence[Named], deployed: Iterable[Target], state: object) -> None:
        """`state` is that of the rollout which the nodes `deployed` have had."""
        what = (
            "the cluster's nodes"
            if isinstance(named[0], Cluster)
            else "the node" + "s" * (len(named) > 1)
        )
        note(f"watching {what}; Ctrl-C stops that and leaves the app deployed")
        nodes = {target: _Watched(target, (self._built.platform, state)) for target in deployed}
        complaints, uncollected, collected = _Complaints(), _Complaints(), time.monotonic()
        try:
            while True:
                time.sleep(_SECONDS)
                if not self._provider.keys.exists():
                    keys = self._provider.keys
                    raise WalletError(f"the key file {keys} is gone, so this watch ends")
                with complaints.noted():
                    targets = [target for place in named for target in place.targets()]
                    for gone in nodes.keys() - targets:
                        nodes.pop(gone).close()
                    nodes |= {new: _Watched(new, None) for new in targets if new not in nodes}
                for node in nodes.values():
                    with node.complaints.noted(f" at {node.target.node}"):
                        self._tend(node, [other for other in nodes if other != node.target])
                if time.monotonic() - collected > _RECORDS_SECONDS:
                    collected, up = time.monotonic(), [t for t, n in nodes.items() if n.state]
                    with uncollected.noted(" to fetch the records"):
                        self._collect(up)
        except Superseded:
            note("the app has been deployed anew or withdrawn, so this watch ends")
        finally:
            for node in nodes.values():
                node.close()

    def _collect(self, targets: Sequence[Target]) -> None:
        with managed(self._provider, targets) as app:
            app.journal()
            for error in app.failures.values():
                raise error

    def _tend(self, node: _Watched, others: Sequence[Target]) -> None:
        # Decide and deploy under one lock. A rotation in between would be undone, and this node,
        # which it may be meant to shut out, would get the new key.
        with self._provider.rollout(self._built) as rollout, ExitStack() as stack:
            if not rollout.is_latest(self._app):
                raise Superseded
            rollout.built = _with_platform(self._built, self._settings)
            if node.state != (rollout.built.platform, rollout.state):
                node.close()
                node.state = None
                place, witnesses = connected(node.target, stack), []
                for other in others:
                    with suppress(WalletError):
                        witnesses.append(connected(other, stack))
                self._app, self._built = rollout.restore(self._app, place, witnesses), rollout.built
                node.state = rollout.built.platform, rollout.state
                report(rollout, self._app, [place])
        node.probe(self._app)


def _with_platform(built: BuiltApp, settings: Path) -> BuiltApp:
    if not settings.exists():
        return built
    platform = config.Config(settings).platform
    monitors = platform.measurements or built.monitors
    return replace(
        built,
        monitors=monitors,
        minimum_tcb=platform.min_tcb,
        product=platform.product,
        chips=platform.chip_ids,
        waive=platform.waivers,
    )
