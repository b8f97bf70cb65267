"""The limits of a function and of an app, and memory that goes back to the guest."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from testkit.apps import wallet, write
from testkit.functions.gramine import on_both, only_on
from testkit.guest import library
from testkit.machines.in_guest import call
from wallet import Client, FunctionError, Provider, Unavailable

pytestmark = on_both

FILES = {
    "wallet.toml": """version = 1
logs = "caller"
[limits]
memory = "96M"
requests = 2
[functions.work]
path = "work.py"
memory = "80M"
processes = 3
max_object = "64K"
[functions.idle]
path = "idle.py"
memory = "80M"
[chains.twice]
stages = ["work", "work"]
""",
    "idle.py": 'held = b"x" * (48 << 20)\ndef handler(event):\n    return len(held) >> 20\n',
    "work.py": """import os, time
def handler(event):
    if not isinstance(event, dict):
        return len(event)
    held = b"x" * (event.get("hold", 0) << 20)
    time.sleep(event.get("sleep", 0))
    while "forks" in event:
        try:
            os.fork() or time.sleep(60)
        except BlockingIOError:
            return event["forks"]
        event["forks"] += 1
    return bytes(event.get("make", 0))
""",
}


@pytest.fixture(scope="module")
def source(tmp_path_factory, libos):
    return write(tmp_path_factory.mktemp("limits") / "app", FILES)


@pytest.fixture(scope="module")
def built(source):
    wallet("build", source, "--output", source.parent / "built")
    return source.parent / "built"


@pytest.fixture(scope="module")
def client(node, source):
    provider = Provider(source, test_root=node.test_root, keys=source.parent / "a.key")
    with Client(node.url, provider.deploy(node.url), node.test_root) as client:
        client.invoke("work", {})
        yield client
    provider.withdraw(node.url)


def outcomes(client, events):
    """What each of these requests gives or raises, when all run at once."""

    def outcome(event):
        try:
            return client.invoke("work", event).value
        except (FunctionError, Unavailable) as error:
            return f"{type(error).__name__}: {error}"

    with ThreadPoolExecutor(len(events)) as pool:
        return sorted(pool.map(outcome, events), key=lambda it: isinstance(it, str))


@only_on("wallet")  # on Gramine two children, as copies, would first meet the memory limit
def test_a_function_has_as_many_processes_as_its_policy_allows(client):
    assert client.invoke("work", {"forks": 0}).value == 2


def test_an_object_over_the_limit_ends_the_chain(client):
    assert client.invoke("twice", {"make": 60_000}).value == 60_000
    with pytest.raises(FunctionError, match="limit for an object"):
        client.invoke("twice", {"make": 70_000})


def test_an_apps_requests_share_its_memory(client):
    first, second = outcomes(client, [{"hold": 56, "sleep": 4}] * 2)
    assert "its app exceeded its memory limit" in second
    assert first == b"" or "its app exceeded its memory limit" in first
    time.sleep(0.5)  # their pages are freed after the replies
    assert client.invoke("work", {"hold": 56}).value == b""


def test_an_idle_function_makes_room_within_its_apps_memory(client):
    assert client.invoke("idle", {}).value == 48
    assert client.invoke("work", {"hold": 56}).value == b""


def test_one_request_more_than_the_app_allows_waits(client):
    began = time.monotonic()
    assert outcomes(client, [{"sleep": 3}] * 3) == [b""] * 3
    assert time.monotonic() - began > 5


@only_on("wallet")
def test_memory_goes_back_to_the_guest_which_can_use_it(node, built):
    with node.remote() as remote:
        remote.evict("zygotes")  # or the agent could free and take pages meanwhile
    grown, returned, gained = call(node, library.grow_and_trim, ".", copy=built)
    # Pages that were in use before can keep a few blocks from being wholly free.
    assert returned >= grown - 8 and gained >= returned / 2 and returned >= 32


@only_on("wallet")
def test_the_monitor_refuses_one_request_more_than_the_app_allows(node, built):
    *served, refused = call(node, library.ignore_the_limit_on_requests, ".", copy=built)
    assert served == ["", ""] and "as many requests in progress" in refused


@only_on("wallet")
def test_a_killed_caller_leaves_nothing_in_the_monitor(node, built):
    with node.remote() as remote:
        remote.evict("zygotes")  # or the agent could park a trustlet meanwhile
    before, after = call(node, library.kill_a_caller, ".", copy=built)
    assert after == before
