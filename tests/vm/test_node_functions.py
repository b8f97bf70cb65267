"""Functions on a node: kinds of start, requests at once, and wallet.guest in a script."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from testkit.guest import library
from testkit.machines.in_guest import call
from wallet import Client, Provider

HANDLER = """
import time
def handler(event):
    began = time.time()
    time.sleep(event.get("sleep", 0))
    return {"echo": event.get("echo"), "began": began, "ended": time.time()}
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("app") / "echo.py"
    path.write_text(HANDLER)
    return path


@pytest.fixture(scope="module")
def remote(node):
    with node.remote() as opened:
        yield opened


@pytest.fixture(scope="module")
def client(node, remote, source):
    app = Provider(source, keys=source.with_suffix(".key")).deploy(remote, test_root=node.test_root)
    with Client(remote, app, test_root=node.test_root) as opened:
        yield opened


def test_starts_are_reported_and_can_be_brought_back(remote, client):
    starts = []
    for evict in ("zygotes", None, "functions"):
        if evict:
            remote.evict(evict)
        assert client.invoke("echo", {"echo": evict}).value["echo"] == evict
        starts.append(remote.last_start)
    assert starts == ["cold", "warm", "lukewarm"]


def test_more_requests_than_vcpus_run_at_once(client):
    client.invoke("echo", {})
    with ThreadPoolExecutor(4) as pool:
        events = [{"echo": number, "sleep": 3} for number in range(4)]
        values = list(pool.map(lambda event: client.invoke("echo", event).value, events))
    assert [value["echo"] for value in values] == [0, 1, 2, 3]
    assert max(value["began"] for value in values) < min(value["ended"] for value in values)


def test_a_reply_larger_than_the_first_buffer_arrives(client):
    data = bytes(range(256)) * 4096
    assert client.invoke("echo", {"echo": data}).value["echo"] == data


@pytest.fixture(scope="module")
def seen(node, source, tmp_path_factory):
    """What a script in the guest notes through the life of a zygote."""
    tmp_path = tmp_path_factory.mktemp("script")
    wallet = [sys.executable, "-c", "from wallet._cli import main; main()"]
    subprocess.run([*wallet, "build", source, "--output", tmp_path / "built"], check=True)
    with node.remote() as remote:
        remote.evict("zygotes")  # or the agent could delete idle trustlets meanwhile
    return call(node, library.life_of_a_zygote, "built", copy=tmp_path)


def test_a_zygote_starts_from_the_start_of_its_image_and_with_few_faults(seen):
    listed, hashed = seen["start"]
    assert listed <= hashed <= listed + 8, "`_START` in _build/zygote.py lacks what a start reads"
    assert hashed << 16 < 15 << 20 and seen["faults"] < 1500


def test_deleting_a_zygote_deletes_its_trustlets_and_returns_every_page(seen):
    pages, *processes = (
        after - before for after, before in zip(seen["loaded"], seen["before"], strict=True)
    )
    assert seen["values"] == ["hello", "hello"] and processes == [1, 1, 2] and pages > 1000
    assert seen["deleted"] == seen["before"] and "deleted" in seen["error"]
    assert seen["open"] != seen["before"] and seen["closed"] == seen["before"]
