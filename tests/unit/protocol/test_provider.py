"""The provider's keys, versions and app file, with a stand-in for the builder."""

import stat
import time
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import pytest
from click.testing import CliRunner
from testkit.stand_ins.host_monitor import MONITOR, ZYGOTE, HostMonitor, chip
from wallet import App, Client, Provider, Unavailable, VerificationError, WalletError
from wallet._artifacts.built import BuiltApp, BuiltFunction
from wallet._attestation import Tcb
from wallet._cli import main
from wallet._client import app as app_module
from wallet._fleet import targets, watch
from wallet._provider import builder
from wallet._provider import keys as keys_module
from wallet._provider.keys import Keys


@pytest.fixture
def folder(tmp_path, monkeypatch, zygote):
    def build(path, **_):
        code = (path / "function.py").read_bytes()
        function = BuiltFunction("score", zygote, code, True, 1 << 20, 1.5, 100, 200)
        return BuiltApp({"score": function}, (MONITOR,), Tcb(snp=8), "Genoa")

    monkeypatch.setattr(builder, "build", build)
    (folder := tmp_path / "app").mkdir()
    (folder / "wallet.toml").touch()
    (folder / "function.py").write_text("trade secret")
    return folder


@pytest.fixture
def provider(folder):
    return Provider(folder, test_root=chip().root)


def call(node, app):
    return Client(node, app, chip().root).invoke("score", 1)


def test_deploy_gives_a_working_app_and_keeps_its_secrets(host, provider, folder, zygote):
    app = provider.deploy(host)
    assert bytes(App.load(folder / "wallet.app")) == bytes(app)
    assert (app.functions, app.monitors) == (["score"], [MONITOR.hex()])
    assert (app._platform.min_tcb, app._platform.product) == (Tcb(snp=8), "Genoa")
    [rule] = call(host, app).receipt.verify(app, test_root=chip().root).stages
    assert (rule.memory, rule.deadline, rule.request, rule.reply) == (1 << 20, 1500, 100, 200)
    assert host.zygotes == {ZYGOTE: zygote.image}
    assert b"trade secret" not in b"".join([*host.bundles.values(), *host.provisions, bytes(app)])
    assert stat.S_IMODE(provider.keys.stat().st_mode) == 0o600
    assert {file.name for file in folder.iterdir()} == {"wallet.toml", "function.py", "wallet.app"}


def test_a_rollout_rotates_once_for_all_nodes_and_ends_with_its_block(host, second_host, provider):
    first = provider.deploy(host)
    with provider.rollout(rotate_key=True) as rollout:
        assert rollout.is_latest(first) and rollout.current().has_policy_of(first)
        rotated, again = rollout.deploy(host), rollout.deploy(second_host)
        assert not rollout.is_latest(first)
    assert rotated._policy.app_key != first._policy.app_key
    assert again.has_policy_of(rotated) and not again.has_policy_of(first)
    assert call(host, again).value == call(second_host, again).value == 1
    with pytest.raises(WalletError, match="rollout has ended"):
        rollout.deploy(host)


def test_rotation_keeps_the_key_of_sealed_state_and_adds_one(host, provider):
    def state_key(**options):
        handle = host.handle(provider.deploy(host, **options)._policy.app, "score")
        return host.ask("state_keys", handle, 0)[0]

    before, after = state_key(), state_key(rotate_key=True)
    assert (len(before), after[40:]) == (40, before)
    assert after[8:40] != before[8:]


def test_a_node_is_sent_only_the_functions_that_are_placed_on_it(host, provider):
    with pytest.raises(WalletError, match="no function 'scor' to place, only: score"):
        provider.deploy(host, functions=["scor"])
    assert host.provisions == []
    everywhere = provider.deploy(host, functions=[])
    assert (host.bundles, host.zygotes) == ({}, {})
    assert bytes(provider.deploy(host, functions=["score"])) == bytes(everywhere)
    assert call(host, everywhere).value == 1


def test_a_build_s_bundles_fit_a_later_deploy(host, provider):
    build = provider.build()
    provider.deploy(host)
    assert host.ask("open_bundle", ZYGOTE, 0, build.functions["score"])[1] == b"trade secret"


def test_nothing_is_written_beside_a_lone_function(host, folder):
    (folder / "wallet.toml").unlink()
    Provider(folder).deploy(host, test_root=chip().root)
    assert [file.name for file in folder.iterdir()] == ["function.py"]


def test_an_unchanged_app_keeps_its_app_file(host, second_host, provider, folder, monkeypatch):
    app = provider.deploy(host)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 100)
    for node in (host, second_host):
        again = Provider(folder / "wallet.toml", test_root=chip().root).deploy(node)
        assert bytes(again) == bytes(app)
        assert call(node, app).value == 1


def test_updates_keep_the_id_and_old_receipts(host, provider, folder, monkeypatch):
    monkeypatch.setattr(app_module, "MAX_RETIRED", 2)
    apps, receipts = [], []
    for code in "abcd":
        (folder / "function.py").write_text(code)
        apps.append(provider.deploy(host))
        receipts.append(call(host, apps[-1]).receipt)
    assert len({app.id for app in apps}) == 1
    versions = [r.verify(apps[-1], test_root=chip().root).policy.version for r in receipts[1:]]
    assert versions == sorted({app.version for app in apps[1:]})
    with pytest.raises(VerificationError, match="neither as current nor retired"):
        receipts[0].verify(apps[-1], test_root=chip().root)
    receipts[0].verify(apps[0], test_root=chip().root)


def test_withdraw_and_deploy_again(host, provider):
    app = provider.deploy(host)
    provider.withdraw(host)
    with pytest.raises(Unavailable, match="not deployed here"):
        call(host, app)
    assert call(host, provider.deploy(host)).value == 1


def test_rotation_changes_the_app_key_but_not_the_id_or_the_storage_key(host, provider):
    old, build = provider.deploy(host), provider.build()
    storage_key = Keys(provider.keys).storage_key
    new = provider.deploy(host, rotate_key=True, build=build)
    assert (new.id, new.version > old.version) == (old.id, True)
    assert new._policy.app_key != old._policy.app_key
    assert Keys(provider.keys).storage_key == storage_key
    assert call(host, new).value == 1


def test_a_key_file_from_a_backup_still_updates(host, provider, folder, monkeypatch):
    provider.deploy(host)
    backup = provider.keys.read_bytes()
    provider.withdraw(host)
    provider.keys.write_bytes(backup)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 100)
    (folder / "function.py").write_text("new")
    assert call(host, provider.deploy(host)).value == 1


def test_a_backup_does_not_undo_a_rotation(host, second_host, provider):
    first = provider.deploy(host)
    backup = provider.keys.read_bytes()
    rotated = provider.deploy(host, rotate_key=True)
    provider.keys.write_bytes(backup)
    for step in (provider.withdraw, provider.deploy):
        with pytest.raises(WalletError, match="from before a key rotation"):
            step(second_host)
    assert (second_host.provisions, provider.app_file.read_bytes()) == ([], bytes(rotated))
    again = provider.deploy(second_host, rotate_key=True)
    assert len({app._policy.app_key for app in (first, rotated, again)}) == 3


@pytest.fixture
def command(host, folder, monkeypatch):
    """Runs a command on the app, with `host` as its node, and returns what it says."""
    host.url = "node"
    monkeypatch.setattr(targets.Target, "local", lambda _: None)
    monkeypatch.setattr(targets.Target, "connect", lambda _: nullcontext((host, chip().root)))

    def run(name, *options):
        result = CliRunner(catch_exceptions=False).invoke(main, [name, str(folder), *options])
        assert result.exit_code == 0, result.output
        return result.output

    return run


def test_the_commands_claim_no_more_than_a_confirmation_shows(command, folder):
    caveat = "only for the monitor that answered"
    assert caveat not in command("deploy")
    (folder / "function.py").write_text("new")
    assert caveat in command("deploy", "--retire-earlier")
    assert "backups of the key file are stale" in command("deploy", "--rotate-key")
    assert caveat in command("withdraw")


def test_a_watch_that_waits_for_the_lock_does_not_undo_a_rotation(
    command, host, second_host, provider, monkeypatch
):
    rotated, lock, ticks = [], keys_module.locked, iter(range(3))

    def rotate_first(path, _waiting):
        monkeypatch.setattr(keys_module, "locked", lock)
        rotated.append(provider.deploy(second_host, rotate_key=True))
        return lock(path)

    def sleep(_):
        # The node loses the app. By the second round the watch knows, and wants to deploy.
        if (tick := next(ticks)) == 0:
            host.restart()
        elif tick == 1:
            monkeypatch.setattr(keys_module, "locked", rotate_first)

    monkeypatch.setattr(watch, "time", mock.Mock(sleep=sleep, monotonic=lambda: 0))
    monkeypatch.setattr(watch, "_with_platform", lambda built, _: built)
    assert "this watch ends" in command("deploy", "--watch")
    assert provider.app_file.read_bytes() == bytes(rotated[0])
    with pytest.raises(Unavailable, match="not deployed here"):
        call(host, rotated[0])


def test_a_watch_follows_a_restart_and_an_approved_upgrade_but_not_a_withdrawal(
    command, host, provider, folder, monkeypatch
):
    upgrade, host.check_ready = bytes(48), lambda _app: None

    def approve(*monitors):
        listed = [monitor.hex() for monitor in monitors]
        settings = f"version = 1\n[functions.score]\n[platform]\nmonitors = {listed}"
        (folder / "wallet.toml").write_text(settings)

    def events():
        """Each yield is a round of the watch. It takes one to see a loss, and one to mend it."""
        yield
        first = App.load(provider.app_file)
        host.restart()
        yield from range(2)
        assert call(host, first).value == 1

        (folder / "function.py").write_text("an edit")
        host.provisions.clear()
        host.restart(measurement=upgrade)
        yield from range(2)
        assert host.provisions == []
        approve(MONITOR, upgrade)
        yield
        approved = App.load(provider.app_file)
        assert call(host, approved).value == 1
        assert approved._policy.functions == first._policy.functions
        with pytest.raises(VerificationError, match="runs another firmware"):
            call(host, first)

        provider.withdraw(host)
        yield
        pytest.fail("the watch goes on")

    approve(MONITOR)
    monkeypatch.setattr(
        watch, "time", mock.Mock(monotonic=lambda: 0, **{"sleep.side_effect": events()})
    )
    said = command("deploy", "--watch")
    assert "runs another firmware" in said and upgrade.hex() not in said
    assert "this watch ends" in said
    with pytest.raises(Unavailable, match="not deployed here"):
        call(host, App.load(provider.app_file))


def test_a_dropped_withdrawal_or_update_is_noticed(host, second_host, provider):
    provider.deploy(host)
    earlier = host.load_policy(host.provisions[0])
    for lie in (lambda _: earlier, lambda _: b"", second_host.load_policy):
        node = mock.Mock(wraps=host, **{"load_policy.side_effect": lie})
        with pytest.raises(VerificationError, match="sent, but is not confirmed"):
            provider.withdraw(node)
        with pytest.raises(VerificationError, match="refused"):
            provider.deploy(node)


def test_an_unaccepted_monitor_gets_nothing_but_a_withdrawal(host, provider, folder):
    with HostMonitor(measurement=bytes(48)) as rogue:
        with pytest.raises(VerificationError, match="measurement"):
            provider.deploy(rogue)
        with pytest.raises(VerificationError, match="root"):
            Provider(folder).deploy(host)
        for node in (rogue, host):
            assert (node.provisions, node.bundles, node.zygotes) == ([], {}, {})
        provider.deploy(host)
        with pytest.raises(VerificationError, match=r"not confirmed.*measurement"):
            provider.withdraw(rogue)
        assert len(rogue.provisions) == 1


def test_a_moved_app_does_not_silently_become_another(host, provider, folder, monkeypatch):
    app, moved = provider.deploy(host), folder.rename(folder.with_name("moved"))
    monkeypatch.setenv("WALLET_HOME", str(folder.with_name("another machine")))
    stranger = Provider(moved, test_root=chip().root)
    for step in (stranger.withdraw, stranger.deploy):
        with pytest.raises(WalletError, match="there is no key file"):
            step(host)
    with pytest.raises(WalletError, match="was never deployed"):
        Provider(folder).withdraw(host)
    Keys(other := moved / "other.key")
    with pytest.raises(WalletError, match="holds other keys"):
        Provider(moved, test_root=chip().root, keys=other).deploy(host)
    assert Provider(moved, test_root=chip().root, keys=provider.keys).deploy(host).id == app.id


@pytest.mark.parametrize("kept", [0, -1])
def test_a_bad_app_file_is_named_and_left_alone(host, provider, kept):
    app = provider.deploy(host)
    provider.app_file.write_bytes(bytes(app)[:kept])
    for command in (provider.deploy, provider.withdraw):
        with pytest.raises(WalletError, match=f"{provider.app_file} cannot be read .* move it"):
            command(host)
    assert provider.app_file.read_bytes() == bytes(app)[:kept]
    provider.app_file.unlink()
    assert provider.deploy(host).id == app.id


def test_a_bad_key_file_is_refused_and_left_alone(provider):
    provider.build()
    keys = provider.keys.read_bytes()
    provider.keys.chmod(0o640)
    with pytest.raises(WalletError, match="chmod 600"):
        provider.build()
    provider.keys.chmod(0o600)
    provider.keys.write_bytes(keys[:-1])
    with pytest.raises(WalletError, match=f"{provider.keys} refused"):
        provider.build()
    assert provider.keys.read_bytes() == keys[:-1]


def test_a_limit_that_no_monitor_takes_is_named(host, provider):
    build = provider.build()
    build.built.functions["score"] = replace(build.built.functions["score"], reply=1 << 40)
    with pytest.raises(WalletError, match="reply limit of score"):
        provider.deploy(host, build=build)
