"""A client's connections to a node: their reuse, and what the loss of one says of a call."""

import socket
import ssl
import threading
from contextlib import contextmanager, suppress

import httpx
import pytest
from testkit.stand_ins.loopback import tls_in_front
from testkit.stand_ins.stand_in_node import served
from wallet import OutcomeUnknown, Unavailable
from wallet._client.remote import RemoteNode
from wallet._lab.bench.backend import Authority
from wallet._network import free_ports

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@contextmanager
def scripted(*connections, login=""):
    """A node that sends these answers on each connection, and then closes it."""
    received, closed = [], threading.Semaphore(0)

    def serve():
        for answers in connections:
            with listener.accept()[0] as connection, suppress(ConnectionError):
                for answer in answers:
                    received.append(connection.recv(1 << 16))
                    connection.sendall(answer)
            closed.release()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with RemoteNode(f"http://{login}127.0.0.1:{listener.getsockname()[1]}") as node:
            yield node, received, closed


def test_a_connection_is_kept_until_the_node_closes_it_and_a_request_is_one_write():
    with scripted([OK, OK], [OK]) as (node, received, closed):
        assert [node.invoke(b"first"), node.invoke(b"second")] == [b"ok"] * 2
        assert closed.acquire(timeout=10)
        assert node.invoke(b"third") == b"ok"
    assert [each.partition(b"\r\n\r\n")[2] for each in received] == [b"first", b"second", b"third"]


def test_a_refusal_that_comes_before_the_whole_body_has_gone_is_read():
    busy = b"HTTP/1.1 429 Busy\r\nWallet-Error: busy\r\nContent-Length: 4\r\n\r\nfull"
    with scripted([busy]) as (node, _, _), pytest.raises(Unavailable, match="full"):
        node.invoke(bytes(64 << 20))


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 103 Early\r\nContent-Length: 0\r\nWallet-Start: cold\r\n\r\n" + OK,
        CHUNKED + b"1\r\no\r\n1\r\nk\r\n0\r\nWallet-Start: cold\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nok",
    ],
)
def test_a_proxy_may_frame_an_answer_in_any_way(answer):
    with scripted([answer]) as (node, _, _):
        assert (node.invoke(b""), node.last_start) == (b"ok", None)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", "closed the connection"),
        (OK[:-1], "ends early"),
        (CHUNKED + b"2\r\nok\r\n", "ends early"),
        (OK + OK, "answered twice"),
        (b"SSH-2.0\r\n", "Expected HTTP"),
        (b"HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n", "no answer"),
        (b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 30_000, "head of its answer is longer"),
        (b"HTTP/1.1 100 Go\r\n\r\n" * 10_000, "head of its answer is longer"),
    ],
    ids=lambda value: str(value[:24]),
)
def test_an_answer_that_is_cut_endless_or_not_http_leaves_the_outcome_unknown(answer, cause):
    with scripted([answer]) as (node, _, _), pytest.raises(OutcomeUnknown, match=cause):
        node.invoke(b"")


def test_a_loss_is_not_explained_by_what_the_caller_is_handling():
    with scripted([b"SSH-2.0\r\n"]) as (node, _, _), pytest.raises(OutcomeUnknown) as raised:
        try:
            raise KeyError("private")
        except KeyError:
            node.invoke(b"")
    assert "private" not in str(raised.value)


def test_a_login_in_the_url_goes_to_the_proxy_in_front():
    with scripted([OK], login="me:a%40b@") as (node, received, _):
        node.invoke(b"")
    assert b"\r\nAuthorization: Basic bWU6YUBi\r\n" in received[0]


@pytest.mark.parametrize("ran", [False, True])
def test_a_lost_connection_is_unknown_only_if_the_call_may_have_run(host, tenant, ran):
    def lose(request):
        if ran:
            invoke(request)
        raise ConnectionResetError

    tenant.deploy(host)
    invoke, host.invoke = host.invoke, lose
    kind = OutcomeUnknown if ran else Unavailable
    with served(host) as url, RemoteNode(url) as node, pytest.raises(kind, match="no answer"):
        tenant.client(node).invoke(tenant.policy.rules[0].name, 1)


def test_a_node_behind_tls_must_have_a_trusted_certificate_for_its_name(host, monkeypatch):
    authority, [port] = Authority(), free_ports(1)
    with (
        served(host) as url,
        tls_in_front(httpx.URL(url).port, port, authority.server("localhost")),
    ):
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            RemoteNode(f"https://localhost:{port}").certificates()
        trust = ssl.create_default_context(cadata=authority.pem)
        monkeypatch.setattr(httpx, "create_ssl_context", lambda **_: trust)
        with pytest.raises(Unavailable, match="mismatch"):
            RemoteNode(f"https://127.0.0.1:{port}").certificates()
        with RemoteNode(f"https://localhost:{port}") as node:
            assert node.certificates() == node.certificates() == host.certificates()
