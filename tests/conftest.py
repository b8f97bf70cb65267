"""What all tests share: above all one booted node."""

import os

import pytest
from wallet import _node

# No test may reach AMD's key server.
os.environ["WALLET_KDS_URL"] = ""


@pytest.fixture(scope="session")
def node():
    """A RunningNode for the whole run. A test that stops or wrecks a node boots its own.

    To save the boot, WALLET_TEST_NODE names a node that is up.
    """
    if name := os.environ.get("WALLET_TEST_NODE"):
        yield _node.require(name)
        return
    with _node.booted() as running:
        yield running
