"""What a requirements.txt may say, and where its packages are looked for."""

import hashlib
import re
import zipfile

import pytest
from testkit.apps import write, write_wheel
from testkit.packages import (
    LOCAL,
    PASSWORD,
    backend,
    index,
    load,
    python,
    resolve,
    sha256,
    versions,
)
from wallet._artifacts.archive import scan
from wallet._build import wheels
from wallet._errors import WalletError

BOTH = {"top": "1.0", "under": "1.0"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_is_read_however_it_was_saved(tmp_path, shelf, encoding):
    plain = load(tmp_path, {"requirements.txt": LOCAL + "top==1.0"}).recipe.key
    text = "\ufeff" * encoding.endswith("be") + LOCAL + "\ntop == 1.0 # é\n"
    files = {"requirements.txt": text.replace("\n", "\r\n").encode(encoding)}
    assert versions(tmp_path, files) == BOTH
    assert load(tmp_path).recipe.key == plain


def test_included_files_markers_and_prereleases_count(tmp_path, shelf):
    write_wheel(shelf, "other", "2.0b1")
    files = {
        "requirements.txt": "-r sub/more.txt\n--pre\nother\ntop; sys_platform == 'win32'",
        "sub/more.txt": "--no-index\n-f ../wheels\n-c limits.txt\nunder",
        "sub/limits.txt": "under<2",
    }
    assert versions(tmp_path, files) == {"other": "2.0b1", "under": "1.0"}
    key = load(tmp_path).recipe.key
    assert load(tmp_path, {"sub/limits.txt": "under<3"}).recipe.key != key


def test_a_pinned_wheel_is_found_again_among_lines_for_other_platforms(tmp_path, shelf):
    lines = "under==1.0; sys_platform == 'linux'\nunder==2.0; sys_platform != 'linux'"
    (wheel,) = resolve(tmp_path, {"requirements.txt": LOCAL + lines})
    url = wheels.locate(python(), wheel, load(tmp_path).recipe.requirements)
    assert url == (shelf / "under-1.0-py3-none-any.whl").as_uri()


def test_hashes_choose_the_file_and_are_enforced(tmp_path, shelf):
    best = python().version.replace(".", "")
    write_wheel(shelf, "under", "2.0", tag=f"cp{best}-cp{best}-manylinux2014_x86_64")
    plain = shelf / "under-2.0-py3-none-any.whl"

    def chosen(lines):
        return [wheel.file for wheel in resolve(tmp_path, {"requirements.txt": LOCAL + lines})]

    assert "manylinux" in chosen("under")[0]
    assert chosen(f"under==2.0 \\\n  --hash=sha256:{sha256(plain)}") == [plain.name]
    other = shelf / "other-1.0-py3-none-any.whl"
    long = hashlib.sha512(other.read_bytes()).hexdigest()
    assert chosen(f"other==1.0 --hash=sha512:{long}") == [other.name]
    for wrong in (f"sha256:{sha256(plain)}", f"sha512:{long[::-1]}"):
        with pytest.raises(WalletError, match="other does not have the pinned hash"):
            chosen(f"other==1.0 --hash={wrong}")


@pytest.mark.parametrize("way", ["option", "pip.conf", "PIP_INDEX_URL", "UV_DEFAULT_INDEX", "url"])
def test_a_private_index_is_used_and_leaves_no_trace(tmp_path, shelf, monkeypatch, capsys, way):
    with index(shelf) as url:
        lines = {
            "option": f"--index-url {url}\nother",
            "url": f"other @ {url.removesuffix('simple')}other-1.0-py3-none-any.whl",
        }
        if way == "pip.conf":
            write(tmp_path, {way: f"[global]\nindex-url = {url}"})
            monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / way))
        elif way.isupper():
            monkeypatch.setenv(way, url)
        (wheel,) = resolve(tmp_path, {"requirements.txt": lines.get(way, "other")})
        requirements = load(tmp_path).recipe.requirements
        assert wheels.locate(python(), wheel, requirements).endswith(wheel.file)
    assert wheel.sha256 == sha256(shelf / wheel.file)
    # The index is gone by now.
    files = scan(wheels.install(python(), wheel, requirements))
    assert f"{python().site_packages}/other.py" in files
    contents = [f.content.read_bytes() for f in files.values() if hasattr(f, "content")]
    assert not re.search(f"{PASSWORD}|127.0.0.1", f"{wheel} {contents} {capsys.readouterr()}")


def test_an_extra_index_does_not_hide_a_newer_release(tmp_path, shelf):
    write_wheel(tmp_path / "extra", "under", "0.1")
    with index(shelf) as url, index(tmp_path / "extra") as extra:
        lines = f"-i {url}\n--extra-index-url {extra}\nunder"
        assert versions(tmp_path, {"requirements.txt": lines}) == {"under": "2.0"}
        with pytest.raises(WalletError, match="under") as refusal:
            resolve(tmp_path, {"requirements.txt": lines.replace(PASSWORD, "wrong-one") + "==7"})
    assert "wrong-one" not in str(refusal.value)


def test_a_script_and_data_land_where_pip_puts_them(tmp_path, shelf, capsys):
    with zipfile.ZipFile(shelf / "other-1.0-py3-none-any.whl") as old:
        files = {name: old.read(name) for name in old.namelist()}
    added = {"other-1.0.dist-info/entry_points.txt": "[console_scripts]\nrun = other:main"}
    added["other-1.0.data/data/share/notes"] = "notes"
    files["other-1.0.dist-info/RECORD"] += "".join(f"{name},,\n" for name in added).encode()
    with zipfile.ZipFile(shelf / "other-1.0-py3-none-any.whl", "w") as new:
        for name, content in (files | added).items():
            new.writestr(name, content)
    (wheel,) = resolve(tmp_path, {"requirements.txt": "./wheels/other-1.0-py3-none-any.whl"})
    assert "goes into the zygote, which is public" in capsys.readouterr().err
    root = wheels.install(python(), wheel, load(tmp_path).recipe.requirements)
    assert (root / "usr/local/bin/run").read_text().startswith("#!/usr/local/bin/python3\n")
    assert (root / python().prefix / "share/notes").read_text() == "notes"
    assert "bin/run,,\n" in next(root.rglob("RECORD")).read_text()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("top==9", "no version of top==9"),
        ("windows", r"windows 1\.0 has no wheel for python.* on x86-64 Linux$"),
        ("top\nunder==2.0", "top.* depends? on under<2.* you require under==2.0"),
        ("top\nnumpy=2", r"requirements.txt.*numpy=2"),
        ("--no-binary :all:", "--no-binary is not supported"),
        ("-r requirements.txt", "include each other"),
        ("-r none.txt", "none.txt is not a file"),
        ("other --hash=sha256:" + "0" * 64, "other does not have the pinned hash"),
    ],
)
def test_a_requirement_that_cannot_be_met_gets_a_short_message(tmp_path, shelf, lines, message):
    write_wheel(shelf, "windows", tag="py3-none-win_amd64")
    with pytest.raises(WalletError, match=message) as refusal:
        resolve(tmp_path, {"requirements.txt": LOCAL + lines})
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("line", ["-e ./lib", "./lib", "lib @ ./lib", "-e ${LIB}"])
def test_no_way_of_naming_a_project_runs_its_build(tmp_path, shelf, monkeypatch, line):
    monkeypatch.setenv("LIB", str(tmp_path / "lib"))
    write(tmp_path / "lib", backend("lib", code=f"open({str(tmp_path / 'ran')!r}, 'w')"))
    with pytest.raises(WalletError, match=r"only .* build .* Wallet (does not run|runs no)"):
        resolve(tmp_path, {"requirements.txt": LOCAL + line})
    assert not (tmp_path / "ran").exists()
