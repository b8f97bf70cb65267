"""Deploys to, and withdraws from, each of several nodes."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from wallet._client.app import App
from wallet._client.evidence import EMULATED, load_test_root
from wallet._errors import WalletError
from wallet._fleet.targets import Target
from wallet._provider.provider import Provider, Rollout
from wallet._system.progress import note

_T = TypeVar("_T")


def on_each(targets: Sequence[Target], act: Callable[[Target], _T]) -> dict[Target, _T]:
    """The results for the nodes on which `act` succeeded. One failure does not stop the rest."""
    results = {}
    for target in targets:
        try:
            results[target] = act(target)
        except WalletError as error:
            if len(targets) == 1:
                raise
            note(f"the node at {target.node} failed: {error}")
    if not results:
        raise WalletError(f"all {len(targets)} nodes failed")
    return results


def provision(rollout: Rollout, target: Target) -> App:
    with target.connect() as (remote, root):
        app = rollout.deploy(remote, test_root=root, functions=target.only)
    names = ", ".join(target.only or rollout.built.functions)
    note(f"deployed {names} to {remote.url} as app {app.id[:16]}, policy version {app.version}")
    if load_test_root(root):
        note(f"a test root was trusted, for {EMULATED}")
    return app


def withdraw(provider: Provider, target: Target) -> None:
    with target.connect() as (remote, root):
        provider.withdraw(remote, test_root=root)
    note(f"a monitor that answered at {remote.url} has confirmed the withdrawal")
