"""A deploy makes its release current on every node, or leaves the earlier one serving."""

import errno
import itertools
import os
from dataclasses import replace

import cbor2
import pytest
from testkit.stand_ins.faults import lose, lose_roster, sealed_for
from testkit.stand_ins.host_monitor import chip
from wallet import (
    App,
    Client,
    FunctionError,
    StaleApp,
    Unavailable,
    WalletError,
)
from wallet._formats.messages import FAILED, RETURNED
from wallet._formats.outlines import outline
from wallet._formats.policy import AppLimits
from wallet._provider.keys import Keys
from wallet._provider.sites import Place

STEPS = ("holdings", "attest_monitor", "load_policy", "add_zygote", "add_function")
STEPS += ("open_channel", "invoke", "add_app_file")


def serving(node, app):
    return [release.version for release in node.catalog.serving(app._policy.app)]


def fail_at(patch, number, owners, names, error, after=False):
    """Makes the call with that number fail, among all to the functions `names` of `owners`."""
    calls = itertools.count()

    def wrapped(function):
        def step(*arguments):
            if next(calls) != number:
                return function(*arguments)
            if after:
                function(*arguments)
            raise error

        return step

    for owner, name in itertools.product(owners, names):
        patch.setattr(owner, name, wrapped(getattr(owner, name)))


def check_each_failure(service, nodes, break_step, **options):
    first = service.deploy("first")
    for number in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            break_step(patch, number)
            try:
                second = service.deploy(f"attempt {number}", **options)
                break
            except (WalletError, KeyboardInterrupt):
                pass
        assert service.provider.app_file.read_bytes() == bytes(first)
        assert sorted(file.name for file in service.folder.iterdir()) == [
            "f.py",
            "wallet.app",
            "wallet.toml",
        ]
        for name, node in nodes.items():
            assert service.call(first, name).value == 1
            assert bytes(App.fetch(node, first.id)) == bytes(first)
            assert node.catalog.releases(first._policy.app) == node.catalog.serving(
                first._policy.app
            )
    assert all(service.call(second, name).value == 1 for name in nodes)
    with service.provider.manage(list(nodes.values())) as app:
        assert app.rollback()._policy.rules == first._policy.rules
    return number


@pytest.mark.parametrize("options", [{"retire_earlier": True}, {"rotate_key": True}])
@pytest.mark.parametrize(
    ("error", "after"), [(Unavailable("lost"), True), (KeyboardInterrupt, False)]
)
def test_after_a_failure_at_any_step_the_old_release_serves(service, nodes, options, error, after):
    def break_step(patch, number):
        # But for the close of a trial's channel, whose failure counts for nothing.
        names = [name for name in STEPS if name != "open_channel" or not after]
        fail_at(patch, number, nodes.values(), names, error, after)

    assert check_each_failure(service, nodes, break_step, **options) >= 16


def test_after_a_full_disk_at_any_write_the_old_release_serves(service, nodes):
    def break_step(patch, number):
        fail_at(patch, number, [os], ["replace"], OSError(errno.ENOSPC, "No space left on device"))

    assert check_each_failure(service, nodes, break_step, retire_earlier=True) >= 5


def test_a_failing_import_on_one_node_switches_none(service, nodes):
    first = service.deploy("first")
    nodes["b"].importer = lambda _: (FAILED, b"ImportError\0line 1: no model", b"loading\n")
    with pytest.raises(FunctionError, match=r"(?s)the import of f failed.*no model") as raised:
        service.deploy("broken")
    assert raised.value.logs == "loading\n"
    assert [serving(node, first) for node in nodes.values()] == [[first.version]] * 2
    done = service.command("deploy", "--node", "b", status=1)
    assert "no model" in done.stderr


def test_the_provider_is_told_what_an_import_noticed(service, nodes):
    notices = cbor2.dumps({"notices": ["f.py, line 3 drew randomness"]})
    nodes["default"].importer = lambda _: (RETURNED, notices, b"")
    assert "wallet: about f:\n| f.py, line 3 drew randomness\n" in service.command("deploy").stderr


def test_a_failed_first_deploy_leaves_nothing_on_the_node(service, nodes):
    node = nodes["default"]
    node.importer = lambda _: (FAILED, b"ImportError\0", b"")
    with pytest.raises(FunctionError):
        service.deploy("broken", to=["default"])
    assert not service.provider.app_file.exists()
    assert (list(node.catalog.functions()), outline(node.provisions[-1]).releases) == ([], ())


def test_only_what_changed_is_sent_and_tried(service, nodes):
    node, first = nodes["default"], service.deploy("first")
    node.bundles.clear(), node.tried.clear()
    assert bytes(service.deploy("first")) == bytes(first)
    assert (node.bundles, node.tried) == ({}, [])
    service.deploy("second")
    assert ([name for _, name in node.bundles], node.tried) == (["f"], ["f"])


def test_four_releases_serve_and_a_new_node_gets_them_all(service, nodes):
    oldest, *others = (service.deploy(f"code {number}") for number in range(5))
    nodes["b"].restart()
    service.deploy("code 4", to=["b"])
    for name in nodes:
        assert all(service.call(app, name).value == 1 for app in others)
        with pytest.raises(StaleApp):
            service.call(oldest, name)


def test_a_rollback_returns_to_the_code_under_a_higher_version(service, nodes):
    first, second = service.deploy("first"), service.deploy("second", rotate_key=True)
    service.write("neither")
    with service.provider.manage(list(nodes.values())) as app:
        back = app.rollback()
        assert [(each.version, each.state) for each in app.releases()] == [
            (back.version, "current"),
            (second.version, "serving"),
            (first.version, "retired"),
        ]
        with pytest.raises(WalletError, match="no earlier release 7"):
            app.rollback(7)
    assert back.version > second.version
    assert (back._policy.rules, back._policy.app_key) == (
        first._policy.rules,
        second._policy.app_key,
    )
    assert service.call(App.load(service.provider.app_file), "b").value == 1


@pytest.mark.parametrize("how", [{"rotate_key": True}, {"settings": "snp = 3"}])
def test_a_rotation_or_narrower_platforms_end_the_old_key_in_every_release(service, nodes, how):
    earlier = [service.deploy("first"), service.deploy("second")]
    old = Keys(service.provider.keys)
    new = service.deploy("second", **how)
    assert new._policy.app_key != earlier[1]._policy.app_key
    assert serving(nodes["b"], new) == [new.version]
    with pytest.raises(WalletError, match="roster refused"):
        sealed_for(old.app_key, nodes["b"].provisions[-1])
    keys = Keys(service.provider.keys)
    assert (len(keys.epochs), keys.epochs[1:], keys.state_epochs) == (2, (0,), keys.epochs)
    assert keys.storage_keys().startswith(old.storage_key)
    assert keys.storage_keys().endswith(old.storage_keys()[32:])


def test_a_key_that_a_failed_deploy_gave_to_wider_platforms_is_rotated(service, nodes):
    first = service.deploy("first", "snp = 3")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Unavailable):
        fail_at(patch, 0, nodes.values(), ["add_function"], Unavailable("full"))
        service.deploy("second", "snp = 2")
    assert service.deploy("first", "snp = 3")._policy.app_key != first._policy.app_key


def test_an_undone_rotation_gives_the_old_key_no_new_epoch_and_loses_none(service, nodes):
    service.deploy("first")
    old = Keys(service.provider.keys)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Unavailable):
        fail_at(patch, 1, [nodes["b"]], ["load_policy"], Unavailable("dropped"), after=True)
        service.deploy("first", rotate_key=True)
    assert sealed_for(old.app_key, nodes["b"].provisions[-1])["storage"] == old.storage_keys()
    [undone] = Keys(service.provider.keys).standing.withheld
    service.deploy("first", rotate_key=True)
    assert Keys(service.provider.keys).epochs[1:] == (undone, 0)


@pytest.mark.parametrize("wider", ["public = true", 'logs = "caller"', "share_zygote = true"])
def test_a_release_does_not_go_on_giving_away_what_its_successor_withholds(service, wider):
    first = service.deploy("first", wider)
    service.write("first")
    assert f"retired {first.version}, as it " in service.command("deploy").stderr
    with pytest.raises(StaleApp):
        service.call(first)
    assert "name it with --release" in service.command("rollback", status=1).stderr
    service.command("rollback", "--release", first.version)


def test_a_new_value_of_a_secret_keeps_the_app_file_and_reaches_every_release(service, nodes):
    first, second = (service.deploy(code, 'secret = "old value"') for code in ("a", "b"))
    before = service.call(first).receipt.verify(first, test_root=chip().root).rosters
    assert bytes(service.deploy("b", 'secret = "new value"')) == bytes(second)
    service.deploy("c")
    secrets = sealed_for(Keys(service.provider.keys).app_key, nodes["b"].provisions[-1])["secrets"]
    assert b"new value" in secrets
    assert b"old value" not in secrets
    assert service.call(first).receipt.verify(first, test_root=chip().root).rosters > before
    service.deploy("c", retire_earlier=True)
    assert (
        sealed_for(Keys(service.provider.keys).app_key, nodes["b"].provisions[-1])["secrets"]
        == b"[]"
    )


def test_a_rollback_leaves_out_the_node_that_a_rotation_shut_out(service, nodes):
    service.deploy("first"), service.deploy("second")
    assert "shut out" in service.command("deploy", "--rotate-key").stderr
    sent = len(nodes["b"].provisions)
    service.command("rollback")
    assert len(nodes["b"].provisions) == sent


def test_a_follower_of_an_undone_release_is_served_after_a_restart_too(service, nodes):
    first = service.deploy("first")
    client = Client(nodes["default"], first, chip().root, follow=True)
    with lose_roster(nodes["b"], client.refresh), pytest.raises(Unavailable):
        service.deploy("second")
    assert client.app.version > first.version
    nodes["default"].restart()
    service.deploy("first")
    assert client.invoke("f", 1).value == 1


def test_a_watch_does_not_rotate_for_a_deploy_that_failed(service, nodes):
    first = service.deploy("first", "snp = 3")
    with lose(nodes["b"], "add_function"), pytest.raises(Unavailable):
        service.deploy("second", "snp = 2")
    service.write("first", "snp = 3"), nodes["b"].restart()
    with service.provider.rollout() as rollout:
        rollout.restore(first, Place(nodes["b"]))
    assert service.call(first, "b").value == 1
    assert service.deploy("first", "snp = 3")._policy.app_key != first._policy.app_key


def test_a_failed_deploy_publishes_no_app_file_and_adds_no_node(service, nodes):
    first = service.deploy("first", "snp = 3", to=["default"])
    with lose(nodes["b"], "add_app_file"), pytest.raises(Unavailable):
        service.deploy("first", "snp = 1")
    assert bytes(App.fetch(nodes["default"], first.id)) == bytes(first)
    assert [each.name for each in service.provider.addresses()] == ["default"]


def test_a_damaged_kept_release_stops_no_deploy(service, tmp_path):
    first = service.deploy("first")
    [kept] = tmp_path.glob("home/releases/*/*.release")
    kept.write_bytes(b""), kept.with_name("stray.release").touch()
    assert service.call(service.deploy("second")).value == service.call(first).value == 1


def test_an_import_is_tried_again_under_new_limits(service, nodes):
    service.deploy("first")
    built, node = service.provider.build().built, nodes["b"]
    fewer = built.functions | {"g": replace(built.functions["g"], processes=1)}
    for change, tried in (
        ({"functions": fewer}, ["g"]),
        ({"limits": AppLimits(1 << 30)}, ["f", "g"]),
    ):
        node.tried.clear()
        service.provider.deploy(node, build=replace(built, **change))
        assert node.tried == tried


def test_withdrawing_from_one_node_leaves_the_other_as_it_was(service, nodes):
    first, second = service.deploy("first"), service.deploy("second")
    service.provider.withdraw(nodes["default"])
    service.command("caller", "revoke", "provider")
    assert bytes(service.deploy("second", to=["b"])) == bytes(second)
    assert service.call(App(bytes(first)), "b").value == 1
    service.provider.withdraw(nodes["b"])
    assert serving(nodes["b"], third := service.deploy("second")) == [third.version]
