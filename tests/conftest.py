"""What all tests share: above all one booted node."""

import os

import pytest
from wallet import _node
from wallet._network import Network, free_ports

# No test may reach AMD's key server.
os.environ["WALLET_KDS_URL"] = ""


@pytest.fixture(scope="session")
def node():
    """A RunningNode for the whole run. A test that stops or wrecks a node boots its own.

    To save the boot, WALLET_TEST_NODE names a node that is up, with two `--host-port`s.
    """
    if name := os.environ.get("WALLET_TEST_NODE"):
        yield _node.require(name)
        return
    # The only places that its functions can reach are two ports for the tests' own servers.
    network = Network(host_ports=free_ports(2))
    with _node.booted(_node.Settings(network=network)) as running:
        yield running
