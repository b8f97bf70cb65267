"""Nodes come and go: `up`, `down`, gdb, failed boots, and no QEMU left behind."""

import json
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner
from testkit.homes import own_home
from wallet import Unavailable, WalletError, _node
from wallet._build.firmware import locate
from wallet._cli import main
from wallet._node import logs


@pytest.fixture(autouse=True)
def _no_other_node(tmp_path, monkeypatch):
    """The home's name tries QEMU's quoting."""
    own_home(tmp_path / "a, home", monkeypatch)
    yield
    for node in _node.running():
        node.stop()


def wallet(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.mark.parametrize(
    ("code", "number"),
    [
        ("from wallet import _node\nwith _node.session(): input()", signal.SIGINT),
        ("from wallet import _node\nwith _node.session(): input()", signal.SIGKILL),
        ("from wallet._cli import main; main(['up'])", signal.SIGINT),
    ],
)
def test_no_qemu_outlives_an_interrupted_command(code, number):
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{code}"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as command:
        assert any(b"booting" in line for line in command.stderr)
        (node,) = _node.running()
        while not (node.folder / "guest.log").exists():
            time.sleep(0.05)
        with open(os.pidfd_open(node.pid)) as qemu:
            command.send_signal(number)  # to the command alone: QEMU gets no signal from here
            assert select.select([qemu], [], [], 30)[0]
    assert not _node.running()


def test_up_status_and_down(tmp_path):
    firmware, port = tmp_path / "copy.igvm", free_port()
    firmware.write_bytes(locate().igvm.read_bytes())
    result = wallet("up", "--cpus", 1, "--memory", "2G", "--listen", port, "--firmware", firmware)
    assert result.stdout == f"http://127.0.0.1:{port}\n" and "emulated" in result.stderr
    assert "already up" in wallet("up").stderr

    status = json.loads(wallet("status", "--json").stdout)
    assert status["emulated"] and status["current"] and status["monitor"]["zygotes"] == 0
    assert "emulated" in wallet("status").stdout and "emulated" in wallet("doctor").stdout
    with _node.session() as node:
        assert node.pid == status["pid"] and node.run(["nproc"]).stdout == b"1\n"
        # With no network option, QEMU itself lets nothing out.
        with open(f"/proc/{node.pid}/cmdline") as arguments:
            assert "restrict=on" in arguments.read()

    firmware.write_bytes(b"rebuilt")
    with pytest.raises(WalletError, match="not the current build"), _node.session():
        pass

    assert wallet("down").exit_code == 0 and wallet("status").exit_code == 1
    with pytest.raises(Unavailable), node.remote() as remote:
        remote.status()
    assert "the agent is serving" in wallet("logs", "agent").stdout


def test_gdb_stops_in_the_monitor_and_a_crash_is_symbolised():
    result = wallet("up", "--gdb", free_port(), "--paused")
    gdb = shlex.split(re.search("through gdb: (.*)", result.stderr)[1])
    orders = ["hbreak wallet_vmpl0::gate::Space::allocate", "continue", "delete"]
    # Sets RIP to 0, where nothing is mapped. `set $pc` would need to read the stack.
    orders += [f"maint packet P10={bytes(8).hex()}", "detach"]
    options = [part for order in orders for part in ("-ex", order)]
    done = subprocess.run([*gdb, "-nx", "-batch", *options], capture_output=True, timeout=300)
    assert re.search(rb"Breakpoint 1.*Space::allocate.* at .*gate\.rs", done.stdout), done.stderr

    deadline = time.monotonic() + 60
    while _node.running():
        assert time.monotonic() < deadline
        time.sleep(0.1)
    log = wallet("logs", "monitor").stdout
    assert "exception 14" in log and re.search(r"at 0x\w+ .*wallet_vmpl0.*\.rs:\d+", log), log
    assert "exception 14" in logs.last_lines(_node.RunningNode.load("default"))


def test_a_failed_boot_says_why(tmp_path):
    (tmp_path / "bad.igvm").write_bytes(bytes(4096))
    result = wallet("up", "--firmware", tmp_path / "bad.igvm")
    assert result.exit_code == 1 and "IGVM" in result.stderr, result.stderr
    assert not _node.running()
