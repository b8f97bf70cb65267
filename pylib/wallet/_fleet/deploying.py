"""Deploys to, withdraws from and manages several nodes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from wallet._client.app import App
from wallet._client.evidence import EMULATED, load_test_root
from wallet._errors import WalletError
from wallet._fleet.targets import Cluster, Target
from wallet._provider.known import Address, token_digest
from wallet._provider.management import Management
from wallet._provider.provider import Provider, Rollout
from wallet._provider.sites import Place
from wallet._system.progress import note, note_failure

_T = TypeVar("_T")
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
    given = str(target.test_root.absolute()) if target.test_root else None
    address = Address(target.cluster or target.node, bool(target.cluster), given, target.only)
    return Place(remote, root, target.only, address)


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
            _url(place),
        )
        note(f"deployed {names} to {url} as app {app.id[:16]}, policy version {app.version}")
    if any(load_test_root(place.test_root) for place in places):
        note(f"a test root was trusted, for {EMULATED}")


def _url(place: Place) -> str:
    return str(getattr(place.node, "url", ""))


def withdraw(provider: Provider, target: Target) -> None:
    with ExitStack() as stack:
        provider.withdraw(place := connected(target, stack))
    note(f"a monitor that answered at {_url(place)} has confirmed the withdrawal")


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
        # A program may have named by its URL a node that a command knows by its name.
        with provider.manage(list({_url(place): place for place in places}.values())) as app:
            app.failures |= lost
            yield app


def name(named: Named) -> str:
    return named.cluster if isinstance(named, Cluster) else named.node


def known(provider: Provider, test_root: Path | None) -> list[Named]:
    """Where this machine has deployed the app."""
    named: list[Named] = []
    for each in provider.addresses():
        kind = Cluster if each.cluster else Target
        root = test_root or (Path(each.test_root) if each.test_root else None)
        is_its_own = token_digest() in (None, each.token)
        named.append((kind if is_its_own else _Barred)(each.name, root, each.only))
    return named


class _Barred(Target):
    """One whose operator must not see the token that is exported now."""

    def targets(self) -> list[Target]:
        raise WalletError("it was not deployed with this WALLET_TOKEN")
