"""conda-forge's packages, from a channel on loopback that the tests fill."""

import asyncio
import hashlib
import io
import json
import os
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from wallet import WalletError
from wallet._artifacts.archive import File, Folder, Link
from wallet._build import conda, debian
from wallet._build.lock import Lock
from wallet._build.pins import Pins
from wallet._build.strip import strip
from wallet._system.home import home

BUILT_IN = "/build/placehold_placehold"


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_head(self):
        del self.headers["If-Modified-Since"]  # a second is too long here
        return super().send_head()

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()


class Channel:
    def __init__(self, folder):
        self.folder, self.index = folder, {}
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder))
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()
        for subdir in ("linux-64", "noarch"):
            (folder / subdir).mkdir(parents=True)
            (folder / subdir / "repodata.json").write_text('{"packages": {}}')

    def publish(self, name, version, depends=(), files=None, **described):
        """`described` has more for the entries of paths.json, by file."""
        files = files or {f"lib/{name}": version.encode()}
        paths = [{"_path": path} | described.get(path, {}) for path in files]
        info = {"info/paths.json": json.dumps({"paths": paths}).encode()}
        file = self.folder / f"linux-64/{name}-{version}-0.tar.bz2"
        with tarfile.open(file, "w:bz2") as archive:
            for path, content in (files | info | {"info/licenses/COPYING": b"free"}).items():
                member = tarfile.TarInfo(path)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        self.index[file.name] = {
            **{"name": name, "version": version, "build": "0", "build_number": 0},
            **{"depends": depends, "sha256": hashlib.sha256(file.read_bytes()).hexdigest()},
            "subdir": "linux-64",
        }
        (self.folder / "linux-64/repodata.json").write_text(json.dumps({"packages": self.index}))

    def close(self):
        self.server.shutdown()
        self.server.server_close()


@pytest.fixture
def channel(tmp_path, monkeypatch):
    served = Channel(tmp_path / "channel")
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("WALLET_CONDA_MIRROR", f"http://127.0.0.1:{served.server.server_port}/")
    monkeypatch.setattr(debian, "updates", lambda *_: [])
    served.publish("openssl", "3.5")
    served.publish("nodejs", "24.1", ["openssl >=3"])
    yield served
    served.close()


class Recipe:
    key, has_own_sources = "nodejs24-0", False

    def resolve_debian(self):
        return ()

    def resolve(self):
        return Pins((), conda=conda.resolve("nodejs 24.*"))


def build(file, update=False):
    lock = Lock(file, write=file is not None, update=update)
    pins = lock.pins(Recipe())
    lock.save({})
    return versions(pins.conda)


def versions(packages):
    return [f"{package.name} {package.version}" for package in packages]


def next_day():
    for file in (*home("cache").glob("conda-index/*.resolved"), *home("cache").glob("pins/*")):
        os.utime(file, (0, 0))


def test_the_newest_release_that_bookworm_runs_is_taken_with_what_it_needs(channel):
    channel.publish("x11", "1")
    channel.publish("tk", "8", ["x11"])
    channel.publish("nodejs", "24.2", ["openssl", "tk", "__glibc >=2.28"])
    channel.publish("nodejs", "24.3", ["__glibc >=2.39"])
    channel.publish("nodejs", "25.0")

    async def in_a_loop():
        return conda.resolve("nodejs 24.*")

    assert versions(asyncio.run(in_a_loop())) == ["nodejs 24.2", "openssl 3.5"]
    with pytest.raises(WalletError, match=r"conda-forge has no nodejs 22\.\*"):
        conda.resolve("nodejs 22.*")


def test_files_are_moved_to_the_prefix_and_no_script_runs(channel, tmp_path):
    binary = f"\0{BUILT_IN}/a:{BUILT_IN}/b\0rest".encode()
    files = {"text": f"#!{BUILT_IN}/sh".encode(), "binary": binary, "a.pyc": b""}
    files["bin/.tool-post-link.sh"] = f"touch {tmp_path}/ran".encode()
    described = {n: {"prefix_placeholder": BUILT_IN, "file_mode": n} for n in ("text", "binary")}
    channel.publish("tool", "1", files=files, **described)
    (root := tmp_path / "root").mkdir()
    conda.unpack(conda.resolve("tool"), root)
    assert (root / "var/lang/text").read_text() == "#!/var/lang/sh"
    moved = b"\0/var/lang/a:/var/lang/b".ljust(len(binary) - 4, b"\0") + b"rest"
    assert (root / "var/lang/binary").read_bytes() == moved
    assert (root / "usr/share/licenses/conda-forge/tool/COPYING").read_text() == "free"
    assert sorted(os.listdir(root)) == ["usr", "var"]
    assert not (root / "var/lang/a.pyc").exists() and not (tmp_path / "ran").exists()


def test_a_package_cannot_write_outside_its_folder(channel, tmp_path):
    channel.publish("tool", "1", files={"a": b""}, a={"_path": "../../../../outside"})
    (root := tmp_path / "root").mkdir()
    with pytest.raises(WalletError, match="outside its folder"):
        conda.unpack(conda.resolve("tool"), root)


def test_a_changed_or_missing_download_is_refused(channel):
    node, ssl = conda.resolve("nodejs 24.*")
    (channel.folder / node.archive).write_bytes(b"other")
    (channel.folder / ssl.archive).unlink()
    with pytest.raises(WalletError, match=r"nodejs 24\.1 .* does not have the pinned hash"):
        conda.download(node)
    with pytest.raises(WalletError, match=r"cannot download openssl 3\.5 .*--update-debian.*404"):
        conda.download(ssl)


def test_a_lock_file_names_no_server_and_takes_updates_when_asked(channel, tmp_path, capsys):
    file = tmp_path / "wallet.lock"
    assert build(file) == build(file) == build(None) == ["nodejs 24.1", "openssl 3.5"]
    assert "127.0.0.1" not in file.read_text()
    assert "has updates" not in capsys.readouterr().err
    channel.publish("openssl", "3.6")
    next_day()
    assert build(file) == ["nodejs 24.1", "openssl 3.5"]
    assert f"has updates for packages that {file} pins: openssl\n" in capsys.readouterr().err
    assert build(None) == build(file, "debian") == build(file) == ["nodejs 24.1", "openssl 3.6"]


def test_a_lock_file_cannot_lead_out_of_the_channel(channel, tmp_path):
    build(file := tmp_path / "wallet.lock")
    file.write_text(file.read_text().replace("linux-64/nodejs", "../other/linux-64/nodejs"))
    with pytest.raises(WalletError, match="is not a valid archive"):
        build(file)


def test_offline_a_build_goes_on_with_what_it_has(channel, tmp_path, capsys):
    first = build(file := tmp_path / "wallet.lock")
    node, ssl = conda.resolve("nodejs 24.*")
    downloaded = conda.download(node)
    channel.close()
    next_day()
    assert build(file) == build(None) == first
    assert capsys.readouterr().err.count("updates: cannot fetch the index of conda-forge\n") == 2
    assert conda.download(node) == downloaded
    for needs_it in (partial(conda.download, ssl), partial(conda.resolve, "nodejs 22.*")):
        with pytest.raises(WalletError, match="WALLET_CONDA_MIRROR names another mirror"):
            needs_it()


def test_a_zygote_has_one_openssl_and_debians_certificates():
    debians = [f"usr/lib/x86_64-linux-gnu/lib{name}" for name in ("ssl.so.3", "sqlite3.so.0")]
    own = ["lib/libssl.so.3", "lib/libsqlite3.so.0", "include/a.h", "lib/a.a", "ssl/certs/.keep"]
    tree = dict.fromkeys([*debians, *(f"var/lang/{path}" for path in own)], File(b""))
    root = conda.for_zygote(tree | {"var/lang": Folder()})
    assert [root[path] for path in debians] == [Link("/var/lang/lib/libssl.so.3"), File(b"")]
    assert [path for path in own if f"var/lang/{path}" in root] == own[:2]
    assert root["var/lang/ssl/cert.pem"] == Link("/etc/ssl/certs/ca-certificates.crt")


def test_a_stripped_library_still_links_and_loads(tmp_path):
    (tmp_path / "a.c").write_text("int answer(void) { int long_name = 42; return long_name; }")
    (tmp_path / "main.c").write_text("int answer(void); int main(void) { return answer(); }")
    subprocess.run(["gcc", "-g", "-shared", "a.c", "-o", "a.so"], cwd=tmp_path, check=True)
    assert b"long_name" in (tmp_path / "a.so").read_bytes()
    strip(tmp_path / "a.so")
    assert b"long_name" not in (tmp_path / "a.so").read_bytes()
    subprocess.run(["gcc", "main.c", tmp_path / "a.so"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 42
