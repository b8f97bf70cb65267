"""A cluster's gateway, with no Ray."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx
import pytest
from openapi_spec_validator import validate
from testkit.stand_ins.agent import raw, wait_until
from testkit.stand_ins.host_monitor import Tenant, chain, chip, echo, rule
from wallet import Client, OutcomeUnknown, Unavailable, VerificationError, WalletError
from wallet._client.gateway import listed_nodes
from wallet._client.remote import RemoteNode
from wallet._cluster.members import Member
from wallet._errors import Busy
from wallet._formats import api


@pytest.fixture
def tenant():
    return Tenant(rule("x"), rule("y"), chains=(chain("xyx", "x", "y", "x"),))


@pytest.fixture
def client(cluster, tenant):
    with Client([cluster.url], tenant.app, chip().root) as opened:
        yield opened


def failing(host, error):
    host.invoke = mock.Mock(side_effect=error)


def test_a_chain_is_carried_to_the_nodes_that_have_its_stages(cluster, tenant, client):
    tenant.deploy(cluster.a, only=["x"])
    tenant.deploy(cluster.b, only=["y"])
    cluster.router.send = mock.Mock(wraps=cluster.router.send)
    result = client.invoke("xyx", "a secret")
    assert result.value == {"x": {"y": {"x": "a secret"}}}
    assert len(result.receipt.verify(tenant.app, test_root=chip().root).monitors) == 3
    assert (cluster.a.ran, cluster.b.ran) == (["x", "x"], ["y"])
    a, b = cluster.a.url, cluster.b.url
    assert cluster.router.preferred == {"xyx/0": a, "xyx/1": b, "xyx/2": a}
    seen = [call.args[1] for call in cluster.router.send.call_args_list]
    assert [b"a secret" in message for message in seen] == [False] * 3


def test_ray_is_asked_only_for_functions_that_a_node_has_run(cluster, tenant, client):
    for host in (cluster.a, cluster.b):
        failing(host, Unavailable("not deployed here"))
    for _ in range(2):
        with pytest.raises(Unavailable, match=r"no node took it: not deployed here$"):
            client.invoke("x", 1)
    del cluster.a.invoke
    tenant.deploy(cluster.a)
    for _ in range(2):
        client.invoke("x", 1)
    assert [key.partition("/")[2] for key in cluster.router.keys] == ["", "", "", "x/0"]


@pytest.mark.parametrize("error", [OutcomeUnknown("lost"), ConnectionError(), WalletError("odd")])
def test_a_request_that_may_have_run_goes_to_no_other_node(cluster, tenant, client, error):
    tenant.deploy(cluster.b)
    failing(cluster.a, error)
    with pytest.raises(WalletError) as raised:
        client.invoke("x", 1)
    assert not isinstance(raised.value, Unavailable)
    assert (cluster.a.invoke.call_count, cluster.b.inputs) == (1, [])


@pytest.mark.parametrize("error", [Unavailable("no"), Busy("no"), VerificationError("no")])
def test_a_request_that_was_refused_goes_to_each_node_once(cluster, tenant, client, error):
    tenant.deploy(cluster.b)
    failing(cluster.a, error)
    assert client.invoke("x", 1).value == 1
    failing(cluster.b, error)
    with RemoteNode(cluster.url) as gateway, pytest.raises(type(error)):
        gateway.invoke(client.seal("x", 1).data)
    assert (cluster.a.invoke.call_count, cluster.b.invoke.call_count) == (2, 1)


def test_a_chain_that_has_begun_is_never_safe_to_retry(cluster, tenant, client):
    tenant.deploy(cluster.a, only=["x"])
    failing(cluster.b, Unavailable("not deployed here"))
    with pytest.raises(OutcomeUnknown, match="xyx stopped part way"):
        client.invoke("xyx", 1)
    assert cluster.a.ran == ["x"]


def test_a_node_cannot_keep_an_intermediate_going_round(cluster, tenant, client):
    tenant.deploy(cluster.a, only=["x"])
    intermediate = cluster.a.invoke(client.seal("xyx", 1).data)
    cluster.a.invoke = mock.Mock(return_value=intermediate)
    with pytest.raises(OutcomeUnknown, match="more than 32 times"):
        client.invoke("xyx", 1)


def test_a_full_queue_is_not_bypassed(cluster, tenant, client):
    tenant.deploy(cluster.b)
    cluster.router.send = mock.Mock(side_effect=Busy("full"))
    answer = httpx.post(
        f"{cluster.url}/v1/invoke", content=client.seal("x", 1).data, trust_env=False
    )
    assert (answer.status_code, answer.headers["Retry-After"], cluster.b.inputs) == (429, "1", [])


def test_a_channel_is_refused_and_not_downgraded(cluster, tenant):
    direct = tenant.deploy(cluster.a)
    with pytest.raises(WalletError, match="node's own address"):
        tenant.client(cluster.url).invoke("x", 1)
    cluster.a.invoke = mock.Mock(wraps=cluster.a.invoke)
    direct.invoke("x", 1)
    with RemoteNode(cluster.url) as gateway, pytest.raises(WalletError, match="own address"):
        gateway.invoke(*cluster.a.invoke.call_args.args)
    assert cluster.router.keys == []


def test_a_host_s_certificates_outlast_its_node(cluster):
    with RemoteNode(cluster.url) as gateway:
        for tables in ([b"one", b"two", b"two"], [b"three"]):
            cluster.router.nodes = [Member("node", cluster.a.url, (table,)) for table in tables]
            found = gateway.certificates()
    assert found == [b"three", b"one", b"two"]


def test_a_drain_lets_requests_finish_and_admits_no_more(cluster, tenant, client):
    tenant.deploy(cluster.a)
    go = threading.Event()
    cluster.a.handler = lambda data: go.wait(30) and echo(data)
    with ThreadPoolExecutor() as threads, httpx.Client(trust_env=False) as http:
        assert http.get(f"{cluster.url}/readyz").status_code == 200
        running = threads.submit(client.invoke, "x", 1)
        wait_until(lambda: cluster.a.inputs)
        drain = threads.submit(cluster.gateway.drain, 30)
        wait_until(lambda: http.get(f"{cluster.url}/readyz").status_code == 503)
        with pytest.raises(Unavailable, match="shutting down"):
            client.invoke("x", 2)
        assert not drain.done()
        go.set()
        assert running.result().value == 1


def test_bad_requests_stop_at_the_gateway(cluster):
    head = "POST /v1/invoke HTTP/1.1\nHost: localhost\nContent-Length: "
    assert raw(cluster.url, f"{head}{api.MAX_SEALED + 1}") == 413
    assert raw(cluster.url, f"{head}4", b"junk") == 422
    assert raw(cluster.url, f"{head}0\nOrigin: http://page.test") == 403
    assert cluster.router.keys == []
    validate(httpx.get(f"{cluster.url}/v1/openapi.json", trust_env=False).json())


@pytest.mark.parametrize(
    ("name", "url"), [("a", "http://127.0.0.1:1/admin?"), ("\x1b[2J", "http://127.0.0.1:1")]
)
def test_a_listing_holds_only_names_and_bare_addresses(cluster, name, url):
    assert [node.url for node in listed_nodes(cluster.url)] == [cluster.a.url, cluster.b.url]
    cluster.router.nodes.append(Member(name, url, ()))
    with pytest.raises(WalletError, match="does not list a cluster's nodes"):
        listed_nodes(cluster.url)
