"""The trustlet's storage code against the node's service, over a folder and over a real S3."""

import errno
import hashlib
import hmac
import io
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from testkit.apps import ECHO, wallet, write
from testkit.stand_ins.storage import APP, KEY, connect, file_of, store
from wallet import _node
from wallet._cli import main
from wallet._errors import WalletError
from wallet._provider.keys import open_keys
from wallet._sealed_store import wire
from wallet._sealed_store.objects import Objects
from wallet._sealed_store.remote import Remote
from wallet._sealed_store.sealing import CHUNK, IntegrityError, Sealer
from wallet._sealed_store.store import Store
from wallet._sealed_store.tables import Tables
from wallet._sealed_store.wire import StorageError
from wallet._storage import folder, location, service

TOKEN = "0123456789abcdef" * 2


def put(objects, key, data, bucket="b"):
    return objects.upload_stream(bucket, key, io.BytesIO(data), unique_name=False)


def test_data_of_any_size_comes_back_and_the_provider_reads_the_same(place):
    objects = Objects(store(place))
    provider = Objects(Store(lambda: Sealer(KEY), location.backend(place, APP)))
    edge = CHUNK - 256  # the name takes the rest of the first chunk
    for size in (0, 1, edge - 1, edge, edge + 1, edge + CHUNK, 9 << 20):
        data = random.Random(size).randbytes(size)
        put(objects, "from/function", data)
        put(provider, "from/provider", data)
        assert objects.download_stream("b", "from/provider") == data
        assert provider.download_stream("b", "from/function") == data


def test_files_and_folders_work_as_in_sebs(place, tmp_path):
    objects, source = Objects(store(place)), write(tmp_path, {"in.txt": "text"}) / "in.txt"
    first, second = (objects.upload("b", "out/a.txt", source) for _ in range(2))
    assert first != second
    assert first.startswith("out/a.") and first.endswith(".txt")
    for key in ("d", "d/1", "d/e/2", "dd/3"):
        put(objects, key, key.encode())
    put(objects, "d/4", b"", bucket="other")
    objects.download_directory("b", "d", tmp_path / "all")
    found = {str(f.relative_to(tmp_path / "all")) for f in tmp_path.glob("all/**/*") if f.is_file()}
    assert found == {"d/1", "d/e/2"}
    assert objects.sizes("b", "d/") == {"d/1": 3, "d/e/2": 5}
    objects.download("b", first, tmp_path / "new/copy")
    assert (tmp_path / "new/copy").read_text() == "text"
    objects.delete("b", first)
    objects.delete("b", first)
    with pytest.raises(FileNotFoundError, match=f"'b/{first}' does not exist"):
        objects.download_stream("b", first)


def test_tables_work_as_in_sebs(place):
    tables, cart = Tables(store(place)), ("cart", "c/1")
    for number in (10, 9, 100):
        tables.insert("t", cart, ("n", number), {"price": 1.5, "raw": b"\0"})
    tables.insert("t", ("cart", "other"), ("n", 1), {})
    tables.update("t", cart, ("n", 9), {"price": 2})
    tables.delete("t", cart, ("n", 100))
    assert tables.get("t", cart, ("n", 9)) == {"cart": "c/1", "n": 9, "price": 2, "raw": b"\0"}
    assert [item["n"] for item in tables.query("t", cart, "n")] == [9, 10]
    assert tables.query("empty", cart, "n") == []
    with pytest.raises(KeyError, match="t has no item"):
        tables.get("t", cart, ("n", "9"))
    with pytest.raises(TypeError, match="the key n is a float"):
        tables.get("t", cart, ("n", 9.0))


def test_apps_are_kept_apart_even_with_the_same_key(place):
    ours, theirs = Objects(store(place)), Objects(store(place, app=b"z" * 48))
    put(ours, "k", b"ours")
    put(theirs, "k", b"theirs")
    location.backend(place, b"z" * 48).clear()
    assert (ours.download_stream("b", "k"), theirs.sizes("b")) == (b"ours", {})


def test_an_upload_that_breaks_off_leaves_the_old_object(place):
    def failing():
        yield bytes(9 << 20)
        raise RuntimeError

    put(objects := Objects(data := store(place)), "k", b"old")
    with pytest.raises(RuntimeError):
        data.write(("object", "b", "k"), failing)
    assert objects.sizes("b") == {"k": 3}


def test_threads_share_a_store(tmp_path):
    objects = Objects(store(tmp_path))
    with ThreadPoolExecutor(24) as pool:
        keys = list(pool.map(lambda n: put(objects, str(n), str(n).encode() * 999), range(48)))
        found = list(pool.map(lambda key: objects.download_stream("b", key), keys))
    assert found == [key.encode() * 999 for key in keys]


def test_the_node_sees_neither_names_nor_data(tmp_path):
    put(Objects(store(tmp_path)), "patients/alice.txt", b"diagnosis" * 99, bucket="clinic")
    Tables(store(tmp_path)).insert("visits", ("who", "alice"), ("day", 1), {"a": "diagnosis"})
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    seen = b"".join(bytes(file.relative_to(tmp_path)) + file.read_bytes() for file in files)
    assert len(files) == 2
    for secret in (b"clinic", b"patients", b"alice", b"diagnosis", b"visits"):
        assert secret not in seen


def test_the_format_is_as_documented(tmp_path):
    def derive(key, salt, purpose):
        extracted = hmac.digest(salt, key, "sha384")
        return hmac.digest(extracted, f"wallet/storage/{purpose}\x01".encode(), "sha384")[:32]

    objects = Objects(store(tmp_path, sealer=Sealer(KEY, {300: b"k" * 32, 0: KEY})))
    version = objects.write("b", "k", b"data")
    prefixes, names = (b"object", b"object\0b", b"object\0b\0k"), derive(KEY, b"", "1 name")
    path = "/".join(hmac.digest(names, p, "sha384")[:16].hex() for p in prefixes)
    stored = (tmp_path / APP.hex() / f"{path}.object").read_bytes()
    assert stored[:32] == b"WALLETS\x02" + (300).to_bytes(8) + bytes.fromhex(version)
    cipher = AESGCM(derive(b"k" * 32, stored[32:64], f"2 object {path} 300 {version}"))
    label = (b"\0\x0a" + prefixes[-1]).ljust(256, b"\0")
    assert cipher.decrypt(bytes(11) + b"\x01", stored[64:], None) == label + b"data"
    objects.write("b", "k", b"data")
    assert file_of(tmp_path, "k").read_bytes()[32:64] != stored[32:64]


def test_a_changed_cut_or_swapped_object_fails_and_spoils_no_file(tmp_path):
    objects, target = Objects(store(tmp_path)), write(tmp_path, {"out/kept": "kept"}) / "out/kept"
    for key in ("d/k", "d/other"):
        put(objects, key, bytes(3 * CHUNK))
    good, size = file_of(tmp_path, "d/k").read_bytes(), CHUNK + 16
    head, chunks = good[:64], [good[at : at + size] for at in range(64, len(good), size)]
    places = (0, 7, 8, 15, 16, 31, 32, 63, 64, 64 + size, len(good) - 1)
    for bad in [
        *(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in places),
        *(good[:length] for length in (0, 20, 64, 64 + size, 64 + 3 * size, len(good) - 1)),
        good + b"\0",
        head + b"".join(chunks[index] for index in (0, 2, 1, 3)),
        head + b"".join(chunks[index] for index in (0, 1, 3)),
        file_of(tmp_path, "d/other").read_bytes(),
    ]:
        file_of(tmp_path, "d/k").write_bytes(bad)
        with pytest.raises(IntegrityError, match=r"the stored object 'b/d/k' .*was changed"):
            objects.download("b", "d/k", target)
        with pytest.raises(IntegrityError, match="something in the stored object 'b/d'"):
            objects.sizes("b", "d")
    assert [file.read_text() for file in target.parent.iterdir()] == ["kept"]


def test_a_lying_service_is_found_out(tmp_path):
    class Liar:
        def get(self, _):
            yield from [(path, iter([data])) for path, data in self.entries]

        scan = get

    for key in ("d/k", "e/k"):
        put(Objects(store(tmp_path)), key, key.encode())
    inside, outside = (
        (Sealer(KEY).path(("object", "b", name, "k")), file_of(tmp_path, f"{name}/k").read_bytes())
        for name in "de"
    )
    objects = Objects(Store(lambda: Sealer(KEY), liar := Liar()))
    for liar.entries in ([outside], [inside, inside]):
        with pytest.raises(IntegrityError, match="listed twice, or belongs elsewhere"):
            objects.sizes("b", "d")
    liar.entries = [outside]
    with pytest.raises(IntegrityError, match="swapped"):
        objects.download_stream("b", "d/k")


def test_any_text_is_a_key_but_none_leads_out_of_a_folder(tmp_path):
    objects = Objects(store(tmp_path / "storage"))
    keys = ["../../x", "/etc/x", "a//b", "a/", "", ".", "é \n*?", "\udcff", "x" * 2000]
    for key in keys:
        put(objects, key, ascii(key).encode())
    assert objects.sizes("b") == {key: len(ascii(key)) for key in keys}
    with pytest.raises(ValueError, match="would lead out"):
        objects.download_directory("b", "..", tmp_path / "a/b/c")
    assert [file.name for file in tmp_path.iterdir()] == ["storage"]
    for key, cause in [("a\0b", "NUL"), ("x" * 2048, "2048 bytes"), ("a/" * 30, "24 parts")]:
        with pytest.raises(ValueError, match=cause):
            put(objects, key, b"")


@pytest.mark.parametrize(
    "line",
    [
        *(f"1 PUT {path}" for path in ("../x", f"{TOKEN}/../../x", "", f"{TOKEN}\n", "\xff")),
        *(f"1 PUT {TOKEN} more", f"2 PUT {TOKEN}", f"1 PUT {'/'.join([TOKEN] * 25)}"),
        *(f"1 PUT {TOKEN} {condition}" for condition in ("<", "=0", f"={TOKEN} x", f">{TOKEN}")),
        *(f"1 GET {TOKEN} =", "1 HEAD ../x"),
        *("1 SCAN ..", "1 GET ../x", "1 DELETE ../x", f"1 LIST {TOKEN}", ""),
    ],
)
def test_the_service_refuses_what_is_not_a_request_and_goes_on(line, tmp_path):
    write(tmp_path, {"x.object": "another app's"})
    with connect(tmp_path) as connection, connection.makefile("rwb") as stream:
        wire.write_frame(stream, line.encode("latin-1"))
        if "PUT" in line:
            wire.write_body(stream, [b"data"])
        wire.write_frame(stream, f"1 GET {TOKEN}".encode())
        stream.flush()
        assert wire.read_frame(stream).startswith(b"ERROR ")
        assert wire.read_frame(stream) == b"DONE"
    assert [file.read_text() for file in tmp_path.iterdir()] == ["another app's"]


def test_the_services_limits_are_named(tmp_path, monkeypatch):
    with connect(tmp_path) as connection:
        connection.sendall((wire.MAX_FRAME + 1).to_bytes(4))
        connection.settimeout(20)
        assert connection.recv(1) == b""
    objects = Objects(store(tmp_path))
    monkeypatch.setattr(service, "MAX_OBJECT", 1 << 20)
    with pytest.raises(StorageError, match="at most 1 MiB"):
        put(objects, "k", bytes(3 << 20))
    monkeypatch.setattr(folder, "RESERVE", 1 << 60)
    with pytest.raises(StorageError, match="its disk has under"):
        put(objects, "k", b"")
    assert not any(file.is_file() for file in tmp_path.rglob("*"))


def test_a_storage_that_cannot_work_is_refused_with_the_cause(bucket, monkeypatch, tmp_path):
    with pytest.raises(WalletError, match="NoSuchBucket"):
        location.prepare(f"{bucket}-not")
    with pytest.raises(WalletError, match="a storage URL is") as refusal:
        location.prepare(bucket.replace("//", "//user:hunter2@"))
    assert "hunter2" not in str(refusal.value)
    with pytest.raises(WalletError, match=os.strerror(errno.EEXIST)):
        location.prepare(str(write(tmp_path, {"file": ""}) / "file"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(WalletError, match="SignatureDoesNotMatch"):
        location.prepare(bucket)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(WalletError, match="missing: AWS_SECRET_ACCESS_KEY"):
        location.prepare(bucket)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(WalletError, match="needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"):
        location.prepare(bucket)


def test_the_command_puts_in_and_takes_out_what_a_function_does(tmp_path):
    write(tmp_path, {"function.py": ECHO})
    options = ("--keys", tmp_path / "app.key", "--storage", tmp_path / "storage")
    assert "`wallet deploy` makes it" in wallet("storage", "ls", "b", *options, status=1).stderr
    with open_keys(tmp_path / "app.key") as keys:
        function = Objects(store(tmp_path / "storage", keys.app, Sealer.of(keys.storage_keys())))
    wallet("storage", "put", "b", "in", tmp_path / "function.py", *options)
    put(function, "out", hashlib.sha256(function.download_stream("b", "in")).hexdigest().encode())
    wallet("storage", "rm", "b", "in", *options)
    assert wallet("storage", "ls", "b", *options).stdout.split() == ["64", "out"]
    printed = wallet("storage", "get", "b", "out", *options).stdout
    assert printed == hashlib.sha256(ECHO.encode()).hexdigest()
    assert "does not exist" in wallet("storage", "get", "b", "in", *options, status=1).stderr


def test_two_spellings_of_the_same_bytes_do_not_share_an_item(tmp_path):
    tables = Tables(store(tmp_path))
    tables.insert("t", ("user", "é"), ("n", 1), {})
    with pytest.raises(ValueError, match="surrogate"):
        tables.query("t", ("user", json.loads(r'"\udcc3\udca9"')))


def test_a_download_keeps_the_permissions_of_the_file_that_it_replaces(tmp_path):
    objects = Objects(store(tmp_path / "storage"))
    put(objects, "k", b"secret")
    (tmp_path / "private").touch(mode=0o600)
    objects.download("b", "k", tmp_path / "private")
    assert (tmp_path / "private").read_bytes() == b"secret"
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


@pytest.mark.timeout(60)
def test_failures_that_the_caller_keeps_hold_no_stream(tmp_path):
    objects, kept = Objects(store(tmp_path)), []
    put(objects, "good", b"data", bucket="other")
    put(objects, "bad", b"data")
    file_of(tmp_path, "bad").write_bytes(b"changed")
    for read in [lambda: objects.download_stream("b", "bad"), lambda: objects.sizes("b")] * 10:
        with pytest.raises(IntegrityError) as failure:
            read()
        kept.append(failure.value)
    assert objects.download_stream("other", "good") == b"data"


@pytest.mark.parametrize("lacking", [{"f_bavail": 1}, {"f_favail": 1}])
def test_a_full_disk_takes_not_even_an_empty_object(tmp_path, monkeypatch, lacking):
    disk = {"f_frsize": 4096, "f_bavail": 1 << 30, "f_files": 1 << 30, "f_favail": 1 << 30}
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(**disk | lacking))
    with pytest.raises(StorageError, match="its disk has under"):
        Remote(lambda: connect(tmp_path)).put(f"{TOKEN}/{TOKEN}", [])
    assert not any(tmp_path.iterdir())


def test_no_folder_outlasts_its_objects_and_none_is_missed_meanwhile(tmp_path):
    def churn(number):
        backend, path = folder.Folder(tmp_path), f"{TOKEN}/{TOKEN}/{number % 2:032}/{number:032}"
        for _ in range(50):
            backend.put(path, [b"data"])
            assert path in [found for found, _ in backend.scan(TOKEN)]
            backend.delete(path)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))
    with pytest.raises(ZeroDivisionError):
        folder.Folder(tmp_path).put(f"{TOKEN}/{TOKEN}", (bytes(1 // n) for n in (1, 0)))
    assert not any(tmp_path.iterdir())


def test_a_pause_in_a_pipe_is_not_taken_for_its_end(tmp_path):
    objects, (read, written) = Objects(store(tmp_path)), os.pipe2(os.O_NONBLOCK)
    put(objects, "k", b"old")
    with open(read, "rb") as source, open(written, "wb", 0) as sink:
        sink.write(b"the start")
        with pytest.raises(ValueError, match="does not block"):
            objects.upload_stream("b", "k", source, unique_name=False)
    assert objects.download_stream("b", "k") == b"old"


def test_the_operator_hears_once_of_a_failing_disk(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(folder, "RESERVE", 1 << 61)
    objects = Objects(store(tmp_path))
    for _ in range(2):
        with pytest.raises(StorageError):
            put(objects, "k", b"")
    assert capsys.readouterr().err.count("PUT failed: its disk has under") == 1


def test_the_command_takes_the_storage_of_the_nodes_that_are_up(tmp_path, monkeypatch):
    with open_keys(keys := tmp_path / "app.key"):
        command = ["storage", "put", "b", "k", __file__, "--keys", str(keys)]
    nodes = [SimpleNamespace(storage=str(tmp_path / name)) for name in "aab"]
    monkeypatch.setattr(_node, "running", lambda: nodes)
    assert "choose with --storage" in CliRunner().invoke(main, command).output
    nodes.pop()
    assert CliRunner().invoke(main, command).exit_code == 0
    assert any((tmp_path / "a").rglob("*.object"))


def test_a_tilde_that_names_no_user_is_a_folders_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert location.prepare("~nobody9/x") == str(tmp_path / "~nobody9/x")


def test_a_write_is_synced_with_each_folder_whose_names_it_changes(tmp_path, monkeypatch):
    synced, backend, app = [], folder.Folder(tmp_path / "app"), tmp_path / "app"
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.readlink(f"/proc/self/fd/{fd}")))
    for expected in ([tmp_path, app, app / TOKEN], [app / TOKEN]):
        synced.clear()
        backend.put(f"{TOKEN}/{TOKEN}", [b"data"])
        assert sorted(filter(os.path.isdir, synced)) == [*map(str, expected)]


def test_a_folder_that_cannot_be_listed_is_not_taken_for_an_empty_one(tmp_path):
    write(tmp_path, {TOKEN: "a file in its place"})
    with pytest.raises(NotADirectoryError):
        list(folder.Folder(tmp_path).scan(TOKEN))
