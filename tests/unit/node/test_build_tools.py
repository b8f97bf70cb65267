"""The cache, and fetching from a Debian mirror that is a local folder."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from wallet import WalletError
from wallet._build import debian
from wallet._build.cache import cached, content_key, prune
from wallet._build.firmware import PACKAGE


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "a home"))


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The one package of a mirror whose index is not signed."""
    mirror, source = tmp_path / "mirror", tmp_path / "source"
    index = mirror / "dists/test/main/binary-amd64"
    for folder in (source / "DEBIAN", mirror / "pool", index):
        folder.mkdir(parents=True)
    (source / "DEBIAN").chmod(0o755)
    control = "Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: x\nDescription: x\n"
    (source / "DEBIAN/control").write_text(control)
    (source / "greeting").write_text("hello")
    subprocess.run(["dpkg-deb", "--build", source, mirror / "pool/hello.deb"], check=True)
    deb = (mirror / "pool/hello.deb").read_bytes()
    digest = hashlib.sha256(deb).hexdigest()
    listing = f"{control}Filename: pool/hello.deb\nSize: {len(deb)}\nSHA256: {digest}\n"
    (index / "Packages").write_text(listing)
    for name in ("mirror", "security_mirror"):
        monkeypatch.setattr(debian, name, lambda: f"copy:{mirror}")
    return debian.Package("hello", "1", digest, "pool/hello.deb")


def test_a_pinned_package_is_unpacked(package, tmp_path):
    debian.unpack([package], tmp_path / "root")
    assert (tmp_path / "root/greeting").read_text() == "hello"


def test_a_package_that_differs_from_its_pin_is_refused(package, tmp_path):
    with (tmp_path / "mirror" / package.path).open("ab") as file:
        file.write(b"\0")
    with pytest.raises(WalletError, match=r"(?s)cannot download hello 1.*Hash Sum mismatch"):
        debian.download(package)


def test_a_pin_cannot_name_a_path(package):
    with pytest.raises(WalletError, match="not a SHA-256"):
        debian.download(debian.Package("hello", "1", "../" * 21 + "x", package.path))


def test_an_unsigned_index_is_refused(package):
    with pytest.raises(WalletError, match="does not have a Release file"):
        debian.resolve("test", ["hello"])


def test_make_can_fetch_ovmf_with_the_standard_library_alone():
    program = "import wallet._build.guest_kernel, wallet._build.origin"
    assert subprocess.run([sys.executable, "-Sc", program], cwd=PACKAGE.parent).returncode == 0


def test_a_key_follows_names_and_contents_but_not_the_place(tmp_path):
    for name in "abcd":
        (tmp_path / name).mkdir()
    for path, text in {"a/x": "1", "b/x": "1", "c/x": "2", "d/y": "1"}.items():
        (tmp_path / path).write_text(text)
    a, b, c, d = (content_key(tmp_path / name) for name in "abcd")
    assert a == b and len({a, c, d}) == 3
    assert content_key("ab", "c") != content_key("a", "bc")


def test_a_folder_is_built_once_and_a_failed_build_leaves_nothing():
    def fail(folder):
        (folder / "half").touch()
        raise WalletError("no")

    with pytest.raises(WalletError):
        cached("kind", "key", fail)
    built = []
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(lambda _: cached("kind", "key", built.append), range(8)))
    assert len(built) == 1 and not list(folder.iterdir())


def test_pruning_deletes_only_what_is_long_unused():
    kept, old, recent = (cached("kind", key, lambda _: None) for key in "abc")
    for folder in (kept, old):
        os.utime(folder, (0, 0))
    prune(keep=kept)
    assert [folder.exists() for folder in (kept, old, recent)] == [True, False, True]


def test_an_interrupted_prune_leaves_nothing_that_passes_for_whole(monkeypatch):
    def fill(folder):
        (folder / "file").touch()

    def interrupted(folder):
        (folder / "file").unlink()
        raise KeyboardInterrupt

    kept, old = (cached("kind", key, fill) for key in "ab")
    os.utime(old, (0, 0))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("shutil.rmtree", interrupted)
        prune(keep=kept)
    prune(keep=old)  # as a build does that found it just before
    assert (cached("kind", "b", fill) / "file").exists()
