"""A function's network and storage, from its trustlet to this machine's loopback and disk."""

import errno
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from testkit.apps import wallet, write
from testkit.functions.gramine import on_both
from wallet._client.app import App
from wallet._errors import FunctionError
from wallet._network import HOST_NAME, Network

pytestmark = on_both

FUNCTION = """
    import io, socket

    def handler(event):
        return globals()[event[0]](*event[1:])

    def talk(host, port):
        with socket.create_connection((host, port)) as stream:
            stream.sendall(b"ping")
            return stream.makefile("rb").read()

    def use_devices():
        from _wallet import gramine
        service = gramine.STORAGE if gramine.is_on else "/dev/wallet/storage"
        with socket.socket(socket.AF_INET if gramine.is_on else socket.AF_UNIX) as stream:
            try:
                key = len(open("/dev/wallet/storage-key", "rb").read())
            except PermissionError:
                key = None
            return [key, stream.connect_ex(service)]

    def files():
        from . import storage
        return storage.storage.get_instance()

    def read(key):
        return files().download_stream("b", key)

    def save(key, data):
        return files().upload_stream("b", key, io.BytesIO(data), unique_name=False)

    def count(name):
        import nosql
        tables = nosql.nosql.get_instance()
        tables.insert("t", ("all", 0), ("name", name), {})
        return [item["name"] for item in tables.query("t", ("all", 0), "name")]
"""


@pytest.fixture(scope="module")
def ports(node):
    """Two ports that the node allows. The policy lists only the first."""
    return Network.parse(node.network).host_ports[:2]


@pytest.fixture(scope="module")
def folder(ports, tmp_path_factory, libos):
    settings = f"""
        version = 1
        logs = "caller"
        [functions.granted]
        network = ["{HOST_NAME}:{ports[0]}", "listed.invalid:443"]
        storage = true
        [functions.bare]
    """
    files = {"function.py": FUNCTION, "wallet.toml": settings}
    return write(tmp_path_factory.mktemp("app"), files)


@pytest.fixture
def stored(node, folder, client):
    """The app's folder on the host."""
    return Path(node.storage, App.load(folder / "wallet.app").id)


def listen(port):
    server = socket.create_server(("127.0.0.1", port))
    server.settimeout(300)
    return server


def test_other_requests_run_while_one_waits_for_its_server(client, ports):
    with listen(ports[0]) as server, ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.invoke, "granted", ["talk", HOST_NAME, ports[0]])
        with server.accept()[0] as peer:
            assert peer.recv(4) == b"ping"
            assert client.invoke("granted", ["count", "b"]).value == ["b"]
            assert client.invoke("granted", ["count", "a"]).value == ["a", "b"]
            peer.sendall(b"pong" * 100_000)
        assert waiting.result().value == b"pong" * 100_000


def test_a_request_that_waits_past_its_deadline_ends_and_its_socket_closes(client, ports):
    client.invoke("granted", ["save", "warm", b""])
    with listen(ports[0]) as server:
        with pytest.raises(FunctionError, match=r"deadline|time"):
            client.invoke("granted", ["talk", HOST_NAME, ports[0]], timeout=8)
        with server.accept()[0] as peer:
            peer.settimeout(60)
            assert peer.makefile("rb").read() == b"ping"


def test_a_destination_outside_the_policy_is_refused_by_name(client, ports):
    for name, host, port, named in [
        ("granted", HOST_NAME, ports[1], f"{HOST_NAME}:{ports[1]}"),
        ("granted", "unlisted.invalid", ports[1], "unlisted.invalid"),
        ("bare", HOST_NAME, ports[0], HOST_NAME),
    ]:
        with listen(port) as server:
            with pytest.raises(FunctionError) as failure:
                client.invoke(name, ["talk", host, port], timeout=120)
            assert named in failure.value.logs
            assert "wallet.toml" in failure.value.logs
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.accept()


def test_a_destination_that_the_node_does_not_allow_is_refused_by_name(client):
    with pytest.raises(FunctionError) as failure:
        client.invoke("granted", ["talk", "listed.invalid", 443])
    assert "listed.invalid" in failure.value.logs
    assert "wallet up" in failure.value.logs


def test_a_function_without_the_right_gets_no_storage(client):
    assert client.invoke("granted", ["use_devices"]).value == [32 + 8 + 32, 0]
    assert client.invoke("bare", ["use_devices"]).value == [None, errno.EACCES]
    with pytest.raises(FunctionError, match="need `storage = true` in wallet"):
        client.invoke("bare", ["read", "secret"])


def test_the_provider_and_the_function_share_files_that_the_host_cannot_read(
    node, client, folder, stored
):
    options = ("--keys", folder / "app.key", "--storage", node.storage)
    wallet("storage", "put", "b", "given", "-", *options, input="from the provider")
    assert client.invoke("granted", ["read", "given"]).value == b"from the provider"
    client.invoke("granted", ["save", "made", b"from the function" * 20_000])
    assert wallet("storage", "get", "b", "made", *options).stdout == "from the function" * 20_000
    seen = b"".join(file.read_bytes() for file in stored.rglob("*.object"))
    assert len(seen) > 340_000
    assert b"from the" not in seen


def test_a_changed_or_swapped_object_fails(client, stored):
    def save(key):
        before = set(stored.rglob("*.object"))
        client.invoke("granted", ["save", key, key.encode()])
        (file,) = set(stored.rglob("*.object")) - before
        return file

    first, second = save("first"), save("second")
    good = first.read_bytes()
    for bad in (good[:-20] + bytes([good[-20] ^ 1]) + good[-19:], second.read_bytes()):
        first.write_bytes(bad)
        with pytest.raises(FunctionError, match="IntegrityError: the stored object 'b/first'"):
            client.invoke("granted", ["read", "first"])
    first.write_bytes(good)
    assert client.invoke("granted", ["read", "first"]).value == b"first"
