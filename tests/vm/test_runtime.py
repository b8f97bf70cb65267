"""Isolation, data objects, kept state and sealed state, in trustlets."""

import shutil
import time
from pathlib import Path

import pytest
from testkit.apps import wallet
from testkit.functions.gramine import on_both, only_on
from wallet import Client, FunctionError, Provider

pytestmark = on_both

EXAMPLES = Path(__file__).parents[2] / "examples"
both = pytest.mark.parametrize("runtime", ["python", "node"])


@pytest.fixture(scope="module")
def remote(node):
    with node.remote() as remote:
        yield remote


@pytest.fixture(scope="module")
def folder(tmp_path_factory, libos):
    source = Path(__file__).parents[1] / "runtime_app"
    return shutil.copytree(source, tmp_path_factory.mktemp("runtime") / "app")


@pytest.fixture(scope="module")
def connect(node, remote, folder):
    """Opens a channel, after a new deployment if asked."""
    provider = Provider(folder, test_root=node.test_root, keys=folder.parent / "keys")
    apps = [provider.deploy(remote, check_imports=False)]  # two warm-ups are meant to fail

    def connect(deploy=False):
        if deploy:
            again = Provider(folder, test_root=node.test_root, keys=folder.parent / "keys")
            apps.append(again.deploy(remote, check_imports=False))
        return Client(remote, apps[-1], node.test_root)

    yield connect
    provider.withdraw(remote)


@pytest.fixture
def call(connect):
    with connect() as client:
        yield lambda name, event: client.invoke(name, event, receipt=False).value


@both
def test_nothing_survives_a_request_unless_state_is_kept(call, runtime, libos):
    # Gramine takes minutes to copy Node.js for a child.
    event = ["litter", False] if (libos, runtime) == ("gramine", "node") else ["litter"]
    first, second, kept, still_kept = (
        call(name, event) for name in (runtime, runtime, f"{runtime}-kept", f"{runtime}-kept")
    )
    assert first == second == kept
    assert all(still_kept[kind] != kept[kind] for kind in kept)


@both
def test_state_is_kept_within_one_channel_only(connect, runtime):
    name = f"{runtime}-kept"
    with connect() as client, connect() as other:
        client.invoke(name, ["remember", "a"])
        with pytest.raises(FunctionError, match="as asked"):
            client.invoke(name, ["remember", "fail"])
        assert client.invoke(name, ["make", 9000]).value[-1] == 8999 % 251
        result = client.invoke(name, ["remember", "b"])
        assert (result.value[0], result.logs) == (["a", "fail", "b"], "b\n")
        assert abs(result.value[2] - time.time()) < 120
        assert other.invoke(name, ["remember", "c"]).value[0] == ["c"]


@both
def test_storage_connects_again_in_each_call_that_keeps_state(call, runtime):
    assert [call(f"{runtime}-store", ["store", value]) for value in "ab"] == [["a"], ["a", "b"]]


@both
def test_the_warm_up_is_in_the_snapshot(call, runtime):
    assert call(f"{runtime}-warm", ["remember", "a"])[0] == ["warm", "a"]


def test_an_object_passes_through_both_runtimes_without_room_for_a_copy(call):
    assert call("large", 48) == 48 * 256


def test_a_large_value_needs_room_for_two_copies_and_not_three(call):
    value = b"\1" * (28 << 20)
    assert call("python-relay", value) == value


def test_objects_fan_out_and_in(call):
    assert call("fan", ["make", 20_000]) == [bytes(n % 251 for n in range(20_000))] * 2


def test_sealed_state_follows_the_code_or_the_name(connect, call, folder):
    sealed = {bind: call("python-state", ["seal", b"secret", bind]) for bind in ("code", "name")}
    for bind, state in sealed.items():
        assert call("python-state", ["unseal", state, bind]) == b"secret"
        with pytest.raises(FunctionError, match=f"a function of another {bind}"):
            call("node", ["unseal", state, bind])

    (folder / "python/release.txt").write_text("2")
    with connect(deploy=True) as client:
        assert client.invoke("python-state", ["unseal", sealed["name"], "name"]).value == b"secret"
        with pytest.raises(FunctionError, match="a function of another code"):
            client.invoke("python-state", ["unseal", sealed["code"], "code"])


@only_on("wallet")
def test_the_example_of_objects_runs(node):
    done = wallet("run", EXAMPLES / "objects", "--input", '{"side": 512}', "--name", node.name)
    assert done.stdout == '{"pixels": 262144, "brightest": 255, "darkest": 0}\n'


@only_on("wallet")
def test_the_example_of_sealed_state_runs(node):
    done = wallet("run", EXAMPLES / "counter", "--input", "{}", "--name", node.name)
    assert '"visits": 1' in done.stdout
