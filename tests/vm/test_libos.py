"""The LibOS in a trustlet."""

import pytest
from testkit.functions.libos_suite import FOLDER, Suite
from wallet import Client, Provider


@pytest.fixture(scope="module")
def run(node):
    with node.remote() as remote:
        app = Provider(FOLDER, test_root=node.test_root).deploy(remote)
        with Client(remote, app, node.test_root) as client:

            def invoke(name):
                result = client.invoke("function", name)
                return result.value, result.logs

            yield invoke


class TestInTrustlet(Suite):
    pass
