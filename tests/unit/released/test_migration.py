"""`wallet build OLD --output NEW` makes a prebuilt app of version 1 run on today's firmware."""

import hashlib
import json
import shlex
import struct
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from testkit.apps import ECHO, read_archive, wallet, write
from testkit.stand_ins.host_monitor import HostMonitor, chip
from wallet import Provider, VerificationError, WalletError
from wallet._artifacts import archive, prebuilt
from wallet._artifacts.archive import File, Folder, Link
from wallet._artifacts.built import Zygote
from wallet._attestation.launch import firmware_measurement
from wallet._build import firmware, image, io_trustlet, migration, nodejs, rootfs, zygote
from wallet._cli.build import build
from wallet._formats.manifest import read_manifest
from wallet._provider import builder


def outdated(folder):
    with pytest.raises(prebuilt.Outdated) as refusal:
        prebuilt.load(folder)
    return refusal.value.app


def digests(folder):
    return {file.name: hashlib.sha256(file.read_bytes()).digest() for file in folder.iterdir()}


def files_of(each):
    with each.image.open("rb") as file:
        file.seek(read_manifest(file).offset(0))
        return read_archive(file.read())


def zygote_of(tree, folder):
    start = rootfs.start_files(tree, ())
    image.write_image(tree, firmware.locate().libos, folder / "made.img", start)
    return Zygote.of(folder / "made.img")


def with_zygote(app, each):
    return replace(app, functions={"greet": replace(app.functions["greet"], zygote=each)})


@pytest.mark.parametrize("name", ["my app", "new"])
def test_only_the_zygotes_and_the_firmware_change(old, tmp_path, name):
    was, before, new = outdated(old), digests(old), tmp_path / name
    contents = {name: files_of(function.zygote) for name, function in was.functions.items()}
    said = wallet("build", old, "--output", new).stderr
    app = builder.build(new)

    monitor = firmware_measurement(firmware.locate().igvm.read_bytes())
    assert f"accepts only this machine's firmware, {monitor.hex()}, in place of abab" in said
    assert ("another app" in said) == (digests(old) == before) == (new != old)
    libos = files_of(app.io)[image.LIBOS_PAGES]
    for name, function in app.functions.items():
        assert function == replace(was.functions[name], zygote=function.zygote)
        assert libos != contents[name][image.LIBOS_PAGES]
        assert files_of(function.zygote) == contents[name] | {image.LIBOS_PAGES: libos}
    assert app.functions.keys() == was.functions.keys()
    assert app.secrets.declared == was.secrets.declared != ()
    assert app == replace(was, functions=app.functions, io=app.io, monitors=(monitor,))
    assert set(new.glob("*.zygote")) == {each.image for each in app.zygotes}


def test_a_migrated_app_deploys(old, tmp_path, monkeypatch):
    monkeypatch.setenv("EXAMPLE_KEY", "a made-up value")
    (monitor,) = migration.migrate(outdated(old), old).monitors
    with HostMonitor(measurement=monitor) as host:
        app = Provider(old, test_root=chip().root, keys=tmp_path / "keys").deploy(host)
    assert sorted(app.functions) == ["both", "kept", "score"]


def test_python_and_node_zygotes_become_what_their_sources_build_today(tmp_path, monkeypatch):
    settings = """
        version = 1
        functions.py = { path = "py.py", preload = ["decimal"] }
        functions.js = { path = "js.js", preload = ["zlib"] }
    """
    app = write(tmp_path / "app", {"wallet.toml": settings, "py.py": ECHO, "js.js": ""})
    # Version 1 had only these.
    lock = '{"version": 1, "runtimes": {"py": "python3.11", "js": "node18"}, "zygotes": {}}'
    write(app, {"wallet.lock": lock})
    earlier = ("_wallet/bootstrap.py", "_wallet/gone/gone.py", "node/gone.js", "node/wallet.js")
    write(tmp_path, dict.fromkeys(earlier, "'earlier'"))
    with monkeypatch.context() as patch:
        patch.setattr(zygote, "_BOOTSTRAP", tmp_path / "_wallet")
        patch.setattr(nodejs, "_BOOTSTRAP", tmp_path / "node")
        was = builder.build(app)

    def zygotes(built):
        return [each.measurement for each in built.zygotes]

    today = zygotes(builder.build(app))
    assert not set(zygotes(was)) & set(today)
    assert zygotes(migration.migrate(was, tmp_path / "new")) == today


def test_a_dependency_named_wallet_stays(old, tmp_path):
    tree = rootfs.startup(["/usr/bin/node"], (), ()) | {
        "usr/lib/wallet/wallet.js": File(b"Wallet's"),
        "node_modules/wallet/index.js": File(b"another's"),
    }
    app = migration.migrate(with_zygote(outdated(old), zygote_of(tree, tmp_path)), old)
    files = files_of(app.functions["greet"].zygote)
    assert files["node_modules/wallet/index.js"][1] == b"another's"
    assert files["usr/lib/wallet/wallet.js"][1] == (rootfs.SOURCES / "node/wallet.js").read_bytes()


def test_every_kind_of_member_stays(old, tmp_path):
    tree = {"a/empty": Folder(), "a/\udcff": File(b""), "b": Link("/a"), "c": File(b"c", True)}
    made = zygote_of(tree, tmp_path)
    app = migration.migrate(with_zygote(outdated(old), made), old)
    assert app.functions["greet"].zygote.measurement == made.measurement


def test_the_io_trustlet_is_todays_with_the_same_roots(old, tmp_path):
    was = outdated(old)
    tree = {"wallet-io": File(b"earlier", True), "etc/wallet/roots.pem": File(b"the app's roots")}
    app = migration.migrate(replace(was, io=zygote_of(tree, tmp_path)), old)
    assert app.io.measurement == io_trustlet.zygote(b"the app's roots").measurement


@pytest.mark.parametrize("command", ["deploy --node absent", "run --name absent", "build"])
def test_a_command_refuses_it_unmigrated_and_says_what_to_run(old, command):
    said = wallet(*command.split(), old, status=1).stderr
    assert f"`wallet build '{old}' --output '{old}'`" in " ".join(said.split())


def test_a_guest_refuses_it_before_it_turns_to_a_node(old, tmp_path, monkeypatch):
    class Untouched:
        def __getattr__(self, name):
            pytest.fail(f"the node was asked for {name}")

    monkeypatch.setattr(builder, "find_spec", lambda _: None)
    with pytest.raises(WalletError) as refusal:
        Provider(old, keys=tmp_path / "keys").deploy(Untouched())
    command = shlex.split(str(refusal.value).split("`")[1])
    assert command == ["wallet", "build", str(old), "--output", str(old)]
    assert not (tmp_path / "keys").exists()


@pytest.mark.parametrize("option", ["--update", "--update-debian"])
def test_it_cannot_take_newer_packages(old, option):
    before = digests(old)
    result = CliRunner().invoke(build, [str(old), "--output", str(old), option])
    assert (result.exit_code, digests(old)) == (2, before)
    assert "only an app's sources" in result.output


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("damage", [lambda data: data[:-1] + b"!", lambda data: data[:-1]])
def test_a_changed_image_is_refused_and_nothing_is_written(old, which, damage):
    file = outdated(old).zygotes[which].image
    file.write_bytes(damage(file.read_bytes()))
    before = digests(old)
    with pytest.raises(VerificationError, match=f"{file.name} has changed since it was built"):
        migration.migrate(outdated(old), old)
    assert digests(old) == before


@pytest.mark.parametrize("field", ["magic", "count", "name", "parent", "size"])
def test_a_damaged_archive_is_refused(old, tmp_path, monkeypatch, field):
    entry = archive.HEADER.size + archive.ENTRY.size
    offset = {"magic": 0, "count": 12, "name": entry, "parent": entry + 12, "size": entry + 24}

    def pack(tree, out, first):
        offsets, end = archive.pack(tree, out, first), out.tell()
        out.seek(offset[field])
        out.write(struct.pack("<I", 1 << 31))
        out.seek(end)
        return offsets

    with monkeypatch.context() as patch:
        patch.setattr(image, "pack", pack)
        made = zygote_of({"a": File(b"a")}, tmp_path)
    with pytest.raises(WalletError, match="has a damaged archive"):
        migration.migrate(with_zygote(outdated(old), made), old)


def test_a_full_disk_leaves_it_as_it_was(old, monkeypatch):
    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    was, before = outdated(old), digests(old)
    with monkeypatch.context() as patch, pytest.raises(WalletError, match="No space left"):
        patch.setattr(Path, "write_text", fail)  # the index, which is written last
        migration.migrate(was, old)
    assert digests(old) == before


def test_the_index_of_a_migrated_app_can_open_it_to_all(old):
    assert not migration.migrate(outdated(old), old).access.public
    index = json.loads((old / prebuilt.INDEX).read_text())
    index["access"] |= {"public": True, "logs": "caller"}
    (old / prebuilt.INDEX).write_text(json.dumps(index))
    access = builder.build(old).access
    assert (access.public, access.logs) == (True, "caller")
