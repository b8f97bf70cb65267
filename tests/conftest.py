"""What all tests share: above all one booted node."""

import os

import pytest
from testkit.functions import gramine
from testkit.homes import own_home
from wallet import Client, Provider, _node
from wallet._build import runtimes
from wallet._network import Network, free_ports
from wallet._node import logs
from wallet._system.home import home

# No test may reach AMD's key server.
os.environ["WALLET_KDS_URL"] = ""
# Nor a cloud's metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# For tests/slow/test_pythons.py. It does not reach the `wallet` commands that tests run.
if _python := os.environ.get("WALLET_TEST_PYTHON"):
    runtimes.DEFAULTS["python"] = runtimes.named(_python)
# Likewise for tests/slow/test_nodejs_versions.py.
if _nodejs := os.environ.get("WALLET_TEST_NODEJS"):
    runtimes.DEFAULTS["nodejs"] = runtimes.BY_KEY[_nodejs]

# The shared node, from its boot until it is seen to have stopped.
_watched = []


@pytest.fixture(scope="session", autouse=True)
def _nothing_of_the_users(tmp_path_factory):
    """What a user or an earlier run has stored or exported must not change a result."""
    name = os.environ.get("WALLET_TEST_NODE")
    lent = name and home("nodes") / name
    with pytest.MonkeyPatch.context() as patch:
        own_home(tmp_path_factory.getbasetemp() / "home", patch)
        patch.delenv("WALLET_TOKEN", raising=False)
        if lent:
            (home("nodes") / name).symlink_to(lent)
        yield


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
        _watched.append(running)
        yield running


@pytest.fixture(scope="module", params=["wallet", "gramine"])
def libos(request):
    """What each function runs on that this process builds meanwhile."""
    with gramine.building_on(request.param):
        yield request.param


@pytest.fixture(scope="module")
def client(node, folder):
    """A client of the app in the module's `folder`, which is on the shared node meanwhile."""
    provider = Provider(folder, test_root=node.test_root, keys=folder / "app.key")
    with node.remote() as remote:
        # Some of these functions are meant to fail at import.
        app = provider.deploy(remote, check_imports=False)
        with Client(remote, app, node.test_root) as opened:
            yield opened
        provider.withdraw(remote)


@pytest.fixture(autouse=True)
def shared_node_survives():
    """Says why the shared node stopped, before a later boot takes over its logs."""
    yield
    if _watched and not _node.find(_watched[0].name):
        pytest.fail(f"the shared node has stopped:\n{logs.last_lines(_watched.pop())}")
