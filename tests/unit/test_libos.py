"""The LibOS on the host harness, and its checks on Linux itself, which is their reference."""

import socket
import subprocess
import sys
import threading

import cbor2
import pytest
from testkit.functions.libos_suite import CHECKS, FOLDER, Suite
from wallet import FunctionError
from wallet._build.firmware import CHECKOUT
from wallet._provider.builder import build

RELAYED = """
import select, socket

def handler(event):
    port, kind = event
    if kind == "udp":
        udp = socket.socket(type=socket.SOCK_DGRAM)
        udp.settimeout(60)
        udp.sendto(b"ping", ("harness.test", port))
        return udp.recvfrom(9)
    try:
        tcp = socket.create_connection((kind, port), timeout=60)
    except OSError as error:
        return type(error).__name__
    tcp.sendall(bytes(range(256)) * 20_000)
    tcp.shutdown(socket.SHUT_WR)
    return tcp.makefile("rb").read() == bytes(range(256)) * 20_000
"""


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    """Builds the function at a path, and gives what runs it on an event."""
    package = "wallet-libos-harness"
    subprocess.run(["cargo", "build", "-q", "--release", "-p", package], cwd=CHECKOUT, check=True)

    def load(path):
        [function] = build(path).functions.values()
        folder = tmp_path_factory.mktemp("harness")
        (folder / "function").write_bytes(function.archive)

        def run(event, *options):
            (folder / "input").write_bytes(cbor2.dumps(event))
            program = CHECKOUT / "target/release" / package
            command = [program, *options, function.zygote.image, "function", "input"]
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=300)
            if done.returncode:
                raise FunctionError(done.stderr.decode())
            return cbor2.loads(done.stdout), done.stderr.decode()

        return run

    return load


@pytest.fixture(scope="module")
def run(harness):
    return harness(FOLDER)


class TestOnHarness(Suite):
    def test_no_arguments_make_the_libos_panic(self, run):
        assert run("differences.try_edge_values")[0] is None


@pytest.mark.parametrize("check", [check for check in CHECKS if "differences" not in check])
def test_linux_passes_the_check(check):
    code = f"import function; print(function.handler({check!r}))"
    done = subprocess.run([sys.executable, "-Bc", code], cwd=FOLDER, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("None\n", "")


@pytest.fixture(scope="module")
def relayed(harness, tmp_path_factory):
    path = tmp_path_factory.mktemp("relayed") / "function.py"
    path.write_text(RELAYED)
    return harness(path)


def test_tcp_is_relayed_by_name(relayed):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def echo():
            with server.accept()[0] as peer, peer.makefile("rb") as stream:
                peer.sendall(stream.read())

        threading.Thread(target=echo, daemon=True).start()
        port = server.getsockname()[1]
        assert relayed([port, "harness.test"], "--port", str(port)) == (True, "")


def test_udp_is_relayed(relayed):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        threading.Thread(target=lambda: server.sendto(*server.recvfrom(9)), daemon=True).start()
        port = server.getsockname()[1]
        assert relayed([port, "udp"], "--port", str(port))[0] == [b"ping", ["192.0.2.1", port]]


def test_a_failed_connection_says_why(relayed):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        allowed = ("--port", str(port))
        assert relayed([port, "harness.test"], *allowed) == ("ConnectionRefusedError", "")
        for event, error, named in [
            ([1, "harness.test"], "PermissionError", "harness.test:1:"),
            ([port, "other.test"], "gaierror", "other.test:"),
        ]:
            value, log = relayed(event, *allowed)
            assert value == error
            assert log.count("\n") == 1
            assert f"cannot reach {named}" in log
            assert "wallet.toml" in log
