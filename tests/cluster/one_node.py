"""One real node: on an address that is not loopback's, and on a Ray that was there before."""

import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import httpx
import pytest
from testkit.apps import WALLET, foreground, wallet
from testkit.waiting import SECONDS
from wallet import _node
from wallet._build import guest_kernel
from wallet._client.gateway import listed_nodes
from wallet._cluster import state
from wallet._system.home import home

ADDRESS = "192.0.2.1"  # reserved for examples (RFC 5737)
SMALL = ("--nodes=1", "--cpus=1", "--memory=2G", f"--patience={SECONDS}")


@pytest.fixture
def essay(tmp_path):
    return shutil.copytree(Path(__file__).parents[2] / "examples/essay", tmp_path / "essay")


def check_it_serves(essay, *where, env=None):
    call = ("invoke", "analyse", "--app", essay / "wallet.app", "--input", '"far far"')
    result = json.loads(wallet(*call, *where, env=env).stdout)
    assert result == {"words": 2, "commonest": {"far": 2}}


def test_a_tenant_elsewhere_deploys_and_calls_but_cannot_operate(essay, tmp_path):
    ip = [guest_kernel.stock() / "busybox", "ip"]
    subprocess.run([*ip, "address", "add", f"{ADDRESS}/32", "dev", "lo"], check=True)
    # This home knows of no node, so it has neither an operator's token nor a test root.
    (other := tmp_path / "other").mkdir()
    (other / "cache").symlink_to(home("cache"))
    elsewhere = {**os.environ, "WALLET_HOME": str(other)}
    as_ada = {**elsewhere, "WALLET_TOKEN": wallet("tenant", "add", "ada").stdout}

    command = [WALLET, "cluster", "up", "--foreground", "--public", f"--listen={ADDRESS}:8000"]
    with foreground([*command, *SMALL]) as (service, url):
        assert url == f"http://{ADDRESS}:8000"
        [listed], [node] = listed_nodes(url), _node.running()
        assert httpx.URL(listed.url).host == ADDRESS

        root = ("--test-root", node.test_root)
        deploy = ("deploy", essay, "--cluster", url)
        assert "WALLET_TOKEN" in wallet(*deploy, *root, env=elsewhere, status=1).stderr
        assert "no test root" in wallet(*deploy, env=as_ada, status=1).stderr
        wallet(*deploy, *root, env=as_ada)
        check_it_serves(essay, "--cluster", url, *root, env=elsewhere)
        check_it_serves(essay, "--node", listed.url, *root, env=elsewhere)

        operator = {"Authorization": f"Bearer {(node.folder / 'token').read_text()}"}
        with httpx.Client(headers=operator, trust_env=False, timeout=SECONDS) as http:
            assert http.get(f"{node.url}/v1/status").status_code == 200
            assert http.get(f"{listed.url}/v1/status").status_code == 404
            assert http.post(f"{listed.url}/v1/policy").status_code == 401
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((ADDRESS, httpx.URL(node.url).port))

        service.send_signal(signal.SIGTERM)
        assert service.wait(SECONDS) == 0
    assert not _node.running() and not state.running()


def test_a_node_on_an_existing_ray_needs_its_root_passed(essay, existing_ray):
    wallet("cluster", "up", "--address", existing_ray, *SMALL)
    try:
        where = ("--cluster", "default", "--test-root", _node.require("default-1").test_root)
        assert "no test root" in wallet("deploy", essay, *where[:2], status=1).stderr
        wallet("deploy", essay, *where)
        check_it_serves(essay, *where)
    finally:
        wallet("cluster", "down")
    assert not _node.running()
