"""`--network`, `--subnet` and DNS, against real servers in a network namespace of the test's own.

The namespace has a loopback interface and nothing else, so no packet leaves this machine. This
file is also the program that runs there.
"""

import json
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from testkit.apps import wallet, write
from testkit.homes import own_home
from testkit.stand_ins import loopback
from wallet._build import guest_image, guest_kernel

# The first counts as public, and has been nobody's since RFC 7526 withdrew it.
PUBLIC, IN_SUBNET, PRIVATE = "192.88.99.7", "10.1.0.5", "10.2.0.5"
NAMES = {
    "public.test": PUBLIC,
    "unlisted.test": PUBLIC,
    "subnet.test": IN_SUBNET,
    "private.test": PRIVATE,
    "loopback.test": "127.0.0.1",
}
HTTPS_PORT, PORT = 8443, 7000
FUNCTION = f"""
    import json, socket, ssl, urllib.request

    def handler(event):
        kind, host, *rest = event
        try:
            return globals()[kind](host, *rest)
        except OSError as error:
            return type(error).__name__

    def https(host, root):
        context = ssl.create_default_context(cadata=root)
        url = f"https://{{host}}:{HTTPS_PORT}/"
        return json.load(urllib.request.urlopen(url, b"[40, 2]", context=context))["sum"]

    def tcp(host):
        return socket.create_connection((host, {PORT}), 120).makefile().read()

    def udp(host):
        endpoint = socket.socket(type=socket.SOCK_DGRAM)
        endpoint.settimeout(120)
        endpoint.sendto(b"ping", (host, {PORT}))
        return endpoint.recv(9).decode()
"""
LISTED = ["public", "subnet", "private", "loopback", "missing"]
POLICY = [*(f"{name}.test:*" for name in LISTED), f"{IN_SUBNET}:{PORT}", f"{PRIVATE}:{PORT}"]
CASES = [
    (["tcp", "public.test"], PUBLIC),
    (["udp", "public.test"], "ping"),
    (["tcp", "subnet.test"], IN_SUBNET),
    (["tcp", IN_SUBNET], IN_SUBNET),
    (["tcp", "private.test"], "gaierror"),
    (["tcp", PRIVATE], "OSError"),
    (["tcp", "loopback.test"], "gaierror"),
    (["tcp", "missing.test"], "gaierror"),
    (["tcp", "unlisted.test"], "gaierror"),
    (["tcp", PUBLIC], "PermissionError"),
]
UNSHARE = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child"]


@pytest.mark.timeout(1800)
def test_a_function_reaches_what_both_the_policy_and_the_node_allow(tmp_path, monkeypatch):
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    settings = f"version = 1\n[functions.f]\nnetwork = {json.dumps(POLICY)}\n"
    write(tmp_path, {"app/function.py": FUNCTION, "app/wallet.toml": settings})
    # Out here, where packages can be fetched.
    wallet("build", tmp_path / "app", "--output", tmp_path / "built")
    guest_image.build()
    # The node's record holds a process id that means something only in there.
    own_home(tmp_path / "home", monkeypatch)

    script = f"import runpy; runpy.run_path({__file__!r})['in_the_namespace']({str(tmp_path)!r})"
    command = [*UNSHARE, "--mount-proc", sys.executable, "-c", script]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert seen["results"] == [42, *(expected for _, expected in CASES)]
    assert seen["connections"] == [PUBLIC, IN_SUBNET, IN_SUBNET]
    # Even a look-up would let a function tell a name's owner something.
    assert set(seen["questions"]) == {f"{name}.test" for name in LISTED}
    for refused in ("private.test", PRIVATE, "loopback.test", "unlisted.test", PUBLIC):
        assert f"cannot reach {refused}" in seen["logs"]


def in_the_namespace(folder):
    folder, busybox = Path(folder), guest_kernel.stock() / "busybox"
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    write(folder, {"resolv.conf": "nameserver 127.0.0.1\n"})
    for command in (
        ["mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf"],
        ["ip", "link", "set", "lo", "up"],
        *(["ip", "address", "add", f"{a}/32", "dev", "lo"] for a in (PUBLIC, IN_SUBNET, PRIVATE)),
    ):
        subprocess.run([busybox, *command], check=True)

    seen = {"questions": [], "connections": []}

    def name_server(request, peer, _):
        query, endpoint = request
        name, reply = answer(query)
        seen["questions"].append(name)
        endpoint.sendto(reply, peer)

    def say_own_address(connection, *_):
        seen["connections"].append(address := connection.getsockname()[0])
        connection.sendall(address.encode())

    def echo(request, peer, _):
        request[1].sendto(request[0], peer)

    for server in (
        socketserver.UDPServer(("127.0.0.1", 53), name_server),
        socketserver.UDPServer((PUBLIC, PORT), echo),
        socketserver.TCPServer(("", PORT), say_own_address),
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()

    # It ends with the namespace.
    wallet("up", "--network", "--subnet", "10.1.0.0/16")
    with loopback.https_server("public.test", HTTPS_PORT, PUBLIC) as root:
        seen["questions"].clear()  # the server has looked up its own address
        events = [["https", "public.test", root], *(event for event, _ in CASES)]
        lines = "\n".join(map(json.dumps, events))
        done = wallet("run", folder / "built", "--input-file", "-", input=lines)
    seen |= {"results": [*map(json.loads, done.stdout.splitlines())], "logs": done.stderr}
    (folder / "seen.json").write_text(json.dumps(seen))


def answer(query):
    """The name that a DNS query asks for, and the reply with its address (RFC 1035, 4.1)."""
    labels, end = [], 12
    while length := query[end]:
        labels.append(query[end + 1 : end + 1 + length].decode())
        end += 1 + length
    name, question = ".".join(labels), query[12 : end + 5]
    if name not in NAMES:
        return name, query[:2] + bytes.fromhex("8183 0001 0000 0000 0000") + question
    record = bytes.fromhex("c00c 0001 0001 0000003c 0004") + socket.inet_aton(NAMES[name])
    return name, query[:2] + bytes.fromhex("8180 0001 0001 0000 0000") + question + record
