"""Data and sealed state across key epochs, in both runtimes, and the move to the newest."""

import pytest
from testkit.functions.gramine import on_both
from testkit.functions.storage_calls import RUNTIMES, call, run
from testkit.stand_ins.storage import APP, KEY, direct_store, file_of, for_the_harness, ring
from wallet._sealed_store.objects import Objects
from wallet._sealed_store.sealing import CHUNK, IntegrityError, Sealer
from wallet._sealed_store.tables import Tables
from wallet._storage.provider import Data
from wallet._storage.reencryption import Pass, reencrypt

ITEM = ("t", ("user", "ann"), ("n", 1))
NEW = 1 << 60 | 1  # more than a JavaScript number holds
KEYS = {NEW: b"n" * 32, 0: KEY}
BEFORE, DURING, AFTER = {0: KEY}, KEYS, {NEW: KEYS[NEW]}
both = pytest.mark.parametrize("runtime", RUNTIMES)


def objects(place, keys):
    return Objects(direct_store(place, Sealer(KEY, keys)))


def a_pass(place):
    return reencrypt(Data(APP, Sealer(KEY, DURING), str(place)))


@both
@on_both
def test_a_function_writes_under_the_newest_epoch_and_reads_under_any_open_one(runtime, tmp_path):
    def in_function(keys, *calls):
        with for_the_harness(tmp_path, {"storage": KEY + ring(keys)}) as options:
            return run(runtime, options, *calls)

    old = objects(tmp_path, BEFORE).write("b", "old", b"old")
    read, new = in_function(
        DURING, call("files.read", "b", "old"), call("files.write", "b", "new", b"new")
    )
    assert read == [b"old", old] and file_of(tmp_path, "new").exists()
    with pytest.raises(IntegrityError, match=f"key epoch {NEW}, which is not open"):
        objects(tmp_path, BEFORE).read("b", "new")
    with pytest.raises(IntegrityError, match="fails its check"):
        objects(tmp_path, {NEW: KEY}).read("b", "new")
    closed, read = in_function(
        AFTER, call("files.read", "b", "old"), call("files.read", "b", "new")
    )
    assert "key epoch 0, which is not open" in closed and read == [b"new", new]


def in_state(runtime, tmp_path, epochs, *calls, code=b"c"):
    keys = {
        f"state-{number}": ring({epoch: (label + KEYS[epoch])[:32] for epoch in epochs})
        for number, label in enumerate([code, b"n"])
    }
    with for_the_harness(tmp_path, keys) as options:
        return run(runtime, options, *calls)


@pytest.mark.parametrize(("sealer", "opener"), [RUNTIMES, RUNTIMES[::-1]])
@on_both
def test_state_opens_in_a_later_release_and_epoch_until_its_own_is_closed(sealer, opener, tmp_path):
    seal = call("state.seal", b"kept")
    plain, exact = in_state(sealer, tmp_path, BEFORE, seal, call("state.seal", b"exact", "code"))
    (newer,) = in_state(sealer, tmp_path, DURING, seal)

    def opened(epochs, *cases, **release):
        calls = (call("state.unseal", *case) for case in cases)
        return in_state(opener, tmp_path, epochs, *calls, **release)

    cases = [plain], [newer], [exact], [exact, "code"], [plain, "code"]
    *results, refused = opened(DURING, *cases)
    assert results == [b"kept", b"kept", b"exact", b"exact"] and "with bind='code'" in refused
    results = opened(DURING, *cases[:4], code=b"later")
    assert results[:2] == [b"kept"] * 2 and all("another code" in each for each in results[2:])
    closed, kept = opened(AFTER, [plain], [newer])
    assert "epoch that is not open" in closed and kept == b"kept"
    assert "epoch that is not open" in opened(BEFORE, [newer])[0]


def test_reencrypted_data_keeps_its_names_and_versions_and_needs_no_old_key(place):
    files = {"a/b": b"small", "a": bytes(9 << 20), "empty": b""}
    versions = {key: objects(place, BEFORE).write("b", key, data) for key, data in files.items()}
    item = Tables(direct_store(place)).insert(*ITEM, {})
    objects(place, DURING).write("b", "new", b"")
    assert [a_pass(place), a_pass(place)] == [Pass(5, 4), Pass(5, 0)]
    for key, data in files.items():
        assert objects(place, AFTER).read("b", key) == (data, versions[key])
    assert Tables(direct_store(place, Sealer(KEY, AFTER))).read(*ITEM)[1] == item
    with pytest.raises(IntegrityError):
        objects(place, BEFORE).read("b", "a/b")


@pytest.mark.parametrize("rival", [DURING, BEFORE, None], ids=["new", "old", "removal"])
def test_what_a_function_does_during_a_reencryption_stays(place, rival, monkeypatch):
    seal = Sealer.seal

    def overtaken(*arguments):
        monkeypatch.setattr(Sealer, "seal", seal)
        yield from seal(*arguments)
        if rival:
            objects(place, rival).write("b", "k", b"rival's")
        else:
            objects(place, DURING).delete("b", "k")

    objects(place, BEFORE).write("b", "k", b"first")
    monkeypatch.setattr(Sealer, "seal", overtaken)
    assert a_pass(place) == Pass(1, int(rival == BEFORE))
    assert objects(place, AFTER).sizes("b") == ({"k": len(b"rival's")} if rival else {})


def test_a_damaged_object_is_named_and_left_as_it_is(tmp_path):
    for key in ("cut", "rubbish", "whole"):
        objects(tmp_path, BEFORE).write("b", key, bytes(3 * CHUNK))
    damaged = {"cut": file_of(tmp_path, "cut").read_bytes()[:-1], "rubbish": b"rubbish"}
    for key, data in damaged.items():
        file_of(tmp_path, key).write_bytes(data)
    done = a_pass(tmp_path)
    assert (done.objects, done.changed) == (3, 1)
    assert {line.split()[0] for line in done.left} == {str(file_of(tmp_path, k)) for k in damaged}
    assert {key: file_of(tmp_path, key).read_bytes() for key in damaged} == damaged
