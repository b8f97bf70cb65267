"""The tests of the bootstrap, on each Python that `make test` does not run them on."""

import os
import subprocess
import sys

import pytest
from testkit import TESTS
from testkit.functions.snapshots import built, quick
from wallet._build import runtimes

PYTHONS = [name for name, runtime in runtimes.OFFERED.items() if runtime.language == "python"]
OTHERS = [name for name in PYTHONS if name != runtimes.DEFAULT_PYTHON.name]
FILES = (
    *("test_bootstrap.py", "test_errors.py", "test_python_contract.py", "test_runtime.py"),
    *("test_snapshots.py", "io/test_runtimes.py", "runtimes/test_pythons.py"),
)


def passes(runtime, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    environment = os.environ | {"WALLET_TEST_PYTHON": runtime}
    done = subprocess.run(command, cwd=TESTS.parent, env=environment, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()[-8000:]


@pytest.mark.parametrize("runtime", OTHERS)
def test_the_bootstrap(runtime):
    passes(runtime, "-k", "not node", *(TESTS / "unit" / file for file in FILES))


@pytest.mark.parametrize("runtime", OTHERS)
def test_secrets(runtime):
    passes(runtime, TESTS / "vm/test_secrets.py")


def test_the_tracer_on_debians_python():
    passes("python3.11", TESTS / "unit/leaks")


def test_a_library_of_debians_does_not_bring_an_older_openssl(tmp_path):
    source = """
        import ctypes
        ctypes.CDLL("/usr/lib/x86_64-linux-gnu/libssl.so.3")
        ctypes.CDLL("libpq.so.5")
        import sqlite3, ssl, subprocess
        def handler(event):
            answer = subprocess.check_output(["sqlite3", ":memory:", "select 6 * 7"])
            return [ssl.OPENSSL_VERSION_INFO > (3, 1), answer]
    """
    function = built(tmp_path, source, 'debian = ["libpq5", "sqlite3"]\nsnapshot_safe = ["*"]')
    assert quick(function)[0] == [True, b"42\n"]
