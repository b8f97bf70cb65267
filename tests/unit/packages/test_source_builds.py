"""A package without a wheel is named, and is built in a sandbox if the provider asks."""

import json
import os
import re
import shutil
import socket
from dataclasses import asdict, replace

import pytest
from testkit.apps import write, write_wheel
from testkit.packages import (
    LOCAL,
    index,
    load,
    pins,
    pyproject,
    python,
    resolve,
    sha256,
    uv,
    versions,
    write_sdist,
)
from wallet._build import lock, sdists, wheels
from wallet._errors import WalletError
from wallet._system.home import home

BUILD = {"build_from_source": True}
LOOKS_AROUND = """
import os, socket, other
seen = [name for name in os.environ if "SECRET" in name]
seen += ["init"] * (b"SECRET" in open("/proc/1/environ", "rb").read())
seen += [path for path in {paths!r} if os.path.exists(path)]
seen += ["port"] * (socket.socket().connect_ex(("127.0.0.1", {port})) == 0)
seen += ["root"] * os.access(other.__file__, os.W_OK)
source = repr(seen)
"""


def module(wheel, folder):
    root = wheels.install(python(), wheel, load(folder).recipe.requirements)
    return (root / python().site_packages / f"{wheel.name}.py").read_text()


@pytest.mark.parametrize("setting", ["", "--only-binary :all:", "--prefer-binary", "uv.toml"])
def test_an_older_release_is_never_taken_for_its_wheels(tmp_path, shelf, setting):
    write_wheel(shelf, "top", "2.0", requires=["plain"])
    write_sdist(shelf, "plain", code=f"open({str(tmp_path / 'ran')!r}, 'w')")
    files = {"requirements.txt": LOCAL + f"{setting.removesuffix('uv.toml')}\ntop"}
    files |= {"uv.toml": "no-build = true"} if setting == "uv.toml" else {}
    message = r"plain 1\.0, which top 2\.0 needs, has no wheel .* --build-from-source"
    with pytest.raises(WalletError, match=message):
        resolve(tmp_path, files)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("has_source", [True, False])
def test_a_runtime_that_has_a_wheel_is_named(tmp_path, shelf, capsys, has_source):
    write_wheel(shelf, "under", "3.0", tag="cp312-cp312-manylinux2014_x86_64")
    write_wheel(shelf, "under", "3.0", tag="cp314-cp314-win_amd64")
    message = r'under 3\.0 has no wheel .* for `runtime = "python3.12"`(\. To build|$)'
    if has_source:
        write_sdist(shelf, "under", "3.0")
    else:
        assert versions(tmp_path, {"requirements.txt": LOCAL + "under"}) == {"under": "2.0"}
        assert re.search(f"(?m)gets older releases, because {message}", capsys.readouterr().err)
    with pytest.raises(WalletError, match=message):
        resolve(tmp_path, {"requirements.txt": LOCAL + ("under" if has_source else "under==3.0")})


def test_a_build_gets_its_tools_and_nothing_of_this_machine(tmp_path, shelf, monkeypatch):
    monkeypatch.setenv("A_SECRET", "value")
    with socket.create_server(("127.0.0.1", 0)) as server, index(shelf) as url:
        paths = [str(tmp_path), str(home()), __file__]
        code = LOOKS_AROUND.format(paths=paths, port=server.getsockname()[1])
        write_sdist(shelf, "plain", code=code, requires=["under<2"], tools=["other"])
        under, plain = resolve(tmp_path, {"requirements.txt": f"-i {url}\nplain"}, **BUILD)
    assert (under.version, module(plain, tmp_path)) == ("1.0", "[]")
    assert plain.source.sha256 == sha256(shelf / "plain-1.0.tar.gz")
    assert [tool.name for tool in plain.source.tools] == ["other"]
    assert "127.0.0.1" not in json.dumps(asdict(plain))


def test_a_pinned_build_is_repeated_only_on_request_and_must_give_the_same(tmp_path, shelf):
    write_sdist(shelf, "plain", code=f"source = '# {os.urandom(8).hex()}'")
    (wheel,) = resolve(tmp_path, {"requirements.txt": LOCAL + "plain"}, **BUILD)
    lock._store(tmp_path / "wallet.lock", {"key": replace(pins(), wheels=(wheel,))}, {})
    assert lock._load(tmp_path / "wallet.lock")[0]["key"].wheels == (wheel,)

    def rebuild(wheel, **options):
        requirements = load(tmp_path, **options).recipe.requirements
        sdists.Builder(pins().debian, pins().conda, requirements).rebuild(wheel, wheel.source)

    rebuild(wheel)
    shutil.rmtree(cached := wheels.unpacked(python(), wheel, pytest.fail, None))
    with pytest.raises(WalletError, match=r"pins plain 1\.0 as built .* --build-from-source"):
        rebuild(wheel)
    rebuild(wheel, **BUILD)
    assert cached.exists()
    with pytest.raises(WalletError, match="does not give the wheel that"):
        rebuild(replace(wheel, sha256="0" * 64), **BUILD)


def test_a_lock_of_uv_is_built_from_the_key_in_wallet_toml(tmp_path, shelf):
    write_sdist(shelf, "plain")
    more = '[tool.uv]\nno-index = true\nfind-links = ["wheels"]'
    write(tmp_path, {"pyproject.toml": pyproject("app", "plain", more=more)})
    uv(tmp_path, "lock")
    with pytest.raises(WalletError, match=r"plain 1\.0 has no wheel"):
        resolve(tmp_path)
    config = "version = 1\n[functions.f]\nbuild_from_source = true"
    assert versions(tmp_path, {"wallet.toml": config}) == {"plain": "1.0"}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("raise SystemExit('no libfoo')", r"(?s)cannot build plain-1\.0\.tar\.gz.*no libfoo"),
        ("def get_requires_for_build_wheel(): return ['a @ file:///a.whl']", "tool from a URL"),
        ("import os; os.symlink('/usr', '/build/out/needs'); os._exit(0)", "left no file needs"),
    ],
)
def test_a_build_that_goes_wrong_says_how(tmp_path, shelf, code, message):
    write_sdist(shelf, "plain", code=code)
    with pytest.raises(WalletError, match=message):
        resolve(tmp_path, {"requirements.txt": LOCAL + "plain"}, **BUILD)


def test_nothing_is_built_without_a_sandbox(tmp_path, shelf, monkeypatch):
    write_sdist(shelf, "plain")
    write(tmp_path, {"bin/bwrap": "#!/bin/sh\necho no namespaces >&2; exit 1"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    with pytest.raises(WalletError, match=r"needs a sandbox, .*: no namespaces"):
        resolve(tmp_path, {"requirements.txt": LOCAL + "plain"}, **BUILD)
