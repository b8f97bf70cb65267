"""`wallet cluster` short of starting Ray, and the commands that take `--cluster`."""

import json
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner
from testkit.stand_ins.host_monitor import FAILED, MONITOR, ZYGOTE, chip
from wallet import App, Client, Provider, Unavailable, WalletError, _node
from wallet._artifacts.built import BuiltApp, BuiltFunction, Zygote
from wallet._attestation import Tcb
from wallet._cli import main
from wallet._client import remote
from wallet._client.response import Lost, Response
from wallet._cluster import plan, service, state
from wallet._errors import Busy, CallerRefused, StaleApp
from wallet._fleet import watch
from wallet._formats.api import DRAINING, Tenant
from wallet._formats.outlines import Roster, outline
from wallet._formats.routing import route
from wallet._provider import builder
from wallet.guest._shares import MAX_BEGUN


def run(*arguments, status=0):
    result = CliRunner(catch_exceptions=False).invoke(main, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return result.output


def build(code):
    function = BuiltFunction("f", Zygote(Path("image"), ZYGOTE), code, True, 1 << 20, 1, 99, 99)
    return BuiltApp({"f": function}, (MONITOR,), Tcb(snp=8), "Genoa")


@pytest.fixture
def on_cluster(cluster, tmp_path, monkeypatch):
    """The options that aim a command at the cluster, in the folder of an app."""
    monkeypatch.setattr(builder, "build", lambda *_, **__: build(Path("code").read_bytes()))
    monkeypatch.setattr(watch, "_with_platform", lambda built, _: built)
    monkeypatch.chdir(tmp_path)
    for name in ("wallet.toml", "image", "code"):
        Path(name).write_text("")
    Path("root").write_bytes(chip().root)
    return ["--cluster", cluster.url, "--test-root", "root"]


def serves(host, app=None):
    with Client(host, app or App.load("wallet.app"), chip().root) as client:
        return client.invoke("f", 7).value == 7


def release(code, *options, status=0):
    """The app file after a deploy of `code`."""
    Path("code").write_text(code)
    run("deploy", *options, status=status)
    return App.load("wallet.app")


def watched(monkeypatch, events, *options, status=1):
    """What a watch says, which takes a step of `events` before each of its rounds."""
    clock = mock.Mock(**{"sleep.side_effect": events, "monotonic.return_value": 0})
    monkeypatch.setattr(watch, "time", clock)
    return run("deploy", "--watch", *options, status=status)


def rosters(*hosts):
    """How often each has been deployed to."""
    return [sum(type(outline(sent)) is Roster for sent in host.provisions) for host in hosts]


def test_an_app_is_deployed_to_called_on_and_withdrawn_from_every_node(cluster, on_cluster):
    run("deploy", *on_cluster)
    assert serves(cluster.a) and serves(cluster.b)
    assert run("invoke", "f", "--input", "5", *on_cluster).startswith("5\n")
    assert [bool(route(message).channel) for _, message in cluster.router.sent] == [True]
    assert run("withdraw", *on_cluster).count("has confirmed") == 2
    for host in (cluster.a, cluster.b):
        with pytest.raises(Unavailable, match="not deployed here"):
            serves(host)


def test_a_rotation_gives_all_nodes_the_same_new_key(cluster, on_cluster):
    run("deploy", *on_cluster)
    old = App.load("wallet.app")
    run("deploy", "--rotate-key", *on_cluster)
    assert App.load("wallet.app")._policy.app_key != old._policy.app_key
    assert serves(cluster.a) and serves(cluster.b)


def test_a_listed_node_that_fails_attestation_gets_nothing_nor_does_any(cluster, on_cluster):
    first = release("1", *on_cluster)
    rogue, last = cluster.add(measurement=bytes(48)), cluster.add()
    Path("code").write_text("2")
    assert f"the node at {rogue.url} failed" in run("deploy", *on_cluster, status=1)
    assert [(host.provisions, host.bundles) for host in (rogue, last)] == [([], {})] * 2
    assert bytes(App.load("wallet.app")) == bytes(first) and rosters(cluster.a, cluster.b) == [1, 1]
    assert serves([cluster.url])


@pytest.mark.parametrize("step", ["add_function", "importer", "add_app_file"])
def test_no_node_switches_unless_all_have_staged(cluster, on_cluster, step):
    first = release("1", *on_cluster)
    failure = {"return_value": (FAILED, b"ImportError\0", b"")}
    if step != "importer":
        failure = {"side_effect": Unavailable("full")}
    with mock.patch.object(cluster.b, step, **failure):
        assert bytes(release("2", *on_cluster, status=1)) == bytes(first)
    assert bytes(App.fetch(cluster.url, first.id)) == bytes(first)
    for host in (cluster.a, cluster.b):
        assert serves(host) and len(host.catalog.releases(bytes.fromhex(first.id))) == 1


def test_a_client_follows_a_cluster_to_a_new_release(cluster, on_cluster):
    with Client([cluster.url], release("1", *on_cluster), chip().root, follow=True) as client:
        client.invoke("f", 1)
        second = release("2", "--retire-earlier", *on_cluster)
        assert client.invoke("f", 2).value == 2
        assert (client.app.version, len(cluster.a.inputs)) == (second.version, 2)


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
        Provider(".").deploy(cluster.a, test_root=chip().root, build=build(b"newer"))
        hosts["late"] = cluster.add()
        yield

    said = watched(monkeypatch, events(), *on_cluster, status=0)
    assert "this watch ends" in said
    assert said.count(f"will try again at {hosts['rogue'].url}") == 1
    assert rosters(cluster.b, *hosts.values()) == [1, 0, 1, 0]
    assert hosts["rogue"].provisions == hosts["late"].provisions == []


def test_a_watch_ends_once_the_app_is_withdrawn(cluster, on_cluster, monkeypatch):
    late = []

    def events():
        run("withdraw", *on_cluster)
        late.append(cluster.add())
        yield

    assert "this watch ends" in watched(monkeypatch, events(), *on_cluster, status=0)
    assert late[0].provisions == []


def test_a_watch_gives_a_new_node_each_release_and_revocation(cluster, on_cluster, monkeypatch):
    retired, earlier = release("1", *on_cluster), release("2", *on_cluster)
    run("retire", "--release", retired.version, *on_cluster)
    Path("code").write_text("3")

    def events():
        gone = Provider(".").add_caller("gone")
        run("caller", "revoke", "gone", *on_cluster)
        new = cluster.add()
        yield
        assert serves(new) and serves(new, earlier)
        with pytest.raises(StaleApp):
            serves(new, retired)
        with pytest.raises(CallerRefused):
            Client(new, earlier, chip().root, caller=gone).invoke("f", 1)
        raise WalletError("enough")

    assert "enough" in watched(monkeypatch, events(), *on_cluster)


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

    assert "enough" in watched(monkeypatch, events(), *options, *on_cluster)
    assert rosters(cluster.a, cluster.b) == [provisions, 1]


@pytest.mark.parametrize("error", [Lost("too slow"), Busy("no answer yet")])
def test_a_watch_leaves_alone_a_node_that_was_slow_to_answer(
    cluster, on_cluster, monkeypatch, error
):
    def events():
        with mock.patch.object(Response, "read", side_effect=error):
            yield
        yield
        yield
        raise WalletError("enough")

    assert f"at {cluster.a.url}: no answer" in watched(monkeypatch, events(), *on_cluster)
    assert rosters(cluster.a, cluster.b) == [1, 1]


def test_a_watch_has_its_images_after_the_cache_has_been_pruned(cluster, on_cluster, monkeypatch):
    Path("image").write_text("a zygote")

    def events():
        Path("image").unlink()
        new = cluster.add()
        with mock.patch.object(remote.RemoteNode, "add_zygote") as sent:
            yield
        assert Path(sent.call_args.args[0]).read_text() == "a zygote" and serves(new)
        raise WalletError("enough")

    assert "enough" in watched(monkeypatch, events(), *on_cluster)


def test_a_tenant_at_the_default_quota_leaves_a_replica_room_for_others():
    assert Tenant("ada", "").requests < plan.RUNNING < MAX_BEGUN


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
