"""Publishing zygotes, and an agent that pulls them through the host's service."""

import io
import socketserver
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from testkit.stand_ins.agent import running, serving
from testkit.stand_ins.fake_device import answer, bundle, request, write_image
from testkit.stand_ins.loopback import static_server
from wallet import Unavailable, VerificationError, WalletError
from wallet._agent import images
from wallet._client.remote import RemoteNode
from wallet._formats.manifest import CHUNK_SIZE
from wallet._lab.bench import backend
from wallet._network import free_ports
from wallet._node import puller, registry
from wallet.guest._device import Op, Status


@pytest.fixture
def published(tmp_path):
    """The measurement of the image tmp_path/image, and its copy in a registry."""
    measurement = write_image(tmp_path / "image")
    assert registry.publish(str(tmp_path / "registry"), tmp_path / "image", measurement)
    [copy] = (tmp_path / "registry").iterdir()
    assert copy.name == f"{measurement.hex()}.zygote"
    return measurement, copy


@pytest.fixture(params=["folder", "http"])
def node(request, monitor, tmp_path, published):
    """A client of an agent that has the registry. `node.questions` are those to the service."""

    class Service(socketserver.StreamRequestHandler):
        def handle(self):
            client.questions.append(question := self.rfile.readline())
            self.wfile.write(puller.answer(question, location, agent.url, tmp_path))

    with ExitStack() as stack:
        base = stack.enter_context(static_server(tmp_path)) if request.param == "http" else tmp_path
        location = registry.prepare(f"{base}/registry/")
        stack.enter_context(serving(service := socketserver.TCPServer(("127.0.0.1", 0), Service)))
        agent = stack.enter_context(running(monitor, tmp_path, service.server_address))
        client = stack.enter_context(RemoteNode(agent.url))
        client.questions = []
        client.add_function(bundle("f", published[0]))
        yield client


def test_a_published_image_is_not_sent_and_is_pulled_once(node, device, tmp_path, published):
    node.add_zygote(tmp_path / "not even read", published[0])
    device.script[Op.RUN] = [answer(Status.NEED_CHUNK, 2)]
    assert [node.invoke(request("f", b"x")) for _ in range(2)] == [b"x", b"x"]
    assert device.made(Op.FILL_ZYGOTE)[0][3] == b"\2" * CHUNK_SIZE
    assert [question[:4] for question in node.questions] == [b"FIND", b"PULL"]


def test_an_image_that_the_registry_lacks_is_named_and_can_be_sent(node, tmp_path, published):
    published[1].unlink()
    for _ in range(2):
        with pytest.raises(Unavailable, match="registry lacks the zygote"):
            node.invoke(request("f"))
    assert len(node.questions) == 1
    node.add_zygote(tmp_path / "image", published[0])
    assert node.invoke(request("f", b"x")) == b"x"


def test_a_bad_image_never_reaches_the_monitor_and_publishing_mends_it(
    node, device, tmp_path, published, monkeypatch
):
    monkeypatch.setattr(images, "_RETRY_SECONDS", 0)
    measurement, copy = published
    good, other = copy.read_bytes(), write_image(tmp_path / "other", salt=1)
    for data, cause in (
        ((tmp_path / "other").read_bytes(), f"it measures {other.hex()}"),
        (b"<html>Sign in</html>", "not a zygote image"),
        (good[:-1], "it ends in chunk 2"),
        (good + b"\0", "goes on after"),
        (good[:-1] + b"!", "chunk 2 does not match"),
    ):
        copy.write_bytes(data)
        with pytest.raises(VerificationError, match=f"registry's copy .* is bad: .*{cause}"):
            node.invoke(request("f"))
    assert not device.calls and (tmp_path / "shelf.end").read_text() == "0"
    with pytest.raises(WalletError, match="cannot send"):  # so a deployment would send it
        node.add_zygote(tmp_path / "missing", measurement)
    again = (str(copy.parent), tmp_path / "image", measurement)
    assert [registry.publish(*again) for _ in range(2)] == [True, False]
    assert node.invoke(request("f", b"x")) == b"x"


def test_a_redirect_is_not_followed_and_a_dead_server_is_named(tmp_path, published):
    measurement, copy = published
    copy.unlink()
    copy.mkdir()  # which the server answers with a redirect to its name and a slash
    with static_server(copy.parent) as url, pytest.raises(Unavailable, match="HTTP 301"):
        registry.find(url, measurement)
    with pytest.raises(Unavailable, match="Connection refused"):
        registry.find(url, measurement)


def test_an_https_server_needs_a_trusted_certificate_for_its_name(tmp_path, published, monkeypatch):
    (measurement, copy), [port] = published, free_ports(1)
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    url = registry.prepare(f"https://localhost:{port}/registry/")
    authority = backend.Authority()
    with backend.serving(files, port, authority.server("localhost")):
        with pytest.raises(Unavailable, match="certificate verify failed: unable to get local"):
            registry.find(url, measurement)
        (tmp_path / "root.pem").write_text(authority.pem)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "root.pem"))
        registry.fetch(url, measurement, pulled := io.BytesIO())
        assert pulled.getvalue() == copy.read_bytes()
        with pytest.raises(Unavailable, match="mismatch"):
            registry.find(url.replace("localhost", "127.0.0.1"), measurement)


def test_the_guest_can_name_only_a_measurement(tmp_path):
    assert b"takes FIND or PULL" in puller.answer(b"PULL ../token\n", str(tmp_path), "", tmp_path)


def test_nothing_is_published_under_another_name(tmp_path, published):
    with pytest.raises(VerificationError, match="it measures"):
        registry.publish(str(tmp_path / "new"), tmp_path / "image", bytes(48))
    assert not list((tmp_path / "new").iterdir())
    with pytest.raises(WalletError, match="folder that it serves"):
        registry.publish("http://localhost/", tmp_path / "image", published[0])


@pytest.mark.parametrize("text", ["ftp://x", "http://u:secret@x/", "http://x:99999", "http://x/?a"])
def test_what_is_not_a_registrys_url_is_refused_unquoted(text):
    with pytest.raises(WalletError, match=r"^a registry's URL is \S+$"):
        registry.prepare(text)
