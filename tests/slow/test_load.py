"""A real node's agent adds trustlets under load, and removes them by itself afterwards."""

from concurrent.futures import ThreadPoolExecutor

from testkit.apps import write
from testkit.waiting import eventually
from wallet import Client, Provider, _node

NAP = "import time\ndef handler(seconds):\n    time.sleep(seconds)\n    return seconds\n"


def test_trustlets_come_and_go_with_the_load(tmp_path):
    source = write(tmp_path, {"nap.py": NAP}) / "nap.py"
    with _node.booted(_node.Settings(cpus=1, memory=2 << 30)) as node, node.remote() as remote:
        app = Provider(source, keys=tmp_path / "key").deploy(remote, test_root=node.test_root)
        with Client(remote, app, node.test_root) as client, ThreadPoolExecutor(4) as callers:
            client.invoke("nap", 0)
            assert remote.status()["trustlets"] == 1
            naps = list(callers.map(lambda _: client.invoke("nap", 10).value, range(4)))
            assert (naps, remote.status()["trustlets"]) == ([10] * 4, 4)

            eventually(lambda: remote.status()["trustlets"] == 1)
            assert (client.invoke("nap", 0).value, remote.last_start) == (0, "warm")
