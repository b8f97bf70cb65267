"""`wallet storage reencrypt` closes no key while data may still need it."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from testkit.stand_ins.storage import APP, KEY, direct_store, file_of, ring
from wallet import _node
from wallet._cli import main
from wallet._errors import Unavailable, WalletError
from wallet._fleet import deploying
from wallet._provider.keys import open_keys
from wallet._sealed_store.objects import Objects
from wallet._sealed_store.sealing import Sealer
from wallet._storage.reencryption import close_old_epochs


class Managed:
    """Stands in for `Management`. `before` has what happens ahead of each of its steps."""

    def __init__(self):
        self.keys, self.before, self.closed = {5: b"5" * 32, 0: KEY}, [], None

    def sync(self):
        if self.before:
            self.before.pop(0)()

    def _storage_access(self):
        return APP, KEY + ring(self.keys)

    def close_epochs(self, state):
        self.sync()
        self.keys, self.closed = dict([max(self.keys.items())]), state

    def objects(self, place):
        return Objects(direct_store(place, Sealer(KEY, self.keys)))

    def run(self, *places):
        places = [*map(str, places)]
        return close_old_epochs(lambda: nullcontext(self), places, filled=[], state=False)


def old(place, key="k"):
    Objects(direct_store(place)).write("b", key, b"old")


def test_a_rotation_or_a_late_write_meanwhile_loses_nothing(tmp_path):
    app = Managed()
    app.before = [
        lambda: old(tmp_path / "a"),
        lambda: setattr(app, "keys", {6: b"6" * 32} | app.keys),
        lambda: old(tmp_path / "b"),
    ]
    assert app.run(tmp_path / "a", tmp_path / "b") == 3 and list(app.keys) == [6]
    assert [app.objects(tmp_path / place).read("b", "k")[0] for place in "ab"] == [b"old"] * 2


def test_nothing_is_encrypted_again_before_each_node_has_the_newest_key(tmp_path):
    def fail():
        raise Unavailable("a node is down")

    old(tmp_path)
    app, stored = Managed(), file_of(tmp_path, "k").read_bytes()
    app.before = [fail]
    with pytest.raises(Unavailable):
        app.run(tmp_path)
    assert (file_of(tmp_path, "k").read_bytes(), app.closed) == (stored, None)


def test_a_damaged_object_or_place_keeps_the_keys_open(tmp_path):
    old(tmp_path)
    app, file = Managed(), file_of(tmp_path, "k")
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(WalletError, match=rf"nothing was closed.*\n  {file} fails its check"):
        app.run(tmp_path)
    with pytest.raises(WalletError, match=r"nothing was closed: the storage at .* failed"):
        app.run(file)
    assert app.closed is None


def test_the_command_wants_to_have_found_the_data(tmp_path, monkeypatch):
    def run(*arguments):
        command = ["storage", "reencrypt", "--keys", keys_file, "--node", "http://127.0.0.1:1"]
        return CliRunner().invoke(main, [*map(str, (*command, *arguments))]).output

    with open_keys(keys_file := tmp_path / "app.key"):
        app, full, empty = Managed(), tmp_path / "full", tmp_path / "empty"
    old(full)
    monkeypatch.setattr(deploying, "managed", lambda *_: nullcontext(app))
    monkeypatch.setattr(_node, "running", lambda: [])
    assert "where the nodes of other machines keep" in run()
    assert f"has no object in {empty}." in run("--storage", full, "--storage", empty)
    node = SimpleNamespace(url="http://127.0.0.1:1", public_url=None, storage=str(empty))
    monkeypatch.setattr(_node, "running", lambda: [node])
    assert "has no object in" in run() and app.closed is None
    assert "stored data are closed" in run("--no-data") and app.closed is False
    node.storage = str(full)
    assert "sealed state are closed" in run("--drop-old-state") and app.closed is True
