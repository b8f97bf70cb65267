"""Deploys an app for the length of one command, apart from any real deployment of it."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from wallet._artifacts.built import BuiltApp
from wallet._client.app import App
from wallet._client.remote import RemoteNode
from wallet._errors import WalletError
from wallet._formats.policy import Access
from wallet._node import RunningNode
from wallet._provider.provider import Provider
from wallet._storage import location
from wallet._system.progress import note

_SHOWN = Access(logs="caller", share_zygote=True)


@dataclass(frozen=True)
class Trial:
    """An app, and its key file."""

    app: App
    keys: Path

    def hand_over(self, app_file: Path) -> None:
        """Saves the app file and, beside it with the suffix .caller, the credential."""
        assert self.app._caller
        self.app.save(app_file)
        self.app._caller.save(app_file.with_suffix(".caller"))


@contextmanager
def deployed(
    built: BuiltApp, node: RunningNode, remote: RemoteNode, access: Access = _SHOWN
) -> Iterator[Trial]:
    """`built` on `node` as a new app, whose keys and stored data are gone after the block.

    Its caller is its provider, and so by default sees all that it prints.
    """
    with deployer(node, remote, access) as deploy:
        yield deploy(built)


@contextmanager
def deployer(
    node: RunningNode, remote: RemoteNode, access: Access = _SHOWN
) -> Iterator[Callable[[BuiltApp], Trial]]:
    """As `deployed`, with a function that makes each build the one release of the same app."""
    with tempfile.TemporaryDirectory() as folder:
        provider = Provider(
            folder, test_root=node.test_root, keys=Path(folder, "app.key"), throwaway=True
        )
        provider.app_file = Path(folder, "wallet.app")
        storing: App | None = None

        def deploy(built: BuiltApp) -> Trial:
            nonlocal storing
            # Each request shows how the import went, and the first is to show what a start costs.
            shown = replace(built, access=access)
            app = provider.deploy(remote, build=shown, check_imports=False, retire_earlier=True)
            if any(function.storage for function in built.functions.values()):
                storing = app
            return Trial(app, provider.keys)

        note("attesting the monitor and provisioning it")
        try:
            yield deploy
        finally:
            # A node that is gone has lost the app too, and the block's own error says more.
            with suppress(WalletError):
                provider.withdraw(remote)
            if storing:
                _clear(node.storage, storing)


def _clear(storage: str, app: App) -> None:
    try:
        location.backend(storage, bytes.fromhex(app.id)).clear()
    except (OSError, WalletError) as error:
        note(f"the unreadable data in {storage}/{app.id} could not be removed: {error}")
