"""pyproject.toml, the lock files of other tools, and the user's own projects."""

import pytest
from testkit.apps import ECHO, write, write_wheel
from testkit.packages import LOCAL, load, pyproject, resolve, snapshot, uv, versions
from wallet._errors import WalletError

UV = '[tool.uv]\nno-index = true\nfind-links = ["wheels"]\n'
DEV = '[dependency-groups]\ndev = ["other"]\n'
PACKAGE = '[build-system]\nrequires = []\nbuild-backend = "none"\n'
BOTH = {"top": "1.0", "under": "1.0"}


@pytest.mark.parametrize("version", ['version = "1.0"', 'dynamic = ["version"]'])
def test_a_project_gives_its_dependencies_and_stays_as_it_is(tmp_path, shelf, version):
    more = UV + DEV + PACKAGE + '[tool.uv.pip]\noutput-file = "out.txt"\nno-build = true'
    load(tmp_path, {"pyproject.toml": pyproject("app", "top", more=more, version=version)})
    before = snapshot(tmp_path)
    assert versions(tmp_path) == BOTH
    assert snapshot(tmp_path) == before


def test_a_lock_of_uv_is_obeyed_until_it_is_stale(tmp_path, shelf):
    needs = ["top", "other; sys_platform == 'win32'"]
    write(tmp_path, {"pyproject.toml": pyproject("app", *needs, more=UV + DEV)})
    uv(tmp_path, "lock")
    write_wheel(shelf, "under", "1.5")
    key, before = load(tmp_path).recipe.key, snapshot(tmp_path)
    assert versions(tmp_path) == BOTH
    assert snapshot(tmp_path) == before

    stale = {"pyproject.toml": pyproject("app", *needs, "under>1", more=UV + DEV)}
    assert load(tmp_path, stale).recipe.key != key
    with pytest.raises(WalletError, match=r"uv\.lock is out of date .* run `uv lock`"):
        resolve(tmp_path)
    key = load(tmp_path).recipe.key
    uv(tmp_path, "lock")
    assert load(tmp_path).recipe.key != key
    assert versions(tmp_path) == BOTH | {"under": "1.5"}


@pytest.mark.parametrize("name", ["requirements.txt", "pylock.toml"])
def test_an_export_works_and_its_project_goes_into_the_function(tmp_path, shelf, name):
    files = {"pyproject.toml": pyproject("my-app", "top", more=UV + DEV + PACKAGE)}
    write(tmp_path, files | {"src/my_app/__init__.py": "", "src/my_app/.env": "secret"})
    exported = uv(tmp_path, "export", "--no-dev", "--format", name)
    (tmp_path / "uv.lock").unlink()
    write_wheel(shelf, "under", "1.5")
    text = LOCAL * name.endswith(".txt") + exported
    assert versions(tmp_path, {name: text.replace("\n", "\r\n").encode("utf-16")}) == BOTH
    packed = load(tmp_path).selection.files
    assert {"my_app/__init__.py", "my_app-1.0.dist-info/METADATA"} <= set(packed)
    assert "my_app/.env" not in packed


@pytest.mark.parametrize("locked", [False, True])
def test_a_member_of_a_workspace_gets_its_own_dependencies_and_siblings(tmp_path, shelf, locked):
    sources = '[tool.uv.workspace]\nmembers = ["parts/*"]\n[tool.uv.sources]\nlib.workspace = true'
    extra = '[project.optional-dependencies]\nfast = ["top"]\n'
    files = {
        "pyproject.toml": pyproject("root", "other", more=UV + sources),
        "parts/api/pyproject.toml": pyproject("api", "lib[fast]"),
        "parts/lib/pyproject.toml": pyproject("lib", more=extra + PACKAGE),
        "parts/lib/src/lib/__init__.py": "",
        "parts/lib/tests/test_lib.py": "",
    }
    write(tmp_path, files)
    if locked:
        uv(tmp_path, "lock")
        write_wheel(shelf, "under", "1.5")
    assert versions(tmp_path / "parts/api") == BOTH
    assert set(load(tmp_path / "parts/api").selection.files) == {
        *("function.py", "pyproject.toml", "lib/__init__.py", "lib-1.0.dist-info/METADATA")
    }


def test_a_workspace_that_is_no_project_gives_all_its_members(tmp_path, shelf):
    files = {"pyproject.toml": UV + '[tool.uv.workspace]\nmembers = ["lib"]', "lib/lib.py": ""}
    with pytest.raises(WalletError, match="needs a lock"):
        resolve(tmp_path, files | {"lib/pyproject.toml": pyproject("lib", "top")})
    uv(tmp_path, "lock")
    assert versions(tmp_path) == BOTH
    assert "lib.py" in load(tmp_path).selection.files


def test_a_path_dependency_without_a_static_version_is_packed_unbuilt(tmp_path, shelf):
    extra = '[project.optional-dependencies]\nmore = ["other"]\n'
    lib = pyproject("lib", "top", more=extra + PACKAGE, version='dynamic = ["version"]')
    files = {"libs/pyproject.toml": lib, "libs/lib.py": "", "libs/setup.py": ""}
    files["requirements.txt"] = LOCAL + "-e ./libs[more]"
    assert versions(tmp_path, files) == BOTH | {"other": "1.0"}
    assert {"lib.py", "setup.py"} & set(load(tmp_path).selection.files) == {"lib.py"}


def test_a_handler_is_found_in_src(tmp_path):
    config = 'version = 1\n[functions.f]\nhandler = "app.main.handler"'
    files = {"wallet.toml": config, "pyproject.toml": pyproject("app"), "src/app/main.py": ECHO}
    assert "app/main.py" in load(tmp_path, files).selection.files
    assert "app/main.py" in load(tmp_path, files | {"requirements.txt": "six"}).selection.files


def test_requirements_txt_wins_and_says_so_over_a_lock(tmp_path, capsys):
    files = {"requirements.txt": "six", "pyproject.toml": pyproject("app", "idna")}
    assert load(tmp_path, files).recipe.requirements.names == {"six"}
    assert not capsys.readouterr().err
    assert load(tmp_path, {"uv.lock": ""}).recipe.requirements.names == {"six"}
    assert "requirements.txt lists the packages, not uv.lock" in capsys.readouterr().err


def test_settings_of_tools_alone_ask_for_nothing(tmp_path):
    key = load(tmp_path).recipe.key
    assert load(tmp_path, {"pyproject.toml": "[tool.ruff]\nline-length = 9"}).recipe.key == key


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"requirements.txt": "-e ../outside"}, "outside is outside the app's folder"),
        (
            {
                "pyproject.toml": pyproject(
                    "a", "b", more="[tool.uv.sources]\nb.path = '../outside'"
                )
            },
            "outside is outside the app's folder",
        ),
        (
            {
                "pyproject.toml": pyproject(
                    "a", more="[tool.setuptools]\npackage-dir.'' = '../outside'"
                )
            },
            "b.py is outside the project",
        ),
        ({"pyproject.toml": '[project]\nname = "a"\ndynamic = ["dependencies"]'}, "only the build"),
        ({"pyproject.toml": "[project"}, "pyproject.toml.* at the end of a table"),
        ({"pyproject.toml": pyproject("a", "b"), "poetry.lock": ""}, "run `poetry export"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\nb = '^1'"}, "Poetry's own table"),
        ({"uv.lock": ""}, "no pyproject.toml beside it"),
        ({"uv.lock": "<<<<<<<", "pyproject.toml": pyproject("a")}, "Failed to parse `uv.lock`"),
        ({"pylock.toml": "packages = 1"}, "not a lock file of packages"),
        ({"pylock.toml": "[[packages]]\nname = 'a'\nvcs.type = 'git'"}, "a comes from a Git repo"),
        (
            {"pyproject.toml": pyproject("a"), "src/util.py": "", "util.py": ""},
            "would both be imported as util.py",
        ),
    ],
)
def test_a_project_that_cannot_be_used_is_refused_by_name(tmp_path, files, message):
    write(tmp_path / "outside", {"pyproject.toml": pyproject("b"), "b.py": ""})
    with pytest.raises(WalletError, match=message):
        resolve(tmp_path / "app", files)
