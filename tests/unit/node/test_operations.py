"""What an operator relies on: bounded queues, a drain, health, metrics and OpenAPI."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import httpx
import pytest
from testkit.stand_ins.agent import TOKEN, raw, wait_until
from testkit.stand_ins.fake_device import APP, bundle, request
from wallet import OutcomeUnknown, Unavailable, WalletError
from wallet._agent import admission, replies, server
from wallet._cli import status
from wallet._client.remote import RemoteNode
from wallet._errors import Busy
from wallet.guest import _shares, _slots
from wallet.guest._device import Op

MANUAL = Path(__file__).parents[3] / "docs/http-api.md"


@contextmanager
def held(remote, device, count):
    """`count` requests, in order, of which the first does not end before the block does."""
    release, bodies = threading.Event(), [b"%d" % number for number in range(count)]
    device.script[Op.INVOKE] = [lambda: release.wait(60) and None]
    with ThreadPoolExecutor(count) as pool:
        try:
            futures = []
            for body in bodies:
                futures.append(pool.submit(remote.invoke, request("f", body)))
                wait_until(lambda: under_way(remote) == len(futures))
            wait_until(lambda: not device.script[Op.INVOKE])
            yield
        finally:
            release.set()
    assert [future.result() for future in futures] == bodies


def under_way(remote):
    contents = remote.contents()
    return contents["running"] + contents["waiting"]


@pytest.fixture
def one_place(monkeypatch):
    monkeypatch.setattr(_shares, "MAX_BEGUN", 1)
    monkeypatch.setattr(admission, "MAX_PER_APP", 3)


def test_past_the_queue_the_answer_is_429_and_the_rest_run_in_order(
    agent, remote, device, one_place
):
    with held(remote, device, 3):
        refused = agent.http.post("/v1/invoke", content=request("f"))
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        with pytest.raises(Busy, match="3 of its requests are under way"):
            remote.invoke(request("f"))
        assert remote.contents()["waiting"] == 2
    assert [call[3][-1:] for call in device.made(Op.INVOKE)] == [b"0", b"1", b"2"]
    wait_until(lambda: under_way(remote) == 0)


def test_a_request_waits_only_so_long(remote, device, one_place, monkeypatch):
    monkeypatch.setattr(_slots, "WAIT_SECONDS", 0.01)
    with held(remote, device, 1):
        with pytest.raises(Busy, match="had no turn"):
            remote.invoke(request("f"))
        assert under_way(remote) == 1


def test_large_bodies_share_one_budget(remote, monkeypatch):
    monkeypatch.setattr(server, "MAX_BUFFERED", 5 << 20)
    with pytest.raises(Busy, match="other bodies"):
        remote.invoke(request("f", bytes(30 << 20)))
    for _ in range(3):  # so each gives its share back
        assert len(remote.invoke(request("f", bytes(2 << 20)))) == 2 << 20


@pytest.mark.parametrize("limit", ["MAX_REPLIES", "MAX_PER_OWNER"])
def test_a_large_reply_waits_until_an_earlier_one_is_read(
    agent, remote, device, image, monkeypatch, limit
):
    body = bytes(24 << 20)  # more than the sockets take
    sealed = request("f", body)
    monkeypatch.setattr(replies, limit, len(body) * 3 // 2)
    monkeypatch.setattr(replies, "WAIT_SECONDS", 0.05)
    with agent.http.stream("POST", "/v1/invoke", content=sealed) as unread:
        with pytest.raises(OutcomeUnknown, match="no room for its reply"):
            remote.invoke(sealed)
        assert remote.invoke(request("f", b"small")) == b"small"
        monkeypatch.setattr(replies, "WAIT_SECONDS", 60)
        if limit == "MAX_PER_OWNER":
            remote.add_function(bundle("f", image[1], app=b"b" * 48))
            assert remote.invoke(request("f", body, app=b"b" * 48)) == body
        asked = len(device.made(Op.INVOKE))
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(remote.invoke, sealed)
            wait_until(lambda: len(device.made(Op.INVOKE)) > asked)
            assert unread.read() == waiting.result() == body


def test_a_drain_finishes_what_was_admitted_and_refuses_the_rest(agent, remote, device, one_place):
    assert agent.http.get("/readyz").status_code == 200
    with held(remote, device, 2):
        assert remote.drain() == 2
        assert [agent.http.get(path).status_code for path in ("/readyz", "/healthz")] == [503, 200]
        with pytest.raises(Unavailable, match="shutting down"):
            remote.invoke(request("f"))
        with pytest.raises(Unavailable, match="shutting down"):
            remote.place(APP, bytes(48), "f")
    wait_until(lambda: remote.drain() == 0)


def test_health_asks_the_monitor(agent, device):
    device.script[Op.INFO] = [Unavailable("gone")]
    assert [agent.http.get("/healthz").status_code for _ in range(2)] == [503, 200]


def test_prometheus_reads_the_metrics(agent, remote):
    from prometheus_client.parser import text_string_to_metric_families

    for _ in range(3):
        remote.invoke(request("f"))
        wait_until(lambda: under_way(remote) == 0)
    httpx.get(agent.public_url + "/nothing", trust_env=False, verify=False)
    families = text_string_to_metric_families(agent.http.get("/metrics").text)
    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    expected = {
        ("wallet_starts_total", "cold"): 1,
        ("wallet_starts_total", "warm"): 2,
        ("wallet_request_seconds_bucket", "warm", "+Inf"): 2,
        ("wallet_request_seconds_count", "lukewarm"): 0,
        ("wallet_errors_total", "404"): 1,
        ("wallet_processes", "trustlet"): 1,
        ("wallet_functions",): 1,
    }
    assert {key: found[key] for key in expected} == expected
    manual = MANUAL.with_name("operating.md").read_text()
    assert all(re.sub("_(bucket|sum|count)$", "", name) in manual for name, *_ in found)


def test_status_lists_zygotes_functions_and_starts(remote, image, app):
    remote.add_function(bundle("\x1b[2J", image[1]))
    first = app.deploy(remote, "g")
    app.deploy(remote, "g", first)
    for sealed in (request("f"), request("f"), first.request("g")):
        remote.invoke(sealed)
        wait_until(lambda: under_way(remote) == 0)
    report = {"monitor": remote.status(), "agent": remote.contents()}
    shown = status._describe(mock.Mock(memory=0, gdb=None, emulator_commands=[]), report)
    rows = [tuple(line.split(maxsplit=1)) for line in shown.splitlines()]
    zygote, bare, id = image[1].hex()[:16], "61" * 8, app.id.hex()[:16]
    warm, odd = f"{zygote}: warm with 1 trustlets; 1 cold, 0 lukewarm", r"\x1b[2J"
    unused = f"{zygote}: not loaded; 0 cold, 0 lukewarm, 0 warm"
    assert rows[-5:] == [
        ("starts", "2 cold, 0 lukewarm, 1 warm"),
        ("zygote", f"{zygote} loaded, 6 MiB image"),
        ("function", f"{bare}/f on {warm}, 1 warm; in no release"),
        ("function", f"{id}/g on {warm}, 0 warm; in release 8 and 7"),
        ("function", f"{bare}/{odd} on {unused}; in no release"),
    ]


def operations(url):
    description = httpx.get(url + "/v1/openapi.json", trust_env=False, verify=False).json()
    paths = description["paths"]
    return description, {(m.upper(), p): paths[p][m] for p in paths for m in paths[p]}


def test_the_description_is_valid_and_true_of_every_route(agent, remote):
    from openapi_spec_validator import validate

    description, described = operations(agent.url)
    validate(description)
    assert set(described) == {(route.method, route.path) for route in agent.routes._table()}
    remote.set_tenants([])
    for (method, path), operation in described.items():
        assert f"`{method} {path}`" in MANUAL.read_text()
        digits = "0" * 96
        target = path.format(measurement=digits, app=digits, what="zygotes", function="f", number=0)
        head = f"{method} {target} HTTP/1.1\nHost: localhost\nContent-Length: "
        text = operation.get("requestBody", {}).get("description", "0")
        over = int(re.search("[0-9]+", text)[0]) + 1
        assert raw(agent.url, f"{head}{over}") == (401 if "security" in operation else 413)
        assert raw(agent.url, f"{head}{over}\nAuthorization: Bearer {TOKEN}") == 413


def test_the_public_port_has_no_operator_and_takes_any_host_name(agent, remote):
    public, local = operations(agent.public_url)[1], operations(agent.url)[1]
    private = {
        key for key, operation in local.items() if "operator" in str(operation.get("security"))
    }
    assert ("POST", "/v1/exec") in private and set(public) == set(local) - private
    with RemoteNode(agent.public_url, TOKEN) as stranger:
        assert stranger.invoke(request("f", b"x")) == b"x"
        with pytest.raises(WalletError, match="no such route"):
            stranger.drain()
        with pytest.raises(WalletError, match="needs a tenant's token"):
            stranger.add_function(bundle("f", bytes(48)))
    head = "GET /readyz HTTP/1.1\nHost: node.example"
    assert [raw(url, head) for url in (agent.public_url, agent.url)] == [200, 403]
    assert raw(agent.public_url, f"{head}\nOrigin: http://page.example") == 403
