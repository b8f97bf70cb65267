"""The tests of the bootstrap, on each Node.js that `make test` does not run them on."""

import os
import subprocess
import sys

import pytest
from testkit import TESTS

FILES = (
    *("nodejs", "test_environment.py", "test_errors.py", "test_runtime.py", "test_snapshots.py"),
    "io/test_runtimes.py",
)


@pytest.mark.parametrize("key", ["node18", "nodejs22"])
def test_the_bootstrap(key):
    files = [TESTS / "unit" / file for file in FILES]
    command = [sys.executable, "-m", "pytest", "-q", "-k", "node", *files]
    environment = os.environ | {"WALLET_TEST_NODEJS": key}
    done = subprocess.run(command, cwd=TESTS.parent, env=environment, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()[-8000:]
