"""Versions, conditional writes and atomic changes, from several nodes at once."""

import io
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from testkit.stand_ins.storage import APP, direct_store, file_of, store
from wallet._cli import main
from wallet._provider.keys import open_keys
from wallet._sealed_store import store as store_module
from wallet._sealed_store import versions
from wallet._sealed_store.objects import Objects
from wallet._sealed_store.sealing import CHUNK, IntegrityError
from wallet._sealed_store.tables import Tables
from wallet._sealed_store.versions import ConflictError, VersionError
from wallet._storage import location
from wallet._storage.provider import Data, open_store
from wallet.testing import UnprotectedWallet

ITEM = ("t", ("user", "ann"), ("n", 1))
KEYS = {"user": "ann", "n": 1}


def at_once(action, count):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(action, range(count)))


def set_clock(monkeypatch, seconds):
    monkeypatch.setattr(versions, "time", SimpleNamespace(time_ns=lambda: seconds * 10**9))


def pipe(data):
    read, written = os.pipe()
    with open(written, "wb") as sink:
        sink.write(data)
    return open(read, "rb")


def test_updates_from_several_nodes_keep_every_field(place):
    nodes = [Tables(store(place)) for _ in range(3)]
    at_once(lambda n: nodes[n % 3].update(*ITEM, {f"field {n}": n}), 30)
    assert nodes[0].get(*ITEM) == KEYS | {f"field {n}": n for n in range(30)}


def test_a_counter_gives_each_number_once(place):
    nodes = [Tables(store(place)) for _ in range(2)]
    assert sorted(at_once(lambda n: nodes[n % 2].increment(*ITEM, "count"), 12)) == [*range(1, 13)]
    assert nodes[0].increment(*ITEM, "count", -(1 << 70)) == 12 - (1 << 70)


def slow_to_write(module, monkeypatch):
    """Leaves time for a rival between the check of a condition and the write."""
    meets = module.meets
    monkeypatch.setattr(module, "meets", lambda *given: (meets(*given), time.sleep(0.005))[0])


def test_nodes_take_turns_in_a_folder(tmp_path, monkeypatch):
    slow_to_write(versions, monkeypatch)
    counts = at_once(lambda _: Tables(direct_store(tmp_path)).increment(*ITEM, "count"), 12)
    assert sorted(counts) == [*range(1, 13)]
    assert [file.suffix for file in tmp_path.rglob("*.*")] == [".object"]


def test_the_local_form_is_as_atomic(monkeypatch):
    with UnprotectedWallet() as local:
        slow_to_write(sys.modules["_wallet.store.versions"], monkeypatch)
        at_once(lambda _: local.nosql.increment(*ITEM, "count"), 12)
        assert local.nosql.get(*ITEM)["count"] == 12
        with pytest.raises(OSError, match="exists already"):
            local.nosql.insert(*ITEM, {}, if_version="")


def test_what_is_no_counter_is_left_as_it_is(tmp_path):
    tables = Tables(store(tmp_path))
    version = tables.insert(*ITEM, {"text": "1", "flag": True, "real": 1.5})
    for field in ("text", "flag", "real"):
        with pytest.raises(TypeError, match=f"the field {field} is a"):
            tables.increment(*ITEM, field)
    with pytest.raises(TypeError, match="not by a float"):
        tables.increment(*ITEM, "count", 0.5)
    with pytest.raises(ValueError, match="is a key"):
        tables.increment(*ITEM, "n")
    assert tables.read(*ITEM)[1] == version


@pytest.mark.parametrize("size", [1, 9 << 20])
def test_of_rival_conditional_writes_one_takes_place(place, size):
    objects, version = Objects(store(place)), ""

    def write(number):
        try:
            return [(number, objects.write("b", "k", bytes([number]) * size, if_version=version))]
        except ConflictError:
            return []

    for _ in range(2):
        [(winner, version)] = [won for each in at_once(write, 3) for won in each]
        assert objects.read("b", "k") == (bytes([winner]) * size, version)


def test_a_condition_on_an_item_is_not_met_by_one_that_is_gone_or_back(place):
    tables = Tables(store(place))
    first = tables.insert(*ITEM, {"a": 1}, if_version="")
    second = tables.update(*ITEM, {"b": 2}, if_version=first)
    for write in (tables.insert, tables.update):
        for stale in ("", first):
            with pytest.raises(ConflictError):
                write(*ITEM, {"a": 0}, if_version=stale)
    assert tables.read(*ITEM) == (KEYS | {"a": 1, "b": 2}, second)
    tables.delete(*ITEM)
    with pytest.raises(ConflictError, match=f"is not at version {second}"):
        tables.insert(*ITEM, {}, if_version=second)
    assert tables.insert(*ITEM, {"a": 1}) > second
    with pytest.raises(ConflictError):
        tables.insert(*ITEM, {}, if_version=first)


def test_versions_rise_whatever_the_writers_clocks_say(place, monkeypatch):
    objects, seen = Objects(store(place)), [""]
    for seconds in (10**30, 5, 5, 0):
        set_clock(monkeypatch, seconds)
        with pipe(b"piped") as piped:
            for data in (bytes(2 * CHUNK), io.BytesIO(b"file"), piped):
                seen.append(objects.write("b", "k", data))
                assert objects.version("b", "k") == seen[-1] > seen[-2]
    assert objects.read("b", "k") == (b"piped", seen[-1])


def test_the_plain_write_that_stays_has_the_highest_version(place):
    objects = Objects(store(place))
    written = at_once(lambda n: objects.write("b", "k", bytes(CHUNK * (8 - n))), 8)
    assert objects.version("b", "k") == max(written)


def test_a_reader_can_refuse_an_old_or_a_missing_object(tmp_path):
    objects, target = Objects(store(tmp_path)), tmp_path / "target"
    old = objects.write("b", "k", b"old")
    kept = file_of(tmp_path, "k").read_bytes()
    new = objects.write("b", "k", b"new")
    for demand in ({"version": new}, {"at_least": new}, {"at_least": old}, {"at_least": ""}):
        assert objects.read("b", "k", **demand) == (b"new", new)
    for other in (old, ""):
        with pytest.raises(VersionError, match=f"is at version {new}, and {other or 'none'} is"):
            objects.read("b", "k", version=other)

    file_of(tmp_path, "k").write_bytes(kept)
    for cause in (f"is at version {old}", "does not exist"):
        for demand in ({"version": new}, {"at_least": new}):
            with pytest.raises(VersionError, match=f"{cause}, and .*{new} is demanded"):
                objects.download("b", "k", target, **demand)
        objects.delete("b", "k")
    with pytest.raises(VersionError):
        Tables(store(tmp_path)).read(*ITEM, at_least=new)
    assert objects.version("b", "k") == "" and not target.exists()


def test_the_host_cannot_give_old_data_a_new_version(tmp_path):
    objects, file = Objects(store(tmp_path)), file_of(tmp_path, "k")
    objects.write("b", "k", b"old")
    kept = file.read_bytes()
    new = objects.write("b", "k", b"new")
    file.write_bytes(kept[:16] + bytes.fromhex(new) + kept[32:])
    for look in (objects.read, objects.version):
        with pytest.raises(IntegrityError, match="fails its check"):
            look("b", "k")


def test_two_writes_that_the_host_keeps_apart_have_different_versions(tmp_path, monkeypatch):
    set_clock(monkeypatch, 1)
    first, second = (Objects(store(tmp_path / node)).write("b", "k", b"") for node in "ab")
    assert first != second


@pytest.mark.parametrize("stored", [b"", b"rubbish", b"WALLETS\2" + bytes(8) + b"\xf0" * 99])
def test_a_spoilt_object_can_be_replaced_and_lends_no_version(place, stored):
    objects, backend = Objects(store(place)), location.backend(place, APP)
    objects.write("b", "k", b"")
    (path,) = backend.paths()
    with pipe(b"new") as piped:
        for data in (b"new", piped):
            backend.put(path, [stored])
            assert objects.write("b", "k", data) < "1" * 32
            assert objects.download_stream("b", "k") == b"new"


def test_a_bad_version_is_refused_before_anything_is_written(tmp_path):
    objects, tables = Objects(store(tmp_path)), Tables(store(tmp_path))
    for bad, error in [(1, TypeError), ("1", ValueError), ("A" * 32, ValueError)]:
        with pytest.raises(error, match="a version is"):
            objects.write("b", "k", b"", if_version=bad)
        with pytest.raises(error, match="a version is"):
            tables.update(*ITEM, {}, if_version=bad)
        with pytest.raises(error, match="a version is"):
            objects.read("b", "k", at_least=bad)
    with pytest.raises(ConflictError, match="no version follows"):
        objects.write("b", "k", b"", if_version="f" * 32)
    with pytest.raises(TypeError, match="bytes or a binary file, not str"):
        objects.write("b", "k", "text")
    assert not any(tmp_path.iterdir())


def test_a_change_that_always_loses_gives_up_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_TRIES", 3)
    data, name = direct_store(tmp_path), ("item", "t")
    with pytest.raises(ConflictError, match="changed by others during 3 tries"):
        data.change(name, lambda _: data.write(name, lambda: [b"rival's"]).encode())
    assert data.read(name, b"".join)[0] == b"rival's"


@pytest.fixture
def app(tmp_path):
    """An app's store, and `wallet storage` on it."""
    with open_keys(keys := tmp_path / "app.key"):
        options = ["--keys", str(keys), "--storage", str(tmp_path / "storage")]

    def command(*arguments, status=0, **more):
        done = CliRunner().invoke(main, ["storage", *arguments, *options], **more)
        assert done.exit_code == status, done.output
        return done.output.splitlines()

    return open_store(keys, str(tmp_path / "storage")), command


def test_an_item_can_always_be_read_and_printed(app):
    tables, deep = Tables(app[0]), []
    for _ in range(500):
        deep = [deep]
    with pytest.raises(ValueError, match="could not be read back"):
        tables.insert(*ITEM, {"deep": deep})
    tables.insert(*ITEM, {"price": Decimal("1.50")})
    assert json.loads(*app[1]("items", "t")) == {"price": "1.50", **KEYS}


def test_the_command_reads_tables(app):
    tables, command = Tables(app[0]), app[1]
    rows = [{"user": "ann", "n": n} for n in (9, 10, "9")] + [{"user": "b=c", "n": 1}]
    for row in reversed(rows):
        version = tables.insert("t", *row.items(), {})
    tables.insert("other", ("k", 1), ("j", 2), {"raw": b"\0"})
    assert [line.split() for line in command("tables")] == [["1", "other"], ["4", "t"]]
    assert [*map(json.loads, command("items", "t"))] == rows
    assert [*map(json.loads, command("items", "t", "user=b=c"))] == rows[3:]
    assert [*map(json.loads, command("items", "t", "user=ann", "n=9"))] == rows[2:3]
    assert command("items", "t", "user=ann", "n:=9", "--versions") == [
        f"{version}  {json.dumps(rows[0])}"
    ]
    assert json.loads(*command("items", "other"))["raw"] == {"$base64": "AA=="}
    assert "does not exist" in command("items", "t", "user=ann", "n:=1", status=1)[0]
    for bad in ("ann", "n:=x"):
        assert "NAME=TEXT" in command("items", "t", bad, status=2)[-1]


def test_the_command_shows_and_demands_versions(app):
    objects, command = Objects(app[0]), app[1]
    assert "does not exist" in command("version", "b", "k", status=1)[0]
    command("put", "b", "k", "-", "--if-version", "", input="first")
    first = objects.version("b", "k")
    assert command("version", "b", "k") == [first]
    command("put", "b", "k", "-", "--if-version", first, input="second")
    assert "is not at" in command("put", "b", "k", "-", "--if-version", first, status=1)[0]
    assert command("get", "b", "k", "--at-least", first) == ["second"]
    assert "is demanded" in command("get", "b", "k", "--version", first, status=1)[0]


def test_the_command_prints_what_a_function_cites(app, tmp_path):
    data, command, cited = Data.of(tmp_path / "app.key", str(tmp_path / "storage")), app[1], []
    function = store(data.location, data.app, data.sealer, cite=cited.append)
    first = Objects(function).write("b", "k", b"")
    Tables(function).insert(*ITEM, {})
    Objects(function).read("b", "k")
    Objects(function).version("b", "none")
    Tables(function).get(*ITEM)
    printed = [command("cite", "b", "k"), command("cite", "b", "none")]
    printed += [command("items", "t", "--cite")[0].split()[:1]]
    assert printed == [[f"{each[:32].hex()}:{each[32:].hex()}"] for each in cited]
    Objects(function).write("b", "k", b"")
    assert command("cite", "b", "k", "--version", first) == printed[0] != command("cite", "b", "k")
