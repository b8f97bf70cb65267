"""A snapshot does not repeat itself in trustlets, whose rollback is the monitor's."""

import pytest
from testkit.apps import write
from testkit.functions.gramine import on_both

pytestmark = on_both

APP = {
    "renewed.py": """
        import os, random
        rng, forks = random.Random(), []
        os.register_at_fork(after_in_child=lambda: forks.append(os.getpid()))
        def handler(event): return [rng.random(), *forks]
    """,
    "repeated.py": "import os\nkey = os.urandom(9)\ndef handler(event): return [key, os.getpid()]",
    "repeated.js": """
        const key = require('crypto').randomBytes(9);
        exports.handler = () => [key, process.pid];
    """,
    # A restart must need no second address space.
    "wallet.toml": """
        version = 1
        logs = "caller"
        [functions]
        renewed = { path = "renewed.py", processes = 1 }
        python = { path = "repeated.py", processes = 1 }
        node = { path = "repeated.js" }
    """,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, libos):
    return write(tmp_path_factory.mktemp("snapshots"), APP)


@pytest.mark.parametrize("name", ["renewed", "python", "node"])
def test_each_request_has_its_own_numbers_and_process_id(client, name):
    results = [client.invoke(name, None, receipt=False) for _ in range(3)]
    numbers, ids = zip(*(result.value for result in results), strict=True)
    assert len(set(numbers)) == len(set(ids)) == 3
    assert ("repeats the import" in results[0].logs) == (name != "renewed")
