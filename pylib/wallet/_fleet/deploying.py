"""Deploys to, withdraws from and manages several nodes, and remembers which an app is on."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from wallet._client.app import App
from wallet._client.evidence import EMULATED, load_test_root
from wallet._errors import WalletError
from wallet._fleet.targets import Cluster, Target
from wallet._provider.management import Management
from wallet._provider.provider import Provider, Rollout
from wallet._provider.sites import Place
from wallet._system import files
from wallet._system.home import home
from wallet._system.progress import note, note_failure

_T = TypeVar("_T")
_WHAT = "list of nodes"
Named = Target | Cluster


def on_each(targets: Sequence[Target], act: Callable[[Target], _T]) -> dict[Target, _T]:
    """The results for the nodes on which `act` succeeded. One failure does not stop the rest."""
    results = {}
    for target in targets:
        try:
            results[target] = act(target)
        except WalletError as error:
            if len(targets) == 1:
                raise
            note_failure(f"the node at {target.node} failed", error)
    if not results:
        raise WalletError(f"all {len(targets)} nodes failed")
    return results


def connected(target: Target, stack: ExitStack) -> Place:
    remote, root = stack.enter_context(target.connect())
    return Place(remote, root, target.only)


def provision(rollout: Rollout, targets: Sequence[Target]) -> App:
    """All of them switch, or none."""
    with ExitStack() as stack:
        places = [connected(target, stack) for target in targets]
        app = rollout.deploy(places)
    report(rollout, app, places)
    return app


def report(rollout: Rollout, app: App, places: Sequence[Place]) -> None:
    for place in places:
        names, url = (
            ", ".join(place.functions or rollout.built.functions),
            getattr(place.node, "url", ""),
        )
        note(f"deployed {names} to {url} as app {app.id[:16]}, policy version {app.version}")
    if any(load_test_root(place.test_root) for place in places):
        note(f"a test root was trusted, for {EMULATED}")


def withdraw(provider: Provider, target: Target) -> None:
    with target.connect() as (remote, root):
        provider.withdraw(remote, test_root=root)
    note(f"a monitor that answered at {remote.url} has confirmed the withdrawal")


@contextmanager
def managed(provider: Provider, named: Sequence[Named]) -> Iterator[Management]:
    """The app on the nodes `named`. One that cannot be found counts as one that has failed."""
    with ExitStack() as stack:
        places: list[Place] = []
        lost: dict[str, WalletError] = {}
        for each in named:
            try:
                places += [connected(target, stack) for target in each.targets()]
            except WalletError as error:
                lost[name(each)] = error
        with provider.manage(places) as app:
            app.failures |= lost
            yield app


def name(named: Named) -> str:
    return named.cluster if isinstance(named, Cluster) else named.node


class Known:
    """The nodes and clusters that this machine has deployed an app to, and that still have it."""

    def __init__(self, app: str) -> None:
        self._file = home("releases", app[:32]) / "nodes.json"

    def all(self) -> list[Named]:
        listed = json.loads(files.read(self._file, _WHAT)) if self._file.exists() else []
        return [
            (Cluster if each["cluster"] else Target)(
                each["name"],
                each["test_root"] and Path(each["test_root"]),
                each["only"] and tuple(each["only"]),
            )
            for each in listed
        ]

    def update(self, added: Sequence[Named] = (), removed: Sequence[Named] = ()) -> None:
        gone = {name(each) for each in (*added, *removed)}
        listed = [
            {
                "name": name(each),
                "cluster": isinstance(each, Cluster),
                "test_root": each.test_root and str(each.test_root.absolute()),
                "only": each.only,
            }
            for each in (*(old for old in self.all() if name(old) not in gone), *added)
        ]
        files.write(self._file, json.dumps(listed).encode(), _WHAT)
