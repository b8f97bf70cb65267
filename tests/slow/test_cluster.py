"""Runs tests/cluster, in namespaces where loopback is the only network and no process survives."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from testkit.apps import wallet
from testkit.waiting import SECONDS
from wallet._build import guest_image, guest_kernel

CHECKOUT = Path(__file__).parents[2]
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]


@pytest.fixture(scope="module", autouse=True)
def _downloads_are_cached(tmp_path_factory):
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    guest_image.build()
    for app in ("examples/essay", "tests/cluster/tally"):
        wallet("build", shutil.copytree(CHECKOUT / app, tmp_path_factory.mktemp("app") / "copy"))


@pytest.mark.timeout(6 * SECONDS)
@pytest.mark.parametrize("tests", ["on_ray", "one_node", "two_nodes"])
def test_a_cluster(tests):
    # The shell stays, as the first process, to reap what Ray leaves.
    shell = ["bash", "-c", '"$0" ip link set lo up && "$@"; exit', guest_kernel.stock() / "busybox"]
    inner = [sys.executable, "-m", "pytest", "--timeout=0", "-rP", f"tests/cluster/{tests}.py"]
    subprocess.run([*UNSHARE, *shell, *inner], cwd=CHECKOUT, check=True)
