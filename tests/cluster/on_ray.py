"""Ray's side of a cluster, with stand-ins for the nodes."""

import os
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from unittest import mock

import httpx
import pytest
from testkit.apps import foreground, wallet
from testkit.stand_ins.fake_device import APP, request
from testkit.waiting import SECONDS, eventually
from wallet import OutcomeUnknown, Unavailable
from wallet._client.gateway import listed_nodes
from wallet._client.remote import RemoteNode
from wallet._cluster import state
from wallet._cluster.plan import RUNNING, WAITING
from wallet._errors import Busy
from wallet._system.home import home

TESTS = str(Path(__file__).parents[1])
UP = [sys.executable, "-m", "testkit.stand_ins.stand_in_node", "cluster", "up"]


@pytest.fixture(autouse=True)
def _stand_ins_can_be_imported(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", TESTS)


@contextmanager
def cluster(*options):
    command = [*UP, *options]
    url = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    try:
        with RemoteNode(url) as gateway:
            yield gateway
    finally:
        wallet("cluster", "down")
    assert state.find("default") is None


def place(gateway, function):
    return gateway.place(APP, bytes(48), function)


def send(node, function, mark=""):
    """The name and the process id of the replica that ran it."""
    return tuple(node.invoke(request(function, mark.encode())).decode().split())


def call(gateway, function, mark=""):
    """As a client does it. What runs must be the node that it has a channel with."""
    node = place(gateway, function)
    name = node.open_channel(b"").decode()
    ran = send(node, function, mark)
    assert ran[0] == name
    return ran


def runs(mark):
    return (home() / "runs").read_text().split().count(mark)


def drained():
    return {mark.parent.name for mark in home("nodes").glob("*/drained")}


def urls(gateway):
    return {node.url for node in listed_nodes(gateway.url)}


def replaced(gateway, before):
    return len(now := urls(gateway)) == len(before) and now != before


def stays_where_it_is_warm(gateway, function):
    """True by chance once in a million. On a slow machine Ray may give up on the warm replica."""
    first = call(gateway, function)
    return all(way(gateway, function) == first for way in (call, send) * 10)


def processes():
    """The command line and the environment of each of this test's processes."""
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            yield (folder / "cmdline").read_bytes(), (folder / "environ").read_bytes().split(b"\0")
        except (FileNotFoundError, ProcessLookupError):
            continue


def ray_has_ended():
    return not any(b"raylet" in command for command, _ in processes())


def check_ray_is_quiet():
    [variables] = [found for command, found in processes() if b"gcs_server\0" in command]
    folder = state.folder("default")
    wanted = {f"HOME={folder}".encode(), b"RAY_USAGE_STATS_ENABLED=0", b"RAY_AUTH_MODE=token"}
    assert wanted <= set(variables)
    assert (folder / ".ray/auth_token").read_text()

    from ray._common.usage import usage_lib

    with mock.patch.object(usage_lib, "get_cloud_from_metadata_requests") as probe:
        usage_lib.get_cluster_config_to_report(str(folder / "ray_bootstrap_config.yaml"))
        assert not probe.called
        usage_lib.get_cluster_config_to_report(str(folder / "absent.yaml"))
        assert probe.called


def check_only_replicas_listen_widely_and_want_the_token():
    import grpc

    tables = (Path("/proc/net", name).read_text().splitlines()[1:] for name in ("tcp", "tcp6"))
    sockets = [line.split() for table in tables for line in table]
    listening = [local.split(":") for _, local, _, status, *_ in sockets if status == "0A"]
    ports = [int(port, 16) for address, port in listening if not address.endswith("0100007F")]
    assert len(ports) == 2
    for port in ports:
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            with pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", SECONDS)
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_ray_routes_restarts_and_scales():
    with cluster("--max-nodes", "3", "--linger", "10", "--cpus", "1") as gateway:
        assert [node.name for node in listed_nodes(gateway.url)] == ["default-1", "default-2"]
        assert "already up" in wallet("cluster", "up", status=1).stderr

        eventually(lambda: stays_where_it_is_warm(gateway, os.urandom(8).hex()))
        for name in ("default-1", "default-2"):
            assert {way(gateway, f"only-{name}", name)[0] for way in (call, send) * 5} == {name}
            assert runs(name) == 10
        assert place(gateway, "only-elsewhere") is None
        with pytest.raises(Unavailable, match="not deployed here"):
            send(gateway, "only-elsewhere")

        warm, _ = call(gateway, "g")
        (draining := home() / f"draining-{warm}").touch()
        assert warm not in {call(gateway, "g")[0] for _ in range(5)}
        draining.unlink()

        for way in (call, send):
            before = urls(gateway)
            with pytest.raises(OutcomeUnknown):
                way(gateway, "crash", way.__name__)
            assert all(call(gateway, "f") for _ in range(5))
            eventually(lambda before=before: replaced(gateway, before))
            assert runs(way.__name__) == 1

        before = urls(gateway)
        call(gateway, "sicken")
        eventually(lambda: replaced(gateway, before))

        check_ray_is_quiet()
        check_only_replicas_listen_widely_and_want_the_token()

        for name in drained():
            (home("nodes", name) / "drained").unlink()
        with ThreadPoolExecutor(40) as callers:
            # More than one replica takes, and far more than Ray wants two to have.
            calls = [callers.submit(call, gateway, "wait", f"w{n}") for n in range(40)]
            try:
                eventually(lambda: len(urls(gateway)) == 3)
            finally:
                (home() / "go").touch()
            assert max(Counter(each.result(SECONDS) for each in calls).values()) <= RUNNING
        assert [runs(f"w{n}") for n in range(40)] == [1] * 40

        [removed] = eventually(drained)
        eventually(lambda: len(urls(gateway)) == 2)
        left = {node.name for node in listed_nodes(gateway.url)}
        assert removed not in left and {call(gateway, "wait")[0] for _ in range(10)} <= left
    assert len(drained()) == 3
    eventually(ray_has_ended)


def test_calls_to_a_full_node_wait_for_it_and_hold_up_no_others():
    with cluster("--nodes=2") as gateway, ThreadPoolExecutor(2 * RUNNING) as callers:
        node = place(gateway, "only-default-1")
        (home() / "runs").touch()
        calls = [callers.submit(send, node, "wait", "w") for _ in range(2 * RUNNING)]
        try:
            eventually(lambda: runs("w") == RUNNING)
            assert {call(gateway, "wait-not")[0] for _ in range(10)} == {"default-2"}
            assert node.open_channel(b"") == b"default-1" and runs("w") == RUNNING
        finally:
            (home() / "go").touch()
        assert {each.result(SECONDS)[0] for each in calls} == {"default-1"}
        assert runs("w") == 2 * RUNNING

        # Room that is kept for calls which never come is Ray's again.
        for _ in range(RUNNING):
            place(gateway, "only-default-1")
        assert call(gateway, "only-default-1")[0] == "default-1"


def test_calls_that_wait_for_a_node_that_dies_go_to_no_other():
    with cluster("--nodes=2") as gateway, ThreadPoolExecutor(RUNNING + 8) as callers:
        node = place(gateway, "only-default-1")
        _, process = send(node, "f")
        calls = [callers.submit(send, node, "wait", "w") for _ in range(RUNNING + 8)]
        try:
            eventually(lambda: runs("w") == RUNNING)
            os.kill(int(process), signal.SIGKILL)
            errors = Counter(type(each.exception(SECONDS)) for each in calls)
        finally:
            (home() / "go").touch()
        assert (errors, runs("w")) == ({OutcomeUnknown: RUNNING, Unavailable: 8}, RUNNING)


def test_a_full_queue_gives_429_and_ctrl_c_lets_it_empty():
    surplus = 8
    total = RUNNING + WAITING + surplus
    command = [*UP, "--foreground", "--nodes=1", f"--grace={SECONDS}"]
    with (
        httpx.Client(trust_env=False, timeout=SECONDS, limits=httpx.Limits()) as http,
        ThreadPoolExecutor(total) as callers,
        foreground(command) as (service, url),
    ):

        def post(number):
            path = "nodes/default-1/invoke" if number % 2 else "invoke"
            return http.post(f"{url}/v1/{path}", content=request("wait", b"w%d" % number))

        (home() / "runs").touch()
        calls = [callers.submit(post, number) for number in range(RUNNING)]
        eventually(lambda: all(runs(f"w{number}") for number in range(RUNNING)))
        calls += [callers.submit(post, number) for number in range(RUNNING, total)]
        for refusal in islice(as_completed(calls, SECONDS), surplus):
            assert (refusal.result().status_code, refusal.result().text) == (
                429,
                f"the cluster is busy, with {WAITING} requests waiting",
            )
            assert refusal.result().headers["Retry-After"] == "1"
        assert len(listed_nodes(url)) == 1
        with RemoteNode(url) as gateway, pytest.raises(Busy, match="requests waiting"):
            place(gateway, "f")

        os.killpg(service.pid, signal.SIGINT)  # as a terminal does, so Ray gets it too
        eventually(lambda: http.get(f"{url}/readyz").status_code == 503)
        assert "shutting down" in post(total).text
        (home() / "go").touch()
        outcomes = [(each.result().status_code, runs(f"w{n}")) for n, each in enumerate(calls)]
        assert Counter(outcomes) == {(200, 1): RUNNING + WAITING, (429, 0): surplus}
        assert service.wait(SECONDS) == 0
    assert drained() == {"default-1"} and state.find("default") is None
    eventually(ray_has_ended)


def test_an_existing_ray_is_used_and_outlasts_a_gateway(existing_ray):
    options = ("--address", existing_ray, "--nodes", "1", "--cpus", "1", "--memory", "2G")
    with foreground([*UP, "--foreground", *options]) as (_, url), RemoteNode(url) as gateway:
        _, orphan = call(gateway, "f")
    assert Path("/proc", orphan).exists() and state.find("default") is None

    with cluster(*options) as gateway:
        assert state.require("default").test_root is None
        name, process = call(gateway, "f")
        assert process != orphan
        eventually(lambda: not Path("/proc", orphan).exists())
        (home("nodes", name) / "drained").unlink(missing_ok=True)
    assert name in drained()
    eventually(lambda: not Path("/proc", process).exists())
