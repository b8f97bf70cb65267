"""The guest of a booted node: `wallet exec`, the driver, and what the guest may not do."""

import errno
import os
import subprocess
import sys
import time

import pytest
from testkit.guest import driver
from testkit.machines.in_guest import call, probe

WALLET = [sys.executable, "-c", "from wallet._cli import main; main()"]
MONITOR_CODE = 0x80_0020_0000


def test_exec_passes_files_arguments_output_and_status(node, tmp_path):
    (tmp_path / "données 1").write_bytes(data := os.urandom(300_000))
    script = 'cat "$1"; cat "$WALLET_TEST_ROOT" >&2; exit 7'
    command = ["exec", "--name", node.name, "--copy", tmp_path, "--", "sh", "-c", script]
    done = subprocess.run([*WALLET, *command, "sh", "données 1"], capture_output=True)
    assert (done.returncode, done.stderr) == (7, node.test_root.read_bytes())
    assert done.stdout == data


def test_exec_names_a_missing_command(node):
    done = node.run(["no such; command"])
    assert done.returncode == 127 and done.stderr.startswith(b"no such; command: ")


def test_a_command_ends_with_the_exec_that_started_it(node):
    command = ["exec", "--name", node.name, "sh", "-c", "sleep 600 & echo $!; wait"]
    with subprocess.Popen([*WALLET, *command], stdout=subprocess.PIPE) as process:
        pid = int(process.stdout.readline())
        process.kill()
    deadline = time.monotonic() + 60
    while node.run(["test", "-d", f"/proc/{pid}"]).returncode == 0:
        assert time.monotonic() < deadline


def test_the_token_is_the_operators_alone(node):
    token = node.folder / "token"
    assert token.stat().st_mode & 0o777 == 0o600
    with open(f"/proc/{node.pid}/cmdline") as arguments:
        assert token.read_text() not in arguments.read()


def test_the_guest_has_no_default_route_and_no_test_module(node):
    assert b"default" not in node.run(["ip", "route"]).stdout
    modules = node.run(["ls", "/modules"]).stdout
    assert b"wallet.ko" in modules and b"probe" not in modules


def test_the_driver_refuses_what_would_harm_the_guest(node):
    refusals = [errno.EINVAL, errno.EPERM, errno.EFAULT, errno.EFAULT, errno.E2BIG]
    assert call(node, driver.one_good_call_and_five_bad) == [0, *refusals]


@pytest.mark.parametrize("buffer", ["input", "output"])
def test_the_monitor_neither_reads_nor_writes_itself_for_the_guest(node, buffer):
    """The same call is made on a page of the guest's, then on one of the monitor's."""
    assert probe(node, driver.with_a_buffer_on, buffer, MONITOR_CODE) == [0, 16]  # done, invalid
