"""Calls on channels through a gateway, with no Ray."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx
import pytest
from testkit.stand_ins.agent import wait_until
from testkit.stand_ins.host_monitor import Tenant, rule
from wallet import OutcomeUnknown, Unavailable, WalletError
from wallet._cluster import directory, holds
from wallet._errors import Busy, CallerRefused, StaleApp
from wallet._formats.api import DRAINING
from wallet._formats.routing import route


@pytest.fixture(autouse=True)
def _room_is_kept_for_as_long_as_a_test_lasts(monkeypatch):
    monkeypatch.setattr(holds, "HOLD_SECONDS", 600)


def calls(cluster):
    """The node of each message that went through Ray, all of which must be on channels."""
    assert all(route(message).channel for _, message in cluster.router.sent)
    return "".join(name for name, _ in cluster.router.sent)


def place(cluster, tenant, name="x"):
    return cluster.remote.place(tenant.policy.app, tenant.policy.digest, name)


def test_a_call_goes_on_a_channel_to_the_node_that_ray_chooses_each_time(cluster, tenant, client):
    for host in (cluster.a, cluster.b):
        tenant.deploy(host)
        host.attest_monitor = mock.Mock(wraps=host.attest_monitor)
    for number in range(4):
        assert client.invoke("x", number).value == number
        cluster.router.nodes.reverse()
    assert calls(cluster) == "abab"
    assert cluster.router.preferred == [set(), {"a"}, {"a", "b"}, {"a", "b"}]
    assert [host.attest_monitor.call_count for host in (cluster.a, cluster.b)] == [1, 1]
    assert not cluster.router.held


def test_a_chain_goes_to_the_one_node_that_has_all_of_it(cluster, tenant, client):
    tenant.deploy(cluster.a, only=["x"])
    tenant.deploy(last := cluster.add())
    assert client.invoke("xyx", 1).value == {"x": {"y": {"x": 1}}}
    assert (calls(cluster), cluster.a.ran, last.ran) == ("c", [], ["x", "y", "x"])
    assert not cluster.router.held


@pytest.mark.parametrize("error", [Unavailable(DRAINING), ConnectionError(), Busy("its quota")])
def test_a_node_that_drains_is_dead_or_is_full_is_not_chosen(cluster, tenant, client, error):
    for host in (cluster.a, cluster.b):
        tenant.deploy(host)
    client.invoke("x", 1)
    cluster.a.place = mock.Mock(side_effect=error)
    client.invoke("x", 2)
    assert calls(cluster) == "ab"
    cluster.b.place = cluster.a.place
    with pytest.raises(Busy if isinstance(error, Busy) else Unavailable):
        client.invoke("x", 3)
    assert calls(cluster) == "ab" and not cluster.router.held


def test_a_node_that_hangs_holds_up_no_call_to_another(cluster, tenant, client, monkeypatch):
    monkeypatch.setattr(directory, "_SURVEY_SECONDS", 0.1)
    tenant.deploy(cluster.b)
    go = threading.Event()
    cluster.add().place = lambda **_: go.wait(60) and None
    try:
        assert client.invoke("x", 1).value == 1
    finally:
        go.set()
    assert calls(cluster) == "b"


def test_a_busy_node_is_no_reason_for_a_one_shot_request(cluster, tenant, client):
    tenant.deploy(cluster.a, only=["x"])
    tenant.deploy(cluster.b, only=["y"])
    assert place(cluster, tenant, "xyx") is None
    cluster.add().place = mock.Mock(side_effect=Busy("full"))
    with pytest.raises(Busy):
        client.invoke("xyx", 1)
    assert calls(cluster) == ""


def test_a_placing_that_fails_says_why(cluster, tenant, client):
    with pytest.raises(Unavailable, match=r"no node took it: the app is not deployed here$"):
        client.invoke("x", 1)
    tenant.version = 2
    tenant.deploy(cluster.b)
    with pytest.raises(StaleApp):
        client.invoke("x", 1)
    assert calls(cluster) == "" and not cluster.router.held


def test_a_revoked_caller_is_told_so_and_keeps_no_room(cluster):
    tenant = Tenant(rule("x"), public=False)
    tenant.revoked.append(caller := tenant.caller())
    tenant.deploy(cluster.a)
    with tenant.client([cluster.url], caller=caller) as client, pytest.raises(CallerRefused):
        client.invoke("x", 1)
    assert (cluster.a.inputs, cluster.router.held) == ([], [])


@pytest.mark.parametrize("error", [OutcomeUnknown("lost"), ConnectionError(), Unavailable("no")])
def test_a_call_that_has_run_goes_to_no_other_node(cluster, tenant, client, error):
    def invoke(request, run=cluster.a.invoke):
        run(request)
        raise error

    for host in (cluster.a, cluster.b):
        tenant.deploy(host)
    cluster.a.invoke = invoke
    with pytest.raises(WalletError):
        client.invoke("x", 1)
    assert (calls(cluster), len(cluster.a.inputs), cluster.b.inputs) == ("a", 1, [])


@pytest.mark.parametrize("leaves", [False, True])
def test_a_call_that_its_monitor_has_cancelled_is_placed_again(cluster, tenant, client, leaves):
    def invoke(_):
        cluster.a.place = mock.Mock(side_effect=Busy("its quota"))
        del cluster.router.nodes[:leaves]
        raise Busy("its quota")

    for host in (cluster.a, cluster.b):
        tenant.deploy(host)
    cluster.a.invoke = invoke
    assert client.invoke("x", 1).value == 1
    assert (calls(cluster), len(cluster.b.inputs)) == ("ab", 1)


def test_a_function_that_keeps_state_stays_on_its_node(cluster):
    tenant = Tenant(rule("x", keep_state=True))
    for host in (cluster.a, cluster.b):
        tenant.deploy(host)
    with tenant.client([cluster.url]) as client:
        for number in range(3):
            client.invoke("x", number)
            cluster.router.nodes.reverse()
    assert calls(cluster) == "aaa"


def test_a_replacement_under_the_same_name_is_reached(cluster, tenant, client, monkeypatch):
    monkeypatch.setattr("wallet._client.sessions._IDLE_SECONDS", 0)
    tenant.deploy(cluster.a)
    client.invoke("x", 1)
    tenant.deploy(new := cluster.add())
    cluster.router.nodes[:] = [cluster.router.nodes[-1]._replace(name="a")]
    client.invoke("x", 2)
    assert (len(cluster.a.inputs), len(new.inputs)) == (1, 1)


@pytest.mark.parametrize("path", ["attest", "channel", "invoke"])
def test_a_node_that_is_unknown_or_long_gone_is_named(cluster, tenant, client, monkeypatch, path):
    tenant.deploy(cluster.a)
    client.invoke("x", 1)
    del cluster.router.nodes[0]
    monkeypatch.setattr(directory, "_KEPT_SECONDS", 0)
    for name in ("a", "other"):
        url, body = f"{cluster.url}/v1/nodes/{name}/{path}", client.seal("x", 1).data
        answer = httpx.post(url, content=body, trust_env=False)
        assert (answer.status_code, answer.text) == (503, f"the cluster has no node {name}")
    assert len(cluster.router.preferred) == 1


def test_room_is_kept_for_a_placed_call_but_not_for_long(cluster, tenant, client, monkeypatch):
    tenant.deploy(cluster.a)
    node = place(cluster, tenant)
    assert len(cluster.router.held) == 1
    node.invoke(client.seal("x", 1).data)
    assert (cluster.router.held, len(cluster.router.preferred)) == ([], 1)
    monkeypatch.setattr(holds, "HOLD_SECONDS", 0.01)
    place(cluster, tenant)
    wait_until(lambda: not cluster.router.held)
    node.invoke(client.seal("x", 2).data)
    assert (len(cluster.a.inputs), len(cluster.router.preferred)) == (2, 3)


def test_a_drain_waits_for_a_call_that_has_been_placed(cluster, tenant, client):
    tenant.deploy(cluster.a)
    node = place(cluster, tenant)
    with ThreadPoolExecutor() as threads:
        drain = threads.submit(cluster.gateway.drain, 30)
        wait_until(lambda: httpx.get(f"{cluster.url}/readyz", trust_env=False).status_code == 503)
        assert not drain.done()
        node.invoke(client.seal("x", 1).data)
        with pytest.raises(Unavailable, match="shutting down"):
            node.invoke(client.seal("x", 2).data)
    assert len(cluster.a.inputs) == 1
