"""`wallet deploy --watch`: attests and provisions each node that is new or has lost the app."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from wallet._artifacts.built import BuiltApp
from wallet._build import config
from wallet._build.cache import mark_used
from wallet._client.app import App
from wallet._client.client import Client
from wallet._client.remote import RemoteNode, is_unanswered
from wallet._errors import Busy, Unavailable, WalletError
from wallet._fleet.deploying import provision
from wallet._fleet.targets import Cluster, Target
from wallet._formats.api import DRAINING
from wallet._provider.provider import Provider
from wallet._system.progress import note

_SECONDS = 2


class _Ended(Exception):
    """The app is no longer the one that is being watched."""


class _Complaints:
    """Reports a failure, but not the same one twice in a row."""

    def __init__(self) -> None:
        self._last = ""

    @contextmanager
    def noted(self, about: str = "") -> Iterator[None]:
        try:
            yield
            self._last = ""
        except WalletError as error:
            if str(error) != self._last:
                note(f"will try again{about}: {error}")
            self._last = str(error)


class _Watched:
    """A node, and the channel by which we see that it still has the app."""

    def __init__(self, target: Target, built: BuiltApp | None) -> None:
        self.target = target
        self.built = built  # what it has, as far as we know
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
                self.built = None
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

    def run(self, place: Target | Cluster, deployed: Iterable[Target]) -> None:
        what = "the cluster's nodes" if isinstance(place, Cluster) else "the node"
        note(f"watching {what}; Ctrl-C stops that and leaves the app deployed")
        nodes = {target: _Watched(target, self._built) for target in deployed}
        complaints = _Complaints()
        try:
            while True:
                time.sleep(_SECONDS)
                if not self._provider.keys.exists():
                    keys = self._provider.keys
                    raise WalletError(f"the key file {keys} is gone, so this watch ends")
                self._keep_images()
                with complaints.noted():
                    targets = place.targets()
                    for gone in nodes.keys() - targets:
                        nodes.pop(gone).close()
                    nodes |= {new: _Watched(new, None) for new in targets if new not in nodes}
                for node in nodes.values():
                    with node.complaints.noted(f" at {node.target.node}"):
                        self._tend(node)
        except _Ended:
            note("the app has been deployed anew or withdrawn, so this watch ends")
        finally:
            for node in nodes.values():
                node.close()

    def _keep_images(self) -> None:
        """A node that restarts in a month will need them too."""
        for function in self._built.functions.values():
            mark_used(function.zygote.image.parent)
        if self._built.io:
            mark_used(self._built.io.zygote.image.parent)

    def _tend(self, node: _Watched) -> None:
        # Decide and deploy under one lock. A rotation in between would be undone, and this node,
        # which it may be meant to shut out, would get the new key.
        with self._provider.rollout(self._built) as rollout:
            if not rollout.is_latest(self._app):
                raise _Ended
            wanted = rollout.built = _with_platform(self._built, self._settings)
            if node.built != wanted:
                node.close()
                node.built = None
                self._app = provision(rollout, node.target)
                self._built = node.built = wanted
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
