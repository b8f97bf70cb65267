"""The agent and its client, over loopback, against a stand-in for the device."""

import os
import socket
import subprocess
import sys
import threading
from collections import namedtuple
from contextlib import contextmanager
from unittest import mock

import pytest
from testkit.stand_ins.agent import raw
from testkit.stand_ins.fake_device import answer, bundle, request, write_image
from wallet import OutcomeUnknown, Unavailable, VerificationError, WalletError
from wallet._agent import images, server
from wallet._client.remote import RemoteNode
from wallet._errors import Busy, CallerRefused, Replayed, StaleApp
from wallet._formats import api
from wallet._formats.manifest import CHUNK_SIZE
from wallet._node import shelf
from wallet.guest._device import Cause, Op, Status


@pytest.fixture
def url(agent):
    return agent.url


@contextmanager
def server_that_sends(data):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            with listener.accept()[0] as connection:
                connection.recv(1 << 16)
                connection.sendall(data)

        threading.Thread(target=serve, daemon=True).start()
        with RemoteNode(f"http://127.0.0.1:{listener.getsockname()[1]}") as node:
            yield node


def test_messages_pass_unchanged(remote):
    body = bytes(range(256)) * 20_000
    assert remote.invoke(request("f", body)) == body
    for carry in (remote.attest_monitor, remote.open_channel):
        assert carry(b"\0message") == b"\0message"


def test_a_policy_that_cannot_be_read_goes_to_the_monitor_which_names_the_fault(remote, device):
    device.script[Op.LOAD_POLICY].append(answer(Status.REFUSED, message="policy refused: why"))
    with pytest.raises(VerificationError, match="policy refused: why"):
        remote.load_policy(b"\0message")
    assert [data for *_, data in device.made(Op.LOAD_POLICY)] == [b"\0message"]


def test_the_start_is_reported_and_eviction_brings_it_back(remote):
    starts = []
    for evict in (None, None, "functions", "zygotes"):
        if evict:
            remote.evict(evict)
        remote.invoke(request("f"))
        starts.append(remote.last_start)
    assert starts == ["cold", "warm", "lukewarm", "cold"]


def test_an_image_is_sent_only_once(remote, image):
    image[0].unlink()
    remote.add_zygote(*image)
    with pytest.raises(WalletError, match="cannot send the zygote image"):
        remote.add_zygote(image[0], bytes(48))


def test_an_upload_cannot_take_another_zygotes_name(remote, image):
    with pytest.raises(VerificationError, match="zygote image measures"):
        remote.add_zygote(image[0], bytes(48))


def test_an_image_too_large_for_the_store_is_refused(remote, tmp_path, monkeypatch):
    monkeypatch.setattr(images.shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(Unavailable, match="has room for"):
        remote.add_zygote(tmp_path / "other", write_image(tmp_path / "other", salt=1))


def test_images_on_the_shelf_do_not_overlap(url, device, tmp_path, monkeypatch):
    monkeypatch.delattr(images.Images, "upload")
    with shelf.LocalNode(url, tmp_path) as local:
        for salt in (1, 101):
            measurement = write_image(tmp_path / "image", salt=salt)
            local.add_zygote(tmp_path / "image", measurement)
            local.add_function(bundle(f"f{salt}", measurement))
        for salt in (1, 101):
            device.script[Op.RUN] = [answer(Status.NEED_CHUNK, 2)]
            local.invoke(request(f"f{salt}"))
            assert device.made(Op.FILL_ZYGOTE)[-1][3] == bytes([salt + 2]) * CHUNK_SIZE


@pytest.mark.parametrize(
    ("scripted", "error", "text"),
    [
        (answer(Status.REFUSED, message="request changed"), VerificationError, "request changed"),
        (answer(Status.REFUSED, message="retired", cause=Cause.STALE), StaleApp, "retired"),
        (answer(Status.REFUSED, message="revoked", cause=Cause.CALLER), CallerRefused, "revoked"),
        (answer(Status.REFUSED, message="again", cause=Cause.REPLAYED), Replayed, "again"),
        (answer(Status.NEED_MEMORY), Busy, "out of memory"),
        (answer(Status.NEED_MEMORY, resume=True), OutcomeUnknown, "out of memory"),
        (answer(Status.INVALID, message="\x1b[2Jodd"), WalletError, r"\\x1b\[2Jodd"),
        (RuntimeError("a bug"), OutcomeUnknown, "a bug"),
    ],
)
def test_errors_keep_their_kind_and_the_agent_goes_on(remote, device, scripted, error, text):
    device.script[Op.INVOKE] = [scripted]
    with pytest.raises(error, match=text) as raised:
        remote.invoke(request("f"))
    assert type(raised.value) is error
    assert remote.invoke(request("f", b"x")) == b"x"


def test_an_unknown_function_or_a_malformed_request_is_named(remote):
    with pytest.raises(Unavailable, match="needs g, which is not deployed"):
        remote.invoke(request("g"))
    with pytest.raises(VerificationError, match="request refused"):
        remote.invoke(b"")


@pytest.mark.parametrize("token", ["", "\nAuthorization: Bearer wrong"])
@pytest.mark.parametrize(
    "line",
    [
        "POST /v1/exec",
        "GET /v1/status",
        "POST /v1/evict/zygotes",
        f"PUT /v1/zygotes/{'0' * 96}/shelf",
    ],
)
def test_operator_routes_need_the_token(url, line, token):
    assert raw(url, f"{line} HTTP/1.1\nHost: localhost{token}") == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ("Host: localhost:80", 200),
        ("Host: localhost\nOrigin: http://page.example", 403),
        ("Host: 127.0.0.1.page.example", 403),
        (f"Host: localhost\nContent-Length: {api.MAX_MESSAGE + 1}", 413),
        (f"Host: localhost\nExpect: 100-continue\nContent-Length: {api.MAX_MESSAGE + 1}", 413),
        ("Host: localhost\nExpect: 100-continue\nContent-Length: 1", 100),
        ("Host: localhost\nContent-Length: -1", 400),
        ("Host: localhost\nContent-Length: 1\nContent-Length: 2", 400),
        ("Host: localhost\nTransfer-Encoding: chunked", 411),
    ],
)
def test_a_request_is_judged_before_its_body_is_read(url, headers, status):
    assert raw(url, f"POST /v1/channel HTTP/1.1\n{headers}") == status


def test_another_version_of_the_api_is_refused(url):
    assert raw(url, "POST /v2/policy HTTP/1.1\nHost: localhost") == 404


def test_a_node_that_cannot_be_reached_has_not_run_the_request():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Unavailable, match="cannot reach"):
            RemoteNode(f"http://127.0.0.1:{closed.getsockname()[1]}").invoke(b"x")


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut",
        b"HTTP/1.1 503 From a proxy\r\nContent-Length: 0\r\n\r\n",
    ],
)
def test_a_lost_answer_leaves_only_a_request_unknown(data):
    with server_that_sends(data) as node, pytest.raises(OutcomeUnknown):
        node.invoke(b"")
    with server_that_sends(data) as node, pytest.raises(Unavailable):
        node.attest_monitor(b"")


def test_a_forked_child_does_not_use_its_parents_connection(agent, remote, monkeypatch):
    def connections():
        monkeypatch.setattr(server.Exchange, "setup", setup)
        assert remote.invoke(request("f", b"body")) == b"body"
        return setup.call_count

    setup = mock.create_autospec(server.Exchange.setup, side_effect=server.Exchange.setup)
    assert connections() == 0
    monkeypatch.setattr(os, "getpid", lambda: 1)
    assert [connections(), connections()] == [1, 1]


def test_an_endless_answer_is_cut_off():
    data = b"HTTP/1.1 200 OK\r\n\r\n" + bytes(api.MAX_MESSAGE + 1)
    with server_that_sends(data) as node, pytest.raises(Unavailable, match="longer than"):
        node.attest_monitor(b"")


@pytest.mark.parametrize(
    "text", ["", "localhost:8000", "ftp://x", "http://", "http://x:99999", "http://127.0.0..1"]
)
def test_what_is_not_a_url_is_named(text):
    with pytest.raises(WalletError, match="not a node's URL"):
        RemoteNode(text)


def test_the_agent_imports_nothing_slow():
    script = "import sys, wallet._agent.routes; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cryptography", "httpx", "pydantic", "rich", "click", "ssl", "email"} & set(loaded)
