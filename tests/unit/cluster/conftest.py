from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from testkit.stand_ins.host_monitor import HostMonitor, Tenant, chain, rule
from testkit.stand_ins.stand_in_node import served
from wallet import Unavailable
from wallet._client.remote import RemoteNode
from wallet._cluster.gateway import Gateway, serving
from wallet._cluster.members import Member, attempt


class FirstNode:
    """Stands in for Ray: it chooses the first node that it may. `held` has the slots not ended."""

    def __init__(self):
        self.nodes, self.preferred, self.sent, self.held = [], [], [], []

    def reserve(self, among=(), preferred=()):
        self.preferred.append(set(preferred))
        node = next((node for node in self.nodes if not among or node.name in among), None)
        if node is None:
            raise Unavailable("it has left the cluster")
        self.held.append(slot := Slot(self, node))
        return slot

    def addresses(self):
        return {node.name: node.url for node in self.nodes}

    def members(self):
        return list(self.nodes)


class Slot:
    def __init__(self, router, node):
        self.name, self._router, self._url = node.name, router, node.url

    def send(self, message):
        self._router.sent.append((self.name, message))
        with RemoteNode(self._url) as node:
            outcome = attempt(node, message)
        self.release()
        return outcome

    def release(self):
        self._router.held.remove(self)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A gateway with the nodes a and b, which run the protocol's code. `add` boots another."""
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "home"))
    gateway = Gateway(router := FirstNode())
    names = iter("abcdef")
    with ExitStack() as stack:

        def add(**options):
            host = stack.enter_context(HostMonitor(**options))
            host.url = stack.enter_context(served(host))
            router.nodes.append(Member(next(names), host.url, tuple(host.certificates())))
            return host

        url = stack.enter_context(serving(gateway, "127.0.0.1", 0, public=False))
        ends = {"url": url, "gateway": gateway, "remote": stack.enter_context(RemoteNode(url))}
        yield SimpleNamespace(**ends, router=router, a=add(), b=add(), add=add)


@pytest.fixture
def tenant():
    return Tenant(rule("x"), rule("y"), chains=(chain("xyx", "x", "y", "x"),))


@pytest.fixture
def client(cluster, tenant):
    with tenant.client([cluster.url]) as opened:
        yield opened
