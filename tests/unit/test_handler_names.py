"""Which file a handler's name stands for."""

import pytest
from testkit.apps import write
from wallet._build import handler_names, project
from wallet._errors import WalletError


def _load(folder, handler, files, path="."):
    config = f'version = 1\n[functions.f]\npath = "{path}"\nhandler = "{handler}"\n'
    return project.load(write(folder, {"wallet.toml": config, **dict.fromkeys(files, "")}))


@pytest.mark.parametrize(
    ("handler", "files"),
    [
        ("src/app.handler", ["src/app.py"]),
        ("src.app.handler", ["src/app.py", "src.js"]),
        ("my-src/deep/app.handler", ["my-src/deep/app/__init__.py"]),
        ("src/app.handler", ["src/app.mjs"]),
        ("src.app.handler", ["src/app.js", "src.js"]),
        ("api.handler", ["api/index.js"]),
        ("index.a.b", ["index.cjs"]),
        ("v1.2/index.a.$b", ["v1.2/index.js", "v1/2/index/a.js"]),
    ],
)
def test_the_first_of_the_files_has_the_handler(tmp_path, handler, files):
    assert _load(tmp_path, f"./{handler}", files).functions[0].handler == handler
    assert handler_names.find(tmp_path, handler) == files[0]


def test_a_lone_script_may_have_nested_exports(tmp_path):
    assert _load(tmp_path, "one.a.b", ["one.js"], "one.js").functions[0].handler == "one.a.b"


@pytest.mark.parametrize(
    ("handler", "message"),
    [
        ("../app.handler", "is not MODULE.FUNCTION"),
        ("src/../app.handler", "is not MODULE.FUNCTION"),
        ("/app.handler", "is not MODULE.FUNCTION"),
        ("app", "is not MODULE.FUNCTION"),
        ("src/app.handler", "has no src/app.py or src/app.js"),
        ("typed.handler", "typed.ts is TypeScript"),
    ],
)
def test_a_name_that_leads_nowhere_is_refused(tmp_path, handler, message):
    with pytest.raises(WalletError, match=f"line 4: functions.f.handler: .*{message}"):
        _load(tmp_path, handler, ["app.py", "typed.ts"])
