"""Chains in the real monitor, on one node."""

import json
from pathlib import Path

import pytest
from testkit.apps import wallet, write
from testkit.functions.gramine import on_both, only_on
from wallet import Client, FunctionError, Provider, Unavailable, VerificationError
from wallet._formats.policy import Plan
from wallet._formats.routing import is_intermediate

pytestmark = on_both

EXAMPLE = Path(__file__).parents[2] / "examples/essay"
FILES = {
    "stages.py": """
        import time

        def same(event):
            print("same")
            return event

        def double(event):
            print("double")
            if event == 0.5:
                time.sleep(3600)
            return event * 2
    """,
    "describe.js": "exports.handler = (event) => ({ node: event });",
    "wallet.toml": """
        version = 1
        logs = "caller"
        [functions]
        same = { path = "stages.py", handler = "stages.same", max_object = "1M" }
        double = { path = "stages.py", handler = "stages.double", entry = false }
        describe = { path = "describe.js", entry = false }
        [chains]
        line.stages = ["double", "same", "double"]
        diamond.stages = ["same", ["line", "double", "same"], "same"]
        relay.stages = ["same", "same", "same"]
        mixed.stages = [["double", "same"], "describe", "same"]
    """,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, libos):
    return write(tmp_path_factory.mktemp("app"), FILES)


@pytest.fixture(scope="module")
def build(folder):
    return Provider(folder, keys=folder / "app.key").build()


@pytest.fixture(scope="module")
def app(node, folder, build):
    provider = Provider(folder, test_root=node.test_root, keys=folder / "app.key")
    with node.remote() as remote:
        yield provider.deploy(remote, build=build)
        provider.withdraw(remote)


@pytest.fixture(scope="module")
def client(node, app):
    with Client(node.url, app, node.test_root) as client:
        yield client


def test_a_sequence_has_one_receipt_that_names_each_stage(node, app, client):
    result = client.invoke("line", 3)
    assert (result.value, result.logs) == (12, "double\nsame\ndouble\n")
    proved = result.receipt.verify(app, input=3, output=12, test_root=node.test_root)
    assert [stage.name for stage in proved.stages] == ["double", "same", "double"]
    assert len(proved.monitors) == 1


def test_a_fan_in_gets_the_branches_results_in_order(client):
    assert client.invoke("diamond", "a").value == ["aaaa", "aa", "a"]


def test_python_and_node_pass_values_to_each_other(client):
    assert client.invoke("mixed", b"\0\xff").value == {"node": [b"\0\xff\0\xff", b"\0\xff"]}


@pytest.mark.parametrize("length", [0, 5, 70_000])
def test_a_data_object_goes_through(node, app, client, length):
    data = (bytes(range(251)) * 300)[:length]
    result = client.invoke("relay", memoryview(data))
    assert (type(result.value), result.value) == (bytes, data)
    assert result.receipt.verify(app, input=data, output=data, test_root=node.test_root)


def test_a_failure_ends_the_chain_and_names_its_stage(client):
    with pytest.raises(FunctionError, match=r"(?s)^double \(stage 2 of diamond\) .*TypeError") as e:
        client.invoke("diamond", None)
    assert e.value.logs == "same\ndouble\n"
    with pytest.raises(FunctionError, match=r"stopped same \(stage 1 of relay\).*for an object"):
        client.invoke("relay", bytes(1 << 20))
    with pytest.raises(FunctionError, match=r"stopped double \(stage 1 of line\)"):
        client.invoke("line", 0.5, timeout=1)
    assert client.invoke("line", 1).value == 4


def test_a_stage_is_no_entry_point(client, monkeypatch):
    # A client that pins the true policy and ignores it.
    policy = client.app._policy
    monkeypatch.setitem(policy.entries, "double", Plan("double", (policy.functions["double"],)))
    with pytest.raises(VerificationError, match="not an entry point"):
        client.invoke("double", 1)


def test_a_node_hands_on_where_it_lacks_a_stage_and_can_take_up_again(node, build, tmp_path):
    provider = Provider(tmp_path, test_root=node.test_root, keys=tmp_path / "app.key")
    provider.app_file = tmp_path / "wallet.app"
    with node.remote() as remote:
        app = provider.deploy(remote, build=build, functions=["double"])
        with Client(remote, app, node.test_root) as client:
            with pytest.raises(Unavailable, match="needs same, which is not deployed here"):
                client.invoke("line", 3)
            request = client.seal("line", 3)
        handed = remote.invoke(request.data)
        assert is_intermediate(handed)
        provider.deploy(remote, build=build, functions=["same"])
        result = request.open(remote.invoke(handed))
        provider.withdraw(remote)
    assert (result.value, result.logs) == (12, "double\nsame\ndouble\n")
    assert len(result.receipt.verify(app, test_root=node.test_root).monitors) == 2


@only_on("wallet")
def test_the_example_runs(node):
    done = wallet("run", EXAMPLE, "--name", node.name, "--input", '"To be, or not to be"')
    assert json.loads(done.stdout) == {"words": 6, "commonest": {"to": 2, "be": 2}}
    assert "split, then count, then commonest, then report" in done.stderr
