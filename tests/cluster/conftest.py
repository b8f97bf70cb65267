"""These tests start Ray. tests/slow/test_cluster.py runs them, in a network of their own."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from testkit.homes import own_home
from testkit.waiting import eventually
from wallet._cluster.service import ray_environment
from wallet._system.home import home


@pytest.fixture(autouse=True)
def _own_network_and_home(tmp_path, monkeypatch):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("Ray may start only where loopback is the one interface", 1)
    own_home(tmp_path / "home", monkeypatch)
    yield
    for log in home().glob("clusters/*/cluster.log"):
        print(log.read_text())


@pytest.fixture
def existing_ray(monkeypatch):
    """The address of a Ray with room for one small node, which must outlast the test."""
    for name, value in ray_environment(home("ray")).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        command += ["--port=6379", "--num-cpus=1", f"--memory={2 << 30}", f"--temp-dir={scratch}"]
        command += ["--include-dashboard=false", f"--object-store-memory={100 << 20}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as head:
            try:
                eventually(lambda: head.poll() or (Path(scratch) / "ray_current_cluster").exists())
                assert head.poll() is None
                yield "127.0.0.1:6379"
                assert head.poll() is None
            finally:
                head.terminate()
