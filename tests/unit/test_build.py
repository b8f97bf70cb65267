"""Building apps: what is packed, what is pinned, and what the measurements depend on."""

import json
import os
import re
import shutil

import pytest
from testkit.apps import ECHO, read_archive, wallet, write, write_wheel
from wallet._artifacts import prebuilt
from wallet._artifacts.built import BuiltApp
from wallet._attestation import Tcb
from wallet._build import function
from wallet._errors import VerificationError, WalletError
from wallet._formats.manifest import read_manifest
from wallet._provider import builder
from wallet._provider.provider import Provider
from wallet._system.home import home

LOCAL = "--no-index\n--find-links wheels\n"
CONFIG = 'version = 1\n[functions.f]\nexclude = ["wheels"]\n'


def only(path, **options):
    (built,) = builder.build(path, **options).functions.values()
    return built


def root_files(built):
    with built.zygote.image.open("rb") as image:
        image.seek(read_manifest(image).offset(0))
        return read_archive(image.read())


def test_secrets_clutter_and_links_out_of_the_folder_are_left_out_and_listed(tmp_path):
    pem = "-----BEGIN EC PRIVATE KEY-----\nsecret"
    secrets = [".env", "sub/.env.local", "PROD.ENV", "tls.key", ".git/config", "__pycache__/a"]
    secrets += [".env-production", ".env_local", ".envrc", ".envrc.local"]
    files = {"function.py": f"HEADER = {pem[:30]!r}", "ca.pem": "-----BEGIN CERTIFICATE-----"}
    files |= {"notes.txt": pem, "env/pyvenv.cfg": "secret", **dict.fromkeys(secrets, "secret")}
    folder = write(tmp_path / "app", files)
    write(tmp_path, {"outside/data": "secret"})
    links = {"file": "../outside/data", "folder": "../outside", "alias": ".git/config"}
    for name, target in (links | {"loop": ".", "broken": "broken", "fine": "ca.pem"}).items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    Provider(folder, keys=folder / "identity").build()

    archive = only(folder).archive
    assert b"secret" not in archive
    assert b"wallet/keys" not in archive
    assert set(read_archive(archive)) == {
        *("function.py", "__pycache__/function.cpython-313.pyc"),
        *("ca.pem", "fine", ".wallet/function.json"),
    }
    listing = wallet("build", folder).stdout
    assert "packed    ca.pem (27 bytes)" in listing
    assert "left out  notes.txt (holds a private key)" in listing
    assert "left out  folder (link out of the folder)" in listing


def test_include_and_exclude_override_the_usual_choice_but_not_for_links(tmp_path):
    folder = write(tmp_path / "app", dict.fromkeys(["a.key", "b.key", "tests/t.py", "f.py"], ""))
    (folder / "c.key").symlink_to(write(tmp_path, {"outside": ""}) / "outside")
    selection = function.select(folder, include=["a.key", "c.key"], exclude=["tests/"])
    assert list(selection.files) == ["a.key", "f.py"]


def test_a_function_over_the_size_limit_is_refused_unread(tmp_path):
    os.truncate(write(tmp_path, {"function.py": ECHO, "model": ""}) / "model", 1 << 40)
    with pytest.raises(WalletError, match="limit of 512 MiB at model"):
        builder.build(tmp_path)


def test_the_measurement_covers_code_data_and_handler_but_not_times_or_secrets(tmp_path):
    write(tmp_path, {"function.py": ECHO, "data/model": "1", "wallet.toml": CONFIG})
    first = only(tmp_path)
    os.utime(tmp_path / "function.py", (1, 1))
    (tmp_path / "function.py").chmod(0o600)
    (tmp_path / "empty").mkdir()
    assert only(write(tmp_path, {".env": "A=1"})) == first

    changes = {"function.py": ECHO + "#", "data/model": "2"}
    changes["wallet.toml"] = CONFIG + 'handler = "function.other"'
    later = [only(write(tmp_path, {name: text})) for name, text in changes.items()]
    assert len({each.measurement for each in (first, *later)}) == 4
    assert {each.zygote for each in later} == {first.zygote}


def test_a_locked_app_builds_alike_in_another_folder_and_home(tmp_path, monkeypatch):
    files = {"function.py": "A = {'x', 'y', 'z'}\n" + ECHO, "wallet.toml": CONFIG}
    here = write(tmp_path / "here", files | {"requirements.txt": LOCAL + "top"})
    # The marker is judged for the zygote's interpreter, not for the one that runs the build.
    write_wheel(
        here / "wheels",
        "top",
        requires=["under; python_version == '3.13'"],
    )
    write_wheel(here / "wheels", "under", source="VERSION = 1")
    first = only(here, lock=True)
    lock = (here / "wallet.lock").read_text()
    (pins,) = json.loads(lock)["zygotes"].values()
    assert [wheel["file"].split("-")[0] for wheel in pins["wheels"]] == ["cbor2", "top", "under"]
    assert all(len(pin["sha256"]) == 64 for pin in pins["debian"] + pins["wheels"] + pins["conda"])
    assert "://" not in lock
    assert root_files(first)["etc/wallet/preload"][1] == b"top?\n"

    there = shutil.copytree(here, tmp_path / "a b" / "é")
    write_wheel(there / "wheels", "under", "2.0")
    downloads = home("cache", "debs"), home("cache", "conda")
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "another home"))
    for folder in downloads:
        (home("cache") / folder.name).symlink_to(folder)
    second = only(there, lock=True)
    assert second.zygote.image != first.zygote.image
    assert second.zygote.measurement == first.zygote.measurement
    assert second.measurement == first.measurement
    assert (there / "wallet.lock").read_text() == lock


def test_a_wheel_that_differs_from_its_pin_is_refused_until_the_lock_is_updated(tmp_path):
    write(tmp_path, {"function.py": ECHO, "requirements.txt": LOCAL + "top"})
    write_wheel(tmp_path / "wheels", "top")
    builder.build(tmp_path, lock=True)
    file = tmp_path / "wallet.lock"
    good = file.read_text()
    file.write_text(re.sub(r'(top-.*\n.*"sha256": ")\w+', r"\g<1>" + "0" * 64, good))
    with pytest.raises(WalletError, match="top does not have the pinned hash"):
        builder.build(tmp_path)
    for broken in (good.replace('"pool/', '"../'), good[:99], "[]"):
        file.write_text(broken)
        with pytest.raises(WalletError, match=r"cannot use .*wallet\.lock"):
            builder.build(tmp_path)
    builder.build(tmp_path, lock=True, update=True)
    assert file.read_text() == good


def test_an_unknown_debian_package_names_its_line(tmp_path):
    write(tmp_path, {"function.py": ECHO, "wallet.toml": CONFIG + 'debian = ["no-such-package"]'})
    with pytest.raises(WalletError, match=r"line 4: functions.f.debian: .* no package no-such"):
        builder.build(tmp_path)


def test_a_syntax_error_is_reported_at_once_with_its_line(tmp_path):
    write(tmp_path, {"my.job.py": "\ndef handler(event)\n"})
    with pytest.raises(WalletError, match=r"(?s)my_job.py\", line 2.*SyntaxError: expected ':'"):
        builder.build(tmp_path / "my.job.py")


@pytest.mark.parametrize("source", ["function.py", "index.mjs", "wallet.toml"])
def test_a_prebuilt_app_cannot_hide_beside_source(tmp_path, source):
    prebuilt.save(BuiltApp({}, (bytes(48),), Tcb(), None), tmp_path)
    assert builder.build(tmp_path).functions == {}
    with pytest.raises(WalletError, match=f"both a prebuilt app .* and source .{source}"):
        builder.build(write(tmp_path, {source: ""}))


def test_a_prebuilt_app_is_the_same_app_and_notices_changes(tmp_path):
    built = builder.build(write(tmp_path, {"function.py": ECHO}))
    with pytest.raises(WalletError, match="neither empty nor an earlier build"):
        prebuilt.save(built, tmp_path)
    prebuilt.save(built, tmp_path / "out")
    assert builder.build(tmp_path) == built
    loaded = only(tmp_path / "out")
    assert loaded.archive == built.functions["function"].archive
    assert loaded.zygote.measurement == built.functions["function"].zygote.measurement

    for kind in ("function", "zygote"):
        with next(tmp_path.glob(f"out/*.{kind}")).open("r+b") as file:
            file.seek(20)
            file.write(b"\xff")
        with pytest.raises(VerificationError, match=f"the {kind} .* has changed"):
            builder.build(tmp_path / "out")
