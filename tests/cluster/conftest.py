"""These tests start Ray. tests/slow/test_cluster.py runs them, in a network of their own."""

import socket

import pytest
from wallet._home import home


@pytest.fixture(autouse=True)
def _own_network_and_home(tmp_path, monkeypatch):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("Ray may start only where loopback is the one interface", 1)
    cache = home("cache")
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "home"))
    (home() / "cache").symlink_to(cache)
    yield
    for log in home().glob("clusters/*/cluster.log"):
        print(log.read_text())
