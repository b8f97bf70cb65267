"""The key file: on disk in time, under a passphrase, in a backup, and after a move."""

import os
import shutil

import pytest
from testkit.stand_ins.host_monitor import chip
from wallet import App, Provider, WalletError
from wallet._formats import crypto
from wallet._provider import passphrase
from wallet._provider.keys import Keys

PHRASE = "correct horse é"


@pytest.fixture(autouse=True)
def _nothing_typed(monkeypatch):
    monkeypatch.delenv(passphrase.VARIABLE, raising=False)
    monkeypatch.setattr(passphrase, "_typed", {})


def test_the_key_file_and_its_folder_are_synced_before_a_node_gets_a_key(
    service, nodes, monkeypatch
):
    synced, sync = [], os.fsync

    def spy(descriptor):
        synced.append((os.readlink(f"/proc/self/fd/{descriptor}"), len(nodes["b"].provisions)))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", spy)
    service.deploy("first", to=["b"])
    early, keys = [path for path, sent in synced if not sent], service.provider.keys
    assert any(path.startswith(str(keys)) for path in early)
    assert {str(keys.parent), str(keys.parent.parent)} <= set(early)


def test_an_encrypted_key_file_stays_so_and_needs_its_passphrase(service, monkeypatch):
    app = service.deploy("first")
    signer = crypto.private_bytes(Keys(service.provider.keys).signer)
    assert "set WALLET_PASSPHRASE" in service.command("keys", "encrypt", status=1).stderr
    monkeypatch.setenv(passphrase.VARIABLE, "short")
    assert "at least 8" in service.command("keys", "encrypt", status=1).stderr
    monkeypatch.setenv(passphrase.VARIABLE, PHRASE)
    service.command("keys", "encrypt")
    monkeypatch.setenv(passphrase.VARIABLE, PHRASE.replace("é", "e\u0301"))
    assert service.deploy("second", rotate_key=True).id == app.id
    assert signer not in (before := service.provider.keys.read_bytes())

    passphrase._typed.clear()
    monkeypatch.setenv(passphrase.VARIABLE, "another passphrase")
    assert "does not open" in service.command("deploy", status=1).stderr
    assert service.provider.keys.read_bytes() == before
    Provider(service.folder, passphrase=PHRASE).set_passphrase(None)
    assert signer in service.provider.keys.read_bytes()


def test_a_backup_brings_the_app_to_another_machine(service, tmp_path, monkeypatch):
    app, backup = service.deploy("first"), tmp_path / "backup"
    service.provider.add_caller("ada")
    monkeypatch.setenv(passphrase.VARIABLE, PHRASE)
    service.command("keys", "export", "--output", backup)
    assert Keys(service.provider.keys).storage_key not in backup.read_bytes()
    assert "exists" in service.command("keys", "export", "--output", backup, status=1).stderr
    assert "may be newer" in service.command("keys", "import", backup, status=1).stderr

    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "another machine"))
    backup.chmod(0o644)
    assert "wallet keys import" in service.command("deploy", status=1).stderr
    assert "refused" in service.command("keys", "import", "wallet.app", status=1).stderr
    service.command("keys", "import", backup)
    service.command("deploy")
    assert bytes(App.load("wallet.app")) == bytes(app)
    assert "ada" in service.command("caller", "list").stdout


def test_the_keys_follow_a_folder_that_has_moved_but_not_a_copy(service, nodes, tmp_path):
    app = service.deploy("first")
    copy = shutil.copytree(service.folder, tmp_path / "copy")
    (service.folder / "wallet.app").rename(tmp_path / "aside")
    with pytest.raises(WalletError, match=f"Its keys are in {service.provider.keys}"):
        Provider(copy, test_root=chip().root).deploy(nodes["b"])
    assert len(list(service.provider.keys.parent.glob("*.key"))) == 1

    (tmp_path / "aside").rename(service.folder / "wallet.app")
    for name in ("moved", "moved again"):
        service.folder = service.folder.rename(tmp_path / name)
        assert Provider(service.folder, test_root=chip().root).deploy(nodes["b"]).id == app.id
    # A new app in the old place is not the old app.
    shutil.copytree(copy, tmp_path / "app", ignore=shutil.ignore_patterns("wallet.app"))
    assert Provider(tmp_path / "app", test_root=chip().root).deploy(nodes["b"]).id != app.id
