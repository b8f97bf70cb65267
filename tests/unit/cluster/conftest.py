from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from testkit.stand_ins.host_monitor import HostMonitor
from testkit.stand_ins.stand_in_node import served
from wallet._client.remote import RemoteNode
from wallet._cluster.gateway import Gateway, attempt, serving
from wallet._cluster.members import Member


class FirstNode:
    """Stands in for Ray: it always chooses its first node."""

    def __init__(self):
        self.nodes, self.keys, self.preferred = [], [], {}

    def send(self, key, message):
        self.keys.append(key)
        with RemoteNode(url := self.nodes[0].url) as node:
            return attempt(node, url, message)

    def members(self):
        return list(self.nodes)

    def prefer(self, key, url):
        self.preferred[key.partition("/")[2]] = url


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A gateway with two nodes that run the monitor's protocol code. `add` boots another."""
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "home"))
    gateway = Gateway(router := FirstNode())
    with ExitStack() as stack:

        def add(**options):
            host = stack.enter_context(HostMonitor(**options))
            host.url = stack.enter_context(served(host))
            router.nodes.append(Member("node", host.url, tuple(host.certificates())))
            return host

        url = stack.enter_context(serving(gateway, "127.0.0.1", 0, public=False))
        yield SimpleNamespace(url=url, gateway=gateway, router=router, a=add(), b=add(), add=add)
