"""Deploys an app for the length of one command, apart from any real deployment of it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wallet._build.built import Build as Built
from wallet._errors import WalletError
from wallet._node.remote import RemoteNode
from wallet._progress import note
from wallet._protocol.app import App
from wallet._protocol.provider import Build, Provider


@contextmanager
def deployed(built: Built, node: RemoteNode, test_root: Path) -> Iterator[App]:
    """`built` on `node` as a new app, whose keys are gone from both ends after the block."""
    with tempfile.TemporaryDirectory() as folder:
        provider = Provider(folder, test_root=test_root, keys=Path(folder, "app.key"))
        provider.app_file = Path(folder, "wallet.app")
        note("attesting the monitor and provisioning it")
        try:
            yield provider.deploy(node, build=Build({}, {}, built))
        finally:
            # A node that is gone has lost the app too, and the block's own error says more.
            with suppress(WalletError):
                provider.withdraw(node)
