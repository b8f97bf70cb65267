"""What the node's commands say when there is no node, or their input is wrong."""

import socket
import subprocess
from contextlib import nullcontext
from unittest import mock

import pytest
from click.testing import CliRunner
from wallet import Unavailable
from wallet._cli import main
from wallet._client.response import Lost
from wallet._node import launch, state


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("WALLET_HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("line", "status", "text"),
    [
        ("up --listen 0.0.0.0:8000", 2, "is not loopback. With --public"),
        ("up --registry nowhere", 1, "is not a folder"),
        ("up --platform snp --gdb 1234", 2, "gdb cannot"),
        ("up --listen 127.0.0.1:70000", 2, "not an IPv4 address"),
        ("up --listen 127.0.0.1:1,hostfwd=x", 2, "not an IPv4 address"),
        ("up --memory 1G", 2, "2G to 256G"),
        ("up --memory 257G", 2, "2G to 256G"),
        ("up --cpus 65", 2, "1<=x<=64"),
        ("up --emulator-option stale", 2, "'stale' is not one of 'large-pages'"),
        ("up --platform snp --emulator-option stale-tlb", 2, "none of the emulator's options"),
        ("up --memory 4096", 2, "such as 4G"),
        ("up --cpus 0", 2, "--cpus"),
        ("up --paused", 2, "gdb"),
        ("up --name ../x", 1, "cannot name a node"),
        ("status", 1, "no node is up"),
        ("exec -- true", 1, "`wallet up` boots one"),
        ("logs", 1, "has been booted"),
        ("down", 0, "no node named default is up"),
    ],
)
def test_the_cause_is_named(line, status, text):
    result = CliRunner().invoke(main, line.split())
    assert (result.exit_code, text in result.output) == (status, True), result.output


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--listen 8000", {"host": "127.0.0.1", "port": 8000}),
        ("--listen localhost:8000", {"host": "127.0.0.1", "port": 8000}),
        ("--listen 127.0.0.2", {"host": "127.0.0.2", "port": 0}),
        ("--memory 2.5g", {"memory": 2560 << 20}),
        ("--memory 2048MiB", {"memory": 2 << 30}),
        ("--cpus 64 --memory 256G", {"cpus": 64, "memory": 256 << 30}),
        ("--direct-vmsa", {"direct_vmsa": True}),
        (
            "--emulator-option stale-tlb --emulator-option no-flush",
            {"emulator_commands": ("option stale-tlb", "option no-flush")},
        ),
    ],
)
def test_addresses_and_sizes_as_people_type_them(options, expected, monkeypatch):
    asked = []
    monkeypatch.setattr("wallet._node.up", lambda _, settings: asked.append(settings) or exit(0))
    CliRunner().invoke(main, ["up", *options.split()])
    assert asked == [launch.Settings(tenants=True, **expected)]


def test_a_command_for_the_emulator_is_one_line():
    with pytest.raises(ValueError, match="one line"):
        launch.Settings(emulator_commands=("option stale-tlb\noption no-flush",))


def test_a_record_is_read_as_it_was_written():
    commands = ("option stale-tlb",)
    node = state.RunningNode("n", 1, "", 1, 1, None, None, "", "", emulator_commands=commands)
    node.folder.mkdir()
    node.save()
    assert state.RunningNode.load("n") == node


def test_a_home_that_is_a_file_is_named(monkeypatch):
    monkeypatch.setenv("WALLET_HOME", __file__)
    result = CliRunner().invoke(main, ["status"])
    assert (result.exit_code, "WALLET_HOME moves it" in result.output) == (1, True)


@pytest.mark.parametrize(("cause", "polls"), [(TimeoutError, 3), (ConnectionRefusedError, 1)])
def test_a_drain_outlasts_a_late_answer_but_not_the_node(cause, polls, monkeypatch):
    (failure := Unavailable("no answer")).__cause__ = Lost()
    failure.__cause__.__cause__ = cause()
    remote = mock.Mock(**{"drain.side_effect": [failure, 1, 0]})
    node = mock.Mock(remote=lambda: nullcontext(remote))
    state.RunningNode.drain(node, 60)
    assert remote.drain.call_count == polls


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(state.WalletError, match=f"cannot listen on 127.0.0.1:{port}"):
            launch._free_port("127.0.0.1", port)


def test_the_record_of_a_dead_node_does_not_get_another_process_killed():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        node = state.RunningNode("old", bystander.pid, "", 1, 1, None, None, "", "")
        node.folder.mkdir()
        node.save()
        assert state.find("old") is None
        node.stop()
        assert bystander.poll() is None
