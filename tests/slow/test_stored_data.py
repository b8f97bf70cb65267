"""Stored data and sealed state on a node, through releases, a rotation and a re-encryption."""

import hashlib
import shutil

import pytest
from testkit.apps import wallet
from testkit.functions.storage_calls import APP, RUNTIMES, call
from wallet import App, Client
from wallet._sealed_store.objects import Objects
from wallet._sealed_store.sealing import IntegrityError
from wallet._storage.provider import open_store

ITEM = ("t", ("user", "ann"), ("n", 1))


def test_data_and_state_outlast_a_rotation_that_ends_the_old_keys(node, tmp_path):
    folder, keys = shutil.copytree(APP, tmp_path / "app"), tmp_path / "app.key"
    on_node, of_app = (
        [folder, "--node", node.url, "--keys", keys],
        ["--path", folder, "--keys", keys],
    )

    def client():
        return Client(node.url, App.load(folder / "wallet.app"), node.test_root)

    def in_both(*calls):
        with client() as opened:
            return [opened.invoke(name, calls).value for name in RUNTIMES]

    def unseal_own(states):
        with client() as opened:
            cases = zip(RUNTIMES, states, strict=True)
            return [
                opened.invoke(name, [call("state.unseal", each)]).value[0] for name, each in cases
            ]

    wallet("deploy", *on_node)
    try:
        wallet("storage", "put", "b", "old", "-", *of_app, input="old")
        (version,) = wallet("storage", "version", "b", "old", *of_app).stdout.split()
        seal, count = call("state.seal", b"kept"), call("tables.increment", *ITEM, "count")
        old_states, counts = zip(*in_both(seal, count), strict=True)
        assert counts == (1, 2)
        backup = shutil.copy(keys, tmp_path / "backup.key")
        shut_out = Objects(open_store(keys, node.storage))

        for runtime in RUNTIMES:
            (folder / runtime / "release.txt").write_text("2")
        wallet("deploy", *on_node, "--rotate-key")
        read = call("files.read", "b", "old", version=version)
        results = in_both(seal, count, read, call("files.write", "b", "new", b"new"))
        assert [each[1:3] for each in results] == [[n, [b"old", version]] for n in (3, 4)]
        assert unseal_own(old_states) == [b"kept"] * 2
        assert shut_out.download_stream("b", "old") == b"old"
        wallet("storage", "put", "b", "put", "-", "--path", folder, "--keys", backup, input="")
        for key in ("new", "put"):
            with pytest.raises(IntegrityError, match="not open"):
                shut_out.read("b", key)

        assert "encrypted again: 1." in wallet("storage", "reencrypt", *of_app).stderr
        with pytest.raises(IntegrityError, match="not open"):
            shut_out.read("b", "old")
        shut_out.write("b", "forged", b"")
        for found, forged in in_both(read, call("files.read", "b", "forged")):
            assert found == [b"old", version] and "key epoch 0, which is not open" in forged
        assert unseal_own(old_states) == [b"kept"] * 2

        shut_out.delete("b", "forged")
        wallet("storage", "reencrypt", *of_app, "--drop-old-state")
        assert all("epoch that is not open" in each for each in unseal_own(old_states))
        assert unseal_own(each[0] for each in results) == [b"kept"] * 2

        many = [call("files.version", "b", str(number)) for number in range(40)]
        with client() as opened:
            for runtime in RUNTIMES:
                receipt = opened.invoke(runtime, [read, read, *many], receipt=True).receipt
                proved = receipt.verify(App.load(folder / "wallet.app"), test_root=node.test_root)
                assert (len(proved.reads), proved.read_count) == (32, 41)
                assert proved.reads[0][32:] == hashlib.sha256(version.encode()).digest()[16:]
        receipt.save(tmp_path / "receipt")
        trust = "--app", folder / "wallet.app", "--test-root", node.test_root
        shown = wallet("verify", tmp_path / "receipt", *trust).stdout
        assert wallet("storage", "cite", "b", "old", *of_app).stdout in shown and "9 more" in shown
    finally:
        wallet("withdraw", *on_node)
