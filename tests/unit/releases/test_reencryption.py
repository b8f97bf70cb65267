"""`wallet storage reencrypt` on nodes with the monitor's real protocol code."""

import shutil

import pytest
from wallet import App
from wallet._provider.keys import open_keys
from wallet._sealed_store.objects import Objects
from wallet._sealed_store.sealing import IntegrityError
from wallet._storage.provider import open_store


def test_old_keys_end_only_once_every_node_answers(service, tmp_path):
    def epochs():
        with open_keys(service.provider.keys) as keys:
            return len(keys.epochs), len(keys.state_epochs)

    place, stale = ["--storage", tmp_path / "storage"], tmp_path / "stale.key"
    reencrypt = ["storage", "reencrypt", *place, "--node", "default", "--node", "b"]
    service.deploy("first")
    shutil.copy(service.provider.keys, stale)
    shut_out = Objects(open_store(stale, str(tmp_path / "storage")))
    shut_out.write("b", "old", b"old")
    service.deploy("first", rotate_key=True)
    # This copy of the key file learns of the new epoch from the app file.
    service.command("storage", "put", "b", "new", "f.py", *place, "--keys", stale)

    assert "no node gone is up" in service.command(*reencrypt, "--node", "gone", status=1).output
    assert (epochs(), shut_out.download_stream("b", "old")) == ((2, 2), b"old")
    assert "encrypted again: 1." in service.command(*reencrypt).output
    assert epochs() == (1, 2)
    for key, data in (("old", "old"), ("new", "first")):
        assert service.command("storage", "get", "b", key, *place).output == data
        with pytest.raises(IntegrityError, match="not open"):
            shut_out.read("b", key)
    service.command(*reencrypt, "--drop-old-state")
    assert epochs() == (1, 1) and service.call(App.load("wallet.app")).value == 1
