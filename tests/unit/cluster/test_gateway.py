"""A cluster's gateway, with no Ray."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import httpx
import pytest
from openapi_spec_validator import validate
from testkit.stand_ins.agent import raw, wait_until
from testkit.stand_ins.host_monitor import Tenant, chip, echo
from wallet import App, OutcomeUnknown, Unavailable, VerificationError, WalletError
from wallet._client.gateway import listed_nodes
from wallet._client.remote import RemoteNode
from wallet._cluster import placing
from wallet._cluster.members import Member
from wallet._errors import Busy, CallerRefused, Replayed, StaleApp
from wallet._formats import api
from wallet._formats.messages import PLACE


def one_shot(gateway, client, name, event=1):
    request = client.seal(name, event)
    return request.open(gateway.invoke(request.data))


def test_a_chain_is_carried_to_the_nodes_that_have_its_stages(cluster, tenant, client):
    tenant.deploy(cluster.a, only=["x"])
    tenant.deploy(cluster.b, only=["y"])
    result = client.invoke("xyx", "a secret")
    assert result.value == {"x": {"y": {"x": "a secret"}}}
    assert len(result.receipt.verify(tenant.app, test_root=chip().root).monitors) == 3
    assert (cluster.a.ran, cluster.b.ran) == (["x", "x"], ["y"])
    seen = [(name, b"a secret" in message) for name, message in cluster.router.sent]
    assert seen == [(name, False) for name in "aaba"]
    cluster.router.preferred.clear()
    one_shot(cluster.remote, client, "xyx")
    assert cluster.router.preferred == [{"a"}, {"b"}, {"b"}, {"a"}]
    assert not cluster.router.held


def test_only_so_many_functions_that_a_node_has_run_are_preferred(
    cluster, tenant, client, monkeypatch
):
    for _ in range(2):
        with pytest.raises(Unavailable, match=r"no node took it: the request needs x, [^;]*$"):
            one_shot(cluster.remote, client, "x")
    assert not any(cluster.router.preferred)
    tenant.deploy(cluster.a)
    monkeypatch.setattr(placing, "_WARM_KEYS", 1)
    for name in "xxyx":
        one_shot(cluster.remote, client, name)
    assert cluster.router.preferred[-4:] == [set(), {"a"}, set(), set()]


@pytest.mark.parametrize(
    "error", [OutcomeUnknown("lost"), ConnectionError(), WalletError("odd"), Replayed("again")]
)
def test_a_request_that_may_have_run_goes_to_no_other_node(cluster, tenant, client, error):
    tenant.deploy(cluster.b)
    cluster.a.invoke = mock.Mock(side_effect=error)
    with pytest.raises(WalletError) as raised:
        one_shot(cluster.remote, client, "x")
    assert type(raised.value) is (type(error) if isinstance(error, WalletError) else OutcomeUnknown)
    assert (cluster.a.invoke.call_count, cluster.b.inputs) == (1, [])


def test_a_request_that_a_monitor_has_run_is_not_taken_to_another(cluster, tenant, client):
    for host in (cluster.a, cluster.b):
        tenant.deploy(host)
    cluster.remote.invoke(request := client.seal("x", 1).data)
    with pytest.raises(Replayed):
        cluster.remote.invoke(request)
    assert (len(cluster.a.inputs), cluster.b.inputs) == (1, [])


def test_nor_is_an_intermediate(cluster, tenant, client):
    tenant.deploy(cluster.a, only=["x"])
    tenant.deploy(cluster.b, only=["y"])
    tenant.deploy(last := cluster.add(), only=["y"])
    cluster.b.invoke = mock.Mock(side_effect=Replayed("again"))
    with pytest.raises(OutcomeUnknown, match="xyx stopped part way: again"):
        client.invoke("xyx", 1)
    assert last.ran == []


@pytest.mark.parametrize("kind", [Unavailable, Busy, VerificationError, StaleApp, CallerRefused])
def test_a_request_that_was_refused_goes_to_each_node_once(cluster, tenant, client, kind):
    tenant.deploy(cluster.b)
    cluster.a.invoke = mock.Mock(side_effect=kind("no"))
    assert one_shot(cluster.remote, client, "x").value == 1
    cluster.b.invoke = mock.Mock(side_effect=kind("no"))
    with pytest.raises(kind) as raised:
        one_shot(cluster.remote, client, "x")
    assert type(raised.value) is kind
    assert (cluster.a.invoke.call_count, cluster.b.invoke.call_count) == (2, 1)


def test_a_chain_that_has_begun_is_never_safe_to_retry(cluster, tenant, client):
    tenant.deploy(cluster.a, only=["x"])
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
    cluster.router.reserve = mock.Mock(side_effect=Busy("full"))
    sealed = client.seal("x", 1).data
    question = PLACE.encode(app=tenant.policy.app, policy=tenant.policy.digest, name="x")
    for path, body in (("invoke", sealed), ("nodes/b/invoke", sealed), ("place", question)):
        answer = httpx.post(f"{cluster.url}/v1/{path}", content=body, trust_env=False)
        assert (answer.status_code, answer.headers["Retry-After"]) == (429, "1")
    assert cluster.b.inputs == []


def test_a_channel_that_names_no_node_is_refused_and_not_downgraded(cluster, tenant):
    direct = tenant.deploy(cluster.a)
    with pytest.raises(WalletError, match="node's own address"):
        tenant.client(cluster.url).invoke("x", 1)
    cluster.a.invoke = mock.Mock(wraps=cluster.a.invoke)
    direct.invoke("x", 1)
    with pytest.raises(WalletError, match="own address"):
        cluster.remote.invoke(*cluster.a.invoke.call_args.args)
    assert cluster.router.preferred == []


def test_the_app_file_is_the_newest_sound_one_that_any_node_has(cluster, tenant):
    with pytest.raises(Unavailable, match="not deployed here"):
        App.fetch(cluster.url, tenant.app.id)
    tenant.deploy(cluster.a)
    tenant.previous, tenant.version = tenant.app, 2
    tenant.deploy(cluster.b)
    other = Tenant()
    other.version = 9
    for answer in (b"junk", bytes(other.app)):
        cluster.add().app_file = mock.Mock(return_value=answer)
    cluster.add()
    assert App.fetch(cluster.url, tenant.app.id).version == 2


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
        with pytest.raises(Unavailable, match="shutting down"):
            one_shot(cluster.remote, client, "x")
        assert not drain.done()
        go.set()
        assert running.result().value == 1


@pytest.mark.parametrize("path", ["invoke", "nodes/a/invoke", "place"])
def test_bad_requests_stop_at_the_gateway(cluster, path):
    head = f"POST /v1/{path} HTTP/1.1\nHost: localhost\nContent-Length: "
    assert raw(cluster.url, f"{head}{api.MAX_SEALED + 1}") == 413
    assert raw(cluster.url, f"{head}4", b"junk") == 422
    assert raw(cluster.url, f"{head}0\nOrigin: http://page.test") == 403
    assert cluster.router.preferred == []


def test_the_description_is_valid_and_the_manual_has_each_route(cluster):
    manual = (Path(__file__).parents[3] / "docs/cluster.md").read_text()
    assert [each.path for each in cluster.gateway.routes() if f"{each.path}`" not in manual] == []
    validate(httpx.get(f"{cluster.url}/v1/openapi.json", trust_env=False).json())


@pytest.mark.parametrize(
    ("name", "url"), [("a", "http://127.0.0.1:1/admin?"), ("\x1b[2J", "http://127.0.0.1:1")]
)
def test_a_listing_holds_only_names_and_bare_addresses(cluster, name, url):
    assert [node.url for node in listed_nodes(cluster.url)] == [cluster.a.url, cluster.b.url]
    cluster.router.nodes.append(Member(name, url, ()))
    with pytest.raises(WalletError, match="does not list a cluster's nodes"):
        listed_nodes(cluster.url)
