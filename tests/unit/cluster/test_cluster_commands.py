"""`wallet cluster` short of starting Ray, and the commands that take `--cluster`."""

import json
import os
from pathlib import Path
from unittest import mock

import httpx
import pytest
from click.testing import CliRunner
from testkit.stand_ins.host_monitor import MONITOR, ZYGOTE, chip
from wallet import App, Client, Provider, VerificationError, WalletError, _node
from wallet._agent.admission import MAX_RUNNING
from wallet._artifacts.built import BuiltApp, BuiltFunction, Zygote
from wallet._attestation import Tcb
from wallet._cli import main
from wallet._client import remote
from wallet._cluster import plan, service, state
from wallet._errors import Busy
from wallet._fleet import watch
from wallet._formats.api import DRAINING, Tenant
from wallet._provider import builder


def run(*arguments, status=0):
    result = CliRunner(catch_exceptions=False).invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def on_cluster(cluster, tmp_path, monkeypatch):
    """The options that aim a command at the cluster, in the folder of an app."""
    function = BuiltFunction("f", Zygote(Path("image"), ZYGOTE), b"code", True, 1 << 20, 1, 99, 99)
    built = BuiltApp({"f": function}, (MONITOR,), Tcb(snp=8), "Genoa")
    monkeypatch.setattr(builder, "build", lambda *_, **__: built)
    monkeypatch.setattr(watch, "_with_platform", lambda built, _: built)
    monkeypatch.chdir(tmp_path)
    Path("wallet.toml").touch()
    Path("root").write_bytes(chip().root)
    return ["--cluster", cluster.url, "--test-root", "root"]


def serves(host):
    return Client(host, App.load("wallet.app"), chip().root).invoke("f", 7).value == 7


def test_an_app_is_deployed_to_called_on_and_withdrawn_from_every_node(cluster, on_cluster):
    run("deploy", *on_cluster)
    assert serves(cluster.a) and serves(cluster.b)
    assert run("invoke", "f", "--input", "5", *on_cluster).startswith("| printed\n5\n")
    assert len(cluster.router.keys) == 1
    assert run("withdraw", *on_cluster).count("has confirmed") == 2
    for host in (cluster.a, cluster.b):
        with pytest.raises(VerificationError, match="not deployed here"):
            serves(host)


def test_a_rotation_gives_all_nodes_the_same_new_key(cluster, on_cluster):
    run("deploy", *on_cluster)
    old = App.load("wallet.app")
    run("deploy", "--rotate-key", *on_cluster)
    assert App.load("wallet.app")._policy.app_key != old._policy.app_key
    assert serves(cluster.a) and serves(cluster.b)


def test_a_listed_node_that_fails_attestation_gets_nothing(cluster, on_cluster):
    rogue, last = cluster.add(measurement=bytes(48)), cluster.add()
    assert f"the node at {rogue.url} failed" in run("deploy", *on_cluster, status=1)
    assert (rogue.provisions, rogue.bundles) == ([], {})
    assert serves(last)


def test_a_watch_provisions_new_and_restarted_nodes_only(cluster, on_cluster, monkeypatch):
    hosts = {}

    def events():
        hosts.update(rogue=cluster.add(measurement=bytes(48)), new=cluster.add())
        yield
        assert serves(hosts["new"])
        cluster.a.restart()
        yield
        yield
        assert serves(cluster.a)
        del cluster.router.nodes[1]
        cluster.b.restart()
        yield
        yield
        Provider(".").withdraw(cluster.a, test_root=chip().root)
        hosts["late"] = cluster.add()
        yield

    monkeypatch.setattr(watch, "time", mock.Mock(**{"sleep.side_effect": events()}))
    said = run("deploy", "--watch", *on_cluster)
    assert "this watch ends" in said
    assert said.count(f"will try again at {hosts['rogue'].url}") == 1
    assert [len(host.provisions) for host in (cluster.b, *hosts.values())] == [1, 0, 1, 0]


@pytest.mark.parametrize(("options", "provisions"), [([], 2), (["--only", "f"], 1)])
def test_a_watch_mends_a_node_that_lacks_a_bundle_but_not_one_that_drains(
    cluster, on_cluster, monkeypatch, options, provisions
):
    def events():
        cluster.a.unready, cluster.b.unready = "the node lacks the bundle of f", DRAINING
        yield
        cluster.a.unready = None
        yield
        yield
        raise WalletError("enough")

    monkeypatch.setattr(watch, "time", mock.Mock(**{"sleep.side_effect": events()}))
    assert "enough" in run("deploy", "--watch", *options, *on_cluster, status=1)
    assert [len(host.provisions) for host in (cluster.a, cluster.b)] == [provisions, 1]


@pytest.mark.parametrize("error", [httpx.ReadTimeout("too slow"), Busy("no answer yet")])
def test_a_watch_leaves_alone_a_node_that_was_slow_to_answer(
    cluster, on_cluster, monkeypatch, error
):
    def events():
        with mock.patch.object(remote, "_read", side_effect=error):
            yield
        yield
        yield
        raise WalletError("enough")

    monkeypatch.setattr(watch, "time", mock.Mock(**{"sleep.side_effect": events()}))
    assert f"at {cluster.a.url}: no answer" in run("deploy", "--watch", *on_cluster, status=1)
    assert [len(host.provisions) for host in (cluster.a, cluster.b)] == [1, 1]


def test_a_watch_keeps_its_images_from_being_pruned(on_cluster, monkeypatch):
    def events():
        os.utime(".", (0, 0))  # the image's folder
        yield
        raise WalletError("enough")

    monkeypatch.setattr(watch, "time", mock.Mock(**{"sleep.side_effect": events()}))
    run("deploy", "--watch", *on_cluster, status=1)
    assert os.stat(".").st_mtime


def test_a_tenant_at_the_default_quota_leaves_a_replica_room_for_others():
    assert Tenant("ada", "").requests < plan.RUNNING < MAX_RUNNING


def test_another_s_cluster_cannot_borrow_a_local_node_s_root(cluster, on_cluster, monkeypatch):
    local = mock.Mock(url=cluster.a.url, public_url=cluster.a.url, test_root=Path("root"))
    monkeypatch.setattr(_node, "running", lambda: [local])
    run("deploy", "--cluster", cluster.url, status=1)
    assert cluster.a.provisions == []


def test_a_cluster_is_up_only_while_its_lock_is_held(cluster):
    with state.claim("mine"):
        state.RunningCluster("mine", 0, cluster.url, "root.pem").save()
        shown = json.loads(run("cluster", "status", "--name", "mine", "--json"))
        assert (shown["url"], shown["test_root"]) == (cluster.url, "root.pem")
        assert [node["url"] for node in shown["nodes"]] == [cluster.a.url, cluster.b.url]
        with pytest.raises(WalletError, match="already up"):
            state.claim("mine")
    assert "no cluster named mine" in run("cluster", "status", "--name", "mine", status=1)
    assert "no cluster named mine" in run("cluster", "down", "--name", "mine")


def test_mistakes_are_named(cluster, on_cluster, monkeypatch):
    monkeypatch.setattr(service.importlib.util, "find_spec", lambda _: None)  # so none can start
    for options, status, cause in [
        ([], 1, "wallet-faas[cluster]"),
        (["--nodes", "3", "--max-nodes", "2"], 2, "below --nodes"),
        (["--address", "ray://127.0.0.1:1"], 2, "HOST:PORT"),
        (["--public", "--listen", "0.0.0.0"], 2, "can reach the nodes"),
        (["--memory", "1G"], 2, "2G to 256G"),
    ]:
        assert cause in run("cluster", "up", *options, status=status)
        assert cause in run("cluster", *options, status=status)
    assert "status" in run("cluster", "--help")
    assert "cannot name a cluster" in run("cluster", "down", "--name", "..", status=1)
    assert "not both" in run("deploy", "--node", cluster.a.url, *on_cluster, status=2)
    assert "is it a node?" in run("deploy", "--cluster", cluster.a.url, status=1)
