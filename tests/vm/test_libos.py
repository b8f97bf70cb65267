"""The LibOS in a trustlet."""

import pytest
from testkit.functions.libos_suite import FOLDER, Suite
from wallet import Client
from wallet._node import trial
from wallet._provider import builder


@pytest.fixture(scope="module")
def run(node):
    with (
        node.remote() as remote,
        trial.deployed(builder.build(FOLDER), node, remote) as deployed,
        Client(remote, deployed.app, node.test_root) as client,
    ):

        def invoke(name):
            result = client.invoke("function", name)
            return result.value, result.logs

        yield invoke


class TestInTrustlet(Suite):
    pass
