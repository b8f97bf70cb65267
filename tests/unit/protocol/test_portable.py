"""The client and its commands, in a Python that lacks the modules which Windows lacks."""

import json
import subprocess
import sys

import pytest
from testkit.stand_ins.host_monitor import chip
from testkit.stand_ins.stand_in_node import served
from wallet._cli import main

# Those of the standard library that only use them where they exist are loaded first.
WITHOUT_POSIX = """
import subprocess, sys
for name in "fcntl grp pty pwd resource syslog termios tty".split():
    sys.modules[name] = None
"""
COMMAND = "from wallet._cli import main; main()"
PROGRAM = """
import asyncio
from wallet import App, AsyncClient, Client, Receipt, Secret

url, app = sys.argv[1], App.load("wallet.app")
with Client(url, app, "root") as client:
    client.invoke("score", 1).receipt.save("receipt")
print(Receipt.load("receipt").verify(app, input=1, output=1, test_root="root").name)
with Client([url], app, "root") as client:
    print(client.invoke("score", 2).value)

async def call():
    async with AsyncClient(url, app, "root") as client:
        print((await client.invoke("score", 3)).value)

asyncio.run(call())
"""


@pytest.fixture
def python(tmp_path):
    def run(code, *arguments, status=0, first=""):
        command = [sys.executable, "-c", first + WITHOUT_POSIX + code, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status and "Traceback" not in done.stderr, done
        return done

    return run


@pytest.fixture
def url(host, tenant, client, tmp_path):
    """A node with the app, whose app file and test root are in the working folder."""
    tenant.app.save(tmp_path / "wallet.app")
    (tmp_path / "root").write_bytes(chip().root)
    with served(host) as address:
        yield address


def test_the_library_calls_a_url_and_verifies_the_receipt(python, url):
    assert python(PROGRAM, url).stdout.split() == ["score", "2", "3"]


def test_the_commands_call_a_url_and_verify_the_receipt(python, url):
    call = "invoke", "score", "--node", url, "--input", "7", "--receipt", "receipt"
    assert json.loads(python(COMMAND, *call, "--test-root", "root").stdout) == 7
    check = "verify", "receipt", "--app", "wallet.app", "--test-root", "root"
    assert "ran score to completion" in python(COMMAND, *check).stdout


def test_help_lists_every_command(python):
    listed = python(COMMAND, "--help").stdout.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in listed] == main.list_commands(None)


@pytest.mark.parametrize("arguments", [["up"], ["invoke", "score"]])
def test_what_needs_a_node_here_says_that_it_needs_linux(python, url, arguments):
    assert "needs Linux" in python(COMMAND, *arguments, status=1).stderr


@pytest.mark.parametrize("name", ["protocol/test_client.py", "attestation/test_kds.py"])
def test_the_clients_own_tests_pass(python, request, tmp_path, name):
    file = request.path.parents[1] / name
    # The conftest.py above theirs boots nodes.
    options = f"--confcutdir={file.parents[1]}", f"--basetemp={tmp_path / 'tests'}"
    # Their stand-in for a node uses the guest's library, which no client does.
    code, first = "import pytest; sys.exit(pytest.main())", "import wallet.guest"
    python(code, "-qpno:cacheprovider", *options, file, first=first)
