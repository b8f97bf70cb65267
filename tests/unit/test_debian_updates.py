"""Zygotes and the guest take Debian's fixes, from mirrors that are local folders."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from email.utils import formatdate

import pytest
from wallet import WalletError
from wallet._build import debian, guest_packages
from wallet._build.lock import Lock
from wallet._build.pins import Pins
from wallet._build.wheels import Wheel
from wallet._system.home import home


class Mirrors:
    """A main archive and a security archive. A package's file holds its name and version."""

    def __init__(self, folder, suite):
        self.main, self.security, self._suite = folder / "debian", folder / "debian-security", suite
        for pocket in ("", "-updates", "-security"):
            self.publish(pocket)

    def publish(self, pocket, release="", **versions):
        root, pool = (self.security, "updates/") if pocket == "-security" else (self.main, "")
        listing = ""
        for name, version in versions.items():
            path, data = f"pool/{pool}main/{name}_{version}_all.deb", f"{name} {version}".encode()
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(data)
            listing += f"Package: {name}\nVersion: {version}\nArchitecture: all\nFilename: {path}\n"
            listing += f"Size: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n\n"
        dist, index = root / "dists" / (self._suite + pocket), "main/binary-amd64/Packages"
        (dist / index).parent.mkdir(parents=True, exist_ok=True)
        (dist / index).write_text(listing)
        digest = hashlib.sha256(listing.encode()).hexdigest()
        (dist / "Release").write_text(
            f"Codename: {dist.name}\nDate: {formatdate(1e9, usegmt=True)}\n{release}"
            f"Architectures: amd64\nComponents: main\nSHA256:\n {digest} {len(listing)} {index}\n"
        )


@dataclass
class Recipe:
    """A zygote with one package, and a wheel whose newest version is `wheel`."""

    wheel: str = "1"
    key = "zygote"
    has_own_sources = False

    def resolve_debian(self):
        return tuple(debian.resolve("bookworm", ["ssl", "zlib"]))

    def resolve(self):
        return Pins(self.resolve_debian(), (Wheel(f"w-{self.wheel}-py3-none-any.whl", "0" * 64),))


def serve(tmp_path, monkeypatch, suite):
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "a home"))
    mirrors = Mirrors(tmp_path, suite)
    # None of this machine's settings for apt.
    (tmp_path / "apt.conf").write_text(f'Dir::Etc::parts "{mirrors.main}"; Dir::Etc::main "none";')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setattr(debian, "_TRUST", "trusted=yes")
    monkeypatch.setattr(debian, "mirror", lambda: f"copy:{mirrors.main}")
    monkeypatch.setattr(debian, "security_mirror", lambda: f"copy:{mirrors.security}")
    return mirrors


@pytest.fixture
def mirrors(tmp_path, monkeypatch):
    mirrors = serve(tmp_path, monkeypatch, "bookworm")
    mirrors.publish("", ssl="3.9", zlib="1")
    return mirrors


def sign(folder):
    """Signs each Release under `folder` with a new key, and gives a keyring that has it."""
    with tempfile.TemporaryDirectory() as keys:
        gpg = ["gpg", "--homedir", keys, "--batch", "--passphrase=", "--quiet"]
        try:
            subprocess.run([*gpg, "--quick-generate-key", "test", "ed25519"], check=True)
            subprocess.run([*gpg, "--output", folder / "keys.gpg", "--export"], check=True)
            for file in list(folder.glob("*/dists/*/Release")):
                signed = file.with_name("InRelease")
                subprocess.run([*gpg, "--output", signed, "--clearsign", file], check=True)
        finally:
            subprocess.run(["gpgconf", "--homedir", keys, "--kill", "gpg-agent"], check=True)
    return folder / "keys.gpg"


def next_day():
    for file in (*home("cache").glob("apt/*/updated"), *home("cache").glob("pins/*")):
        os.utime(file, (0, 0))


def build(file, recipe=None, update=False):
    lock = Lock(file, write=file is not None, update=update)
    pins = lock.pins(recipe or Recipe())
    lock.save({})
    return pins


def contents(packages):
    return [debian.download(package).read_text() for package in packages]


def test_packages_come_from_the_security_archive_and_the_updates(mirrors):
    mirrors.publish("-security", ssl="3.10")
    mirrors.publish("-updates", zlib="2")
    assert contents(debian.resolve("bookworm", ["ssl", "zlib"])) == ["ssl 3.10", "zlib 2"]


def test_a_missing_security_archive_is_not_passed_over(mirrors):
    shutil.rmtree(mirrors.security)
    with pytest.raises(WalletError, match="WALLET_DEBIAN_SECURITY_MIRROR"):
        debian.resolve("bookworm", ["ssl"])


@pytest.mark.skipif(not shutil.which("gpg"), reason="apt reads dates only if gpg has signed them")
def test_an_expired_index_is_refused_unless_the_mirror_is_a_snapshot(mirrors, monkeypatch):
    mirrors.publish("-security", f"Valid-Until: {formatdate(1.1e9, usegmt=True)}\n", ssl="3.10")
    monkeypatch.setattr(debian, "_TRUST", f"signed-by={sign(mirrors.main.parent)}")
    with pytest.raises(WalletError, match="expired"):
        debian.resolve("bookworm", ["ssl"])
    (mirrors.main / "20260101T000000Z").symlink_to(".")
    monkeypatch.setattr(debian, "mirror", lambda: f"copy:{mirrors.main}/20260101T000000Z")
    assert contents(debian.resolve("bookworm", ["ssl"])) == ["ssl 3.10"]


@pytest.mark.parametrize(
    ("main", "machines", "expected"),
    [
        ("http://a.test/debian", "http://b.test/debian-security", "http://b.test/debian-security"),
        ("http://debian/debian", None, "http://debian/debian-security"),
        ("http://a.test/debian/20260101", "other", "http://a.test/debian-security/20260101"),
    ],
)
def test_the_security_archive_is_found(monkeypatch, main, machines, expected):
    monkeypatch.delenv("WALLET_DEBIAN_SECURITY_MIRROR", raising=False)
    monkeypatch.setattr(debian, "mirror", lambda: main)
    monkeypatch.setattr(debian, "_machines_source", lambda _: machines)
    assert debian.security_mirror.__wrapped__() == expected
    monkeypatch.setenv("WALLET_DEBIAN_SECURITY_MIRROR", "http://c.test/fixes/")
    assert debian.security_mirror.__wrapped__() == "http://c.test/fixes"


def test_a_build_names_the_locked_packages_that_debian_has_fixed(mirrors, tmp_path, capsys):
    file = tmp_path / "wallet.lock"
    mirrors.publish("-security", zlib="0.9")  # which a point release has overtaken
    locked = build(file)
    assert build(file) == locked
    assert "Debian has" not in capsys.readouterr().err

    mirrors.publish("-security", ssl="3.10", zlib="0.9")
    mirrors.publish("-updates", ssl="3.11", zlib="2")
    next_day()
    assert build(file) == locked
    said = capsys.readouterr().err
    assert f"security updates for packages that {file} pins: ssl\n" in said
    assert f"other fixes for packages that {file} pins: zlib\n" in said

    patched = build(file, Recipe(wheel="2"), update="debian")
    assert contents(patched.debian) == ["ssl 3.11", "zlib 2"]
    assert patched.wheels == locked.wheels
    assert build(file) == patched
    assert json.loads(file.read_text())["version"] == 1
    assert "Debian has" not in capsys.readouterr().err


def test_a_zygote_without_a_lock_file_takes_the_fixes_of_the_day(mirrors):
    first = build(None)
    mirrors.publish("-security", ssl="3.10")
    assert build(None) == first
    next_day()
    second = build(None, Recipe(wheel="2"))
    assert contents(second.debian) == ["ssl 3.10", "zlib 1"]
    assert second.wheels == first.wheels


@pytest.mark.parametrize("locked", [False, True])
def test_offline_a_build_goes_on_and_says_so(mirrors, tmp_path, capsys, locked):
    file = tmp_path / "wallet.lock" if locked else None
    first = build(file)
    shutil.rmtree(mirrors.main)
    next_day()
    assert build(file) == first
    assert "security updates: cannot fetch the index of Debian bookworm" in capsys.readouterr().err


def test_a_security_update_is_found_after_it_has_moved_to_the_main_archive(mirrors):
    mirrors.publish("-security", ssl="3.10")
    pinned = debian.resolve("bookworm", ["ssl"])
    mirrors.publish("", ssl="3.10")
    shutil.rmtree(mirrors.security / "pool")
    assert contents(pinned) == ["ssl 3.10"]


def test_a_lock_whose_version_has_left_the_mirror_is_mended_as_the_error_says(mirrors, tmp_path):
    file = tmp_path / "wallet.lock"
    locked = build(file)
    shutil.rmtree(mirrors.main / "pool")
    mirrors.publish("", ssl="3.10", zlib="1")
    with pytest.raises(WalletError, match=r"download ssl 3\.9.*`wallet build --update-debian`"):
        contents(build(file).debian)
    mended = build(file, Recipe(wheel="2"), update="debian")
    assert (contents(mended.debian), mended.wheels) == (["ssl 3.10", "zlib 1"], locked.wheels)


def test_the_guest_takes_the_fixes_of_the_day(tmp_path, monkeypatch):
    mirrors = serve(tmp_path, monkeypatch, guest_packages.SUITE)
    names = ("linux-headers-cloud-amd64", "ovmf", "busybox-static", "libelf1t64", "python3.13")
    mirrors.publish("", **dict.fromkeys(names, "1"))
    assert contents(guest_packages.current().python) == ["python3.13 1"]
    mirrors.publish("-security", **dict.fromkeys(names, "2"))
    next_day()
    now = guest_packages.current()
    assert {package.version for package in (*now.boot, *now.kbuild, *now.python)} == {"2"}
