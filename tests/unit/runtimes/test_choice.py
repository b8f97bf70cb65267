"""Which runtime a function gets: from its key, its lock file, its project's files or by default."""

import json
import shutil

import pytest
from testkit import TESTS
from testkit.apps import ECHO, write
from wallet import WalletError
from wallet._build import project, runtimes
from wallet._build.lock import Lock
from wallet._build.pins import Pins

HANDLERS = {"function.py": ECHO}, {"index.js": "exports.handler = (event) => event;"}
PYTHON, NODE = HANDLERS


def chosen(folder, files):
    return [source.runtime.name for source in project.load(write(folder, files)).functions]


def toml(**functions):
    tables = "".join(f"[functions.{name}]\n{keys}\n" for name, keys in functions.items())
    return {"wallet.toml": f"version = 1\n{tables}"}


def requires(text):
    return PYTHON | {"pyproject.toml": f'[project]\nname = "a"\nrequires-python = "{text}"\n'}


def engines(text):
    return NODE | {"package.json": json.dumps({"engines": {"node": text}})}


def lock(folder, files, update=False):
    """Writes the lock file as a build does, but with no packages."""
    sources = project.load(write(folder, files)).functions
    pins = Lock(folder / "wallet.lock", write=True, update=update)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Lock, "_resolve", lambda *_: Pins(()))
        patch.setattr("wallet._build.lock._note_updates", lambda *_: None)
        for source in sources:
            pins.pins(source.recipe)
        pins.save({source.name: source.runtime for source in sources})
    return [source.runtime.name for source in sources]


@pytest.mark.parametrize(
    ("files", "runtime"),
    [
        (PYTHON, "python3.13"),
        (PYTHON | {".python-version": "3.12.4\n"}, "python3.12"),
        (PYTHON | {".python-version": b"\xef\xbb\xbf3.14\r\n"}, "python3.14"),
        (PYTHON | {".python-version": "# ours\n\n3.11.9  # first\n3.12\n"}, "python3.11"),
        (PYTHON | {".python-version": "cpython-3.12.4-linux-x86_64-gnu"}, "python3.12"),
        (PYTHON | {".python-version": "3.14.0rc1"}, "python3.14"),
        (PYTHON | {".python-version": "3.12-dev"}, "python3.12"),
        (PYTHON | {".python-version": "3"}, "python3.13"),
        (PYTHON | {".python-version": ""}, "python3.13"),
        (requires(">=3.9"), "python3.13"),
        (requires(">=3.9,<3.13"), "python3.12"),
        (requires(">= 3.9, <= 3.12"), "python3.12"),
        (requires(">3.13"), "python3.13"),
        (requires("~=3.11.2"), "python3.11"),
        (requires("==3.12.4"), "python3.12"),
        (requires(">=3.14.1"), "python3.14"),
        (requires(">=3.11,!=3.13.*"), "python3.14"),
        (requires(">=3.11") | {".python-version": "3.12"}, "python3.12"),
        (PYTHON | {"pyproject.toml": '[tool.poetry.dependencies]\npython="~3.12"'}, "python3.12"),
        (PYTHON | {"pyproject.toml": '[tool.poetry.dependencies]\npython="^3.9"'}, "python3.13"),
        (PYTHON | {"pyproject.toml": "[tool.ruff]\n"}, "python3.13"),
        (PYTHON | toml(f='debian = ["python3-numpy"]'), "python3.11"),
        (requires("<3.12") | toml(f='runtime = "python3.14"'), "python3.14"),
        (NODE, "nodejs24"),
        (engines(">=18"), "nodejs24"),
        (engines("^20 || ^22.11.0"), "nodejs22"),
        (engines(">= 18.0.0 < 23"), "nodejs22"),
        (engines("22.x"), "nodejs22"),
        (engines("22.11.0"), "nodejs22"),
        (engines("18 - 22"), "nodejs22"),
        (engines("*"), "nodejs24"),
        (engines(">=18") | {".nvmrc": "v22.11.0\r\n"}, "nodejs22"),
        (NODE | {".nvmrc": "lts/jod"}, "nodejs22"),
        (NODE | {".node-version": "22"}, "nodejs22"),
        (NODE | toml(f='runtime = "nodejs22.x"'), "nodejs22"),
    ],
)
def test_a_project_gets_what_it_asks_for(tmp_path, capsys, files, runtime):
    assert chosen(tmp_path, files) == [runtime]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("files", "runtime"),
    [
        (PYTHON | {".python-version": "3.9.18"}, "python3.11"),
        (PYTHON | {".python-version": "3.10"}, "python3.11"),
        (PYTHON | {".python-version": "3.15"}, "python3.14"),
        (PYTHON | {".python-version": "3.14t"}, "python3.13"),
        (PYTHON | {".python-version": "pypy3.11"}, "python3.13"),
        (PYTHON | {".python-version": "my-venv"}, "python3.13"),
        (PYTHON | {".python-version": "9" * 5000}, "python3.13"),
        (requires(">=3.12") | {".python-version": "3.9"}, "python3.12"),
        (requires("<3.11"), "python3.11"),
        (engines("^20"), "nodejs22"),
        (engines("18.x"), "nodejs22"),
        (engines(">=26"), "nodejs24"),
        (engines("recent"), "nodejs24"),
    ],
)
def test_a_wish_that_cannot_be_met_gets_the_nearest_and_a_note(tmp_path, capsys, files, runtime):
    assert chosen(tmp_path, files) == [runtime]
    assert f"but the function gets {runtime}. To choose, set `runtime`" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("python3.9", 'The nearest is `runtime = "python3.11"`'),
        ("python3.12.4", 'The nearest is `runtime = "python3.12"`'),
        ("nodejs20.x", 'The nearest is `runtime = "nodejs22"`'),
        ("nodejs18", 'The nearest is `runtime = "nodejs22"`'),
        ("go1.x", "runs from a `bootstrap` program"),
        ("", "python3.14, nodejs22"),
        ("nodejs22", "cannot run this function"),
    ],
)
def test_a_runtime_that_is_not_offered_is_refused_at_its_line(tmp_path, name, advice):
    with pytest.raises(WalletError, match=r"wallet\.toml, line 3") as refusal:
        chosen(tmp_path, PYTHON | toml(f=f'runtime = "{name}"'))
    assert advice in str(refusal.value)


def test_lambdas_names_for_a_bootstrap_are_taken():
    assert runtimes.named("provided.al2023") == runtimes.named("provided.al2") == runtimes.PROVIDED


@pytest.mark.parametrize("files", [{"pyproject.toml": "[project"}, {".python-version": b"\xff3"}])
def test_a_damaged_file_is_named(tmp_path, files):
    with pytest.raises(WalletError, match=next(iter(files))):
        chosen(tmp_path, PYTHON | files)


def test_the_nearest_file_in_the_apps_folder_counts(tmp_path):
    files = {f"{name}/function.py": ECHO for name in "ab"} | toml(a='path = "a"', b='path = "b"')
    write(tmp_path, {".python-version": "3.11"})
    assert chosen(tmp_path / "app", files) == ["python3.13", "python3.13"]
    files = {".python-version": "3.12", "b/.python-version": "3.14"}
    assert chosen(tmp_path / "app", files) == ["python3.12", "python3.14"]


def test_a_lock_file_keeps_a_runtime_whatever_the_project_asks_for(tmp_path, capsys):
    assert lock(tmp_path, requires("<3.13")) == ["python3.12"]
    assert lock(tmp_path, requires(">=3.9") | {"requirements.txt": "six"}) == ["python3.12"]
    assert lock(tmp_path, {}, update=True) == ["python3.12"]
    assert lock(tmp_path, toml(renamed="")) == ["python3.12"]
    assert lock(tmp_path, requires("<3.11")) == ["python3.12"]
    assert lock(tmp_path, {".python-version": "3.13"}) == ["python3.12"]
    assert "gets python3.12, which the lock file pins" in capsys.readouterr().err


def test_each_function_keeps_its_own_runtime(tmp_path):
    old, new = 'runtime = "python3.11"', 'runtime = "python3.14"'
    assert lock(tmp_path, PYTHON | toml(a=old, b=new)) == ["python3.11", "python3.14"]
    assert lock(tmp_path, toml(a=new, b=old)) == ["python3.14", "python3.11"]
    assert lock(tmp_path, toml(a="", b="", c="")) == ["python3.14", "python3.11", "python3.13"]


def test_a_released_lock_file_keeps_debians_runtimes_when_requirements_change(tmp_path):
    folder = shutil.copytree(TESTS / "released/project", tmp_path / "app")
    changed = {"score/requirements.txt": "six", "greet/package.json": '{"engines":{"node":">=16"}}'}
    assert lock(folder, changed) == lock(folder, {}) == ["python3.11", "nodejs18", "python3.11"]


def test_a_damaged_lock_file_can_be_written_anew(tmp_path):
    with pytest.raises(WalletError, match="cannot use"):
        lock(tmp_path, PYTHON | {"wallet.lock": '{"version":1,"zygotes":{},"runtimes":{"a":1}}'})
    assert lock(tmp_path, {}, update=True) == ["python3.13"]
