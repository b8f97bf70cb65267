"""The pytest plugin that offers the fixture `unprotected_wallet` (docs/testing.md).

pytest imports this in every run. It is outside the package and imports none of it until a test
asks, so that it costs nothing, and a project's own module named `wallet` stays its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from wallet.testing import UnprotectedWallet


@pytest.fixture
def unprotected_wallet() -> Iterator[UnprotectedWallet]:
    """Runs Wallet handlers in this process, unprotected, with fresh storage, state and secrets."""
    from wallet.testing import UnprotectedWallet

    with UnprotectedWallet() as local:
        yield local
