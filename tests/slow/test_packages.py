"""Real packages: lock files, source builds, the bootstrap's own copies and missing libraries."""

import shutil

import pytest
from testkit.apps import write
from testkit.functions.host_harness import serve
from testkit.packages import SEALS, pyproject, uv
from wallet._errors import WalletError
from wallet._provider import builder
from wallet._system.home import home


def built(folder, imports, result, files, settings="", **options):
    source = f"import {imports}\ndef handler(event):\n    return {result}"
    config = f"version = 1\n[functions.f]\n{settings}"
    write(folder, {"function.py": source, "wallet.toml": config} | files)
    (function,) = builder.build(folder, **options).functions.values()
    return function


def test_a_locked_project_with_a_src_layout_builds_again_offline(tmp_path, monkeypatch):
    more = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
    more += '[dependency-groups]\ndev = ["iniconfig"]'
    files = {"pyproject.toml": pyproject("shop", "fastapi", "six==1.16.0", more=more)}
    files["src/shop/__init__.py"] = "import fastapi, six\nfrom importlib import metadata, util"
    uv(write(tmp_path, files), "lock")
    result = "shop.six.__version__, shop.metadata.version('shop'), shop.util.find_spec('iniconfig')"
    first = built(tmp_path, "shop", result, {}, lock=True)
    assert serve(first, {}) == ([["1.16.0", "1.0", None]], "")
    assert b"shop/__init__" not in first.zygote.image.read_bytes()
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setattr("wallet._build.uv.run", lambda *_, **__: pytest.fail("uv is asked"))
    assert serve(built(tmp_path, "shop", result, {}, "preload = []"), {})[0][0][0] == "1.16.0"


def test_a_package_that_needs_one_without_a_wheel_is_refused_or_current(tmp_path):
    function = (tmp_path, "num2words", "num2words.num2words(42, lang='ja')")
    files = {"requirements.txt": "num2words"}
    with pytest.raises(WalletError, match=r"docopt 0\.6\.2, which num2words .* has no wheel"):
        built(*function, files)
    assert serve(built(*function, files, build_from_source=True), {}) == (["四十二"], "")


def test_c_is_built_alike_in_another_home(tmp_path, monkeypatch):
    function = ("crcmod.crcmod", "__import__('sys').modules['crcmod.crcmod']._usingExtension")
    files, settings = {"requirements.txt": "crcmod==1.7"}, "build_from_source = true"
    first = built(tmp_path / "app", *function, files, settings, lock=True)
    assert serve(first, {}) == ([True], "")
    shared = [home("cache", kind) for kind in ("apt", "conda", "cpython", "debs")]
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "another home"))
    for folder in shared:
        (home("cache") / folder.name).symlink_to(folder)
    there = shutil.copytree(tmp_path / "app", tmp_path / "elsewhere")
    assert built(there, *function, files, settings).zygote.measurement == first.zygote.measurement


def test_a_function_may_have_an_old_cbor2_and_cryptography(tmp_path):
    source = SEALS + (
        "import cbor2, cryptography.fernet, importlib.metadata\n"
        "def handler(event):\n"
        "    own = cryptography.fernet.Fernet(cryptography.fernet.Fernet.generate_key())\n"
        "    versions = [importlib.metadata.version('cbor2'), cryptography.__version__]\n"
        "    return versions, cbor2.loads(own.decrypt(own.encrypt(cbor2.dumps(seals(event)))))"
    )
    files = {"function.py": source, "requirements.txt": "cbor2==5.6.5\ncryptography==38.0.4"}
    function = built(tmp_path, "", "", files, "storage = true")
    assert serve(function, b"data") == ([[["5.6.5", "38.0.4"], b"data"]], "")


def test_a_missing_library_is_named_and_its_remedy_works(tmp_path, capsys):
    function = (
        tmp_path,
        "lightgbm",
        "lightgbm.__version__",
        {"requirements.txt": "lightgbm==4.6.0"},
    )
    built(*function, "preload = []")
    assert 'add `debian = ["libgomp1"]` in wallet.toml' in capsys.readouterr().err
    mended = built(*function, 'debian = ["libgomp1"]')
    assert " lacks " not in capsys.readouterr().err
    assert serve(mended, {})[0] == ["4.6.0"]
