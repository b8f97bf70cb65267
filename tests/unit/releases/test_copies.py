"""One app, managed from two copies of its key file, such as a laptop's and a build server's."""

import shutil

import pytest
from testkit.stand_ins.faults import lose, lose_roster, sealed_for
from testkit.stand_ins.host_monitor import chip
from wallet import CallerRefused, Provider, StaleApp, Unavailable, WalletError
from wallet._provider import keys as keys_module
from wallet._provider.keys import Keys
from wallet._provider.sites import Place


@pytest.fixture
def copy(service, tmp_path):
    """Gives a provider with the app's folder and key file as they are at that moment."""

    def make(code=None):
        folder = shutil.copytree(service.folder, tmp_path / "ci")
        if code:
            (folder / "f.py").write_text(code)
        keys = shutil.copy(service.provider.keys, tmp_path / "ci.key")
        return Provider(folder, keys=keys, test_root=chip().root)

    return make


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on, from which versions come."""
    now = keys_module.time.time()
    return lambda: monkeypatch.setattr(keys_module.time, "time", lambda: now + 100)


def test_an_old_copy_keeps_the_revocations_and_releases(
    service, nodes, copy, tmp_path, monkeypatch
):
    service.deploy("first")
    other = copy("third")
    second, ada = service.deploy("second"), service.provider.add_caller("ada")
    service.command("caller", "revoke", "ada")

    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "another machine"))
    other.app_file.unlink()
    third = other.deploy(list(nodes.values()))
    assert service.call(second).value == service.call(third).value == 1
    with pytest.raises(CallerRefused, match="revoked"):
        service.call(third, caller=ada)


@pytest.mark.parametrize("has_app_file", [False, True])
def test_a_revocation_that_is_repeated_takes_no_release_back(
    service, nodes, copy, later, has_app_file
):
    service.deploy("first", to=["default"])
    ada, other = service.provider.add_caller("ada"), copy("second")
    second = other.deploy(nodes["default"])
    if has_app_file:
        second.save("wallet.app")
    later()
    with lose(nodes["default"], "holdings"):
        service.command("caller", "revoke", "ada", status=1)
    assert "revoked before" in service.command("caller", "revoke", "ada").stderr
    assert service.call(second).value == 1
    with pytest.raises(CallerRefused):
        service.call(second, caller=ada)


def test_a_revocation_that_a_node_told_of_outlasts_that_node(service, nodes, copy):
    node, app = nodes["default"], service.deploy("first", to=["default"])
    ada = service.provider.add_caller("ada")
    with copy().manage(node) as managed:
        managed.revoke("ada")
    service.command("app", "logs")
    node.restart()
    with service.provider.rollout() as rollout:
        rollout.restore(app, Place(node))
    with pytest.raises(CallerRefused):
        service.call(app, caller=ada)


def test_no_epoch_is_lost_when_the_copies_disagree(service, nodes, copy, later):
    node = nodes["default"]
    service.deploy("first", to=["default"])
    (other := copy()).deploy(node, rotate_key=True)
    rotated = Keys(other.keys).epochs
    node.restart(), later()
    service.deploy("second", to=["default"])
    with pytest.raises(WalletError, match="before a key rotation"):
        other.deploy(node)
    other.deploy(node, rotate_key=True)
    assert Keys(other.keys).epochs[1:] == rotated


def test_a_failed_rotation_from_an_old_copy_never_returns_to_its_key(service, nodes, copy):
    node = nodes["default"]
    service.deploy("first")
    old = Keys((other := copy()).keys)
    rotated = service.deploy("first", rotate_key=True)
    with lose_roster(node), pytest.raises(Unavailable):
        other.deploy(node, rotate_key=True)
    assert service.call(rotated).value == 1
    assert other.deploy(node)._policy.app_key != rotated._policy.app_key
    assert Keys(other.keys).epochs[1:] == Keys(service.provider.keys).epochs
    with pytest.raises(WalletError, match="roster refused"):
        sealed_for(old.app_key, node.provisions[-1])


def test_another_machine_withdraws_from_one_node_only(service, nodes, copy, tmp_path, monkeypatch):
    first, other = service.deploy("first"), copy()
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "another machine"))
    other.withdraw(nodes["default"])
    assert bytes(other.deploy(nodes["b"])) == bytes(first)


def test_a_release_that_is_not_kept_here_ends_only_once_all_have_switched(
    service, nodes, copy, tmp_path, monkeypatch
):
    first, other = service.deploy("first"), copy("second")
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "another machine"))
    with lose_roster(nodes["b"]), pytest.raises(Unavailable):
        other.deploy(list(nodes.values()), retire_earlier=True)
    assert service.call(first).value == 1
    other.deploy(list(nodes.values()), retire_earlier=True)
    with pytest.raises(StaleApp):
        service.call(first)
