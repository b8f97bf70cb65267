"""Which changes to files make `wallet run --watch` run again."""

import time

import pytest
from testkit.apps import write
from wallet._cli import saves

pytestmark = pytest.mark.timeout(120)


def test_only_a_file_of_the_users_counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"app/wallet.toml": "", "app/env/pyvenv.cfg": "", "app/lib/z.py": "", "in": ""})
    paths = [tmp_path / "app/wallet.toml", tmp_path / "in"]
    with saves.watching(paths, tmp_path / "app/r") as next_save:
        others = [".git/index", "__pycache__/a.pyc", ".a.py.swp", "env/a.py", "a.log", "../beside"]
        write(tmp_path / "app", dict.fromkeys([*others, "r", "r.2", "r.app", "r.1f.partial"], "1"))
        (tmp_path / "app/lib/z.py").write_text("1")
        assert next_save() == "app/lib/z.py"
        # As an editor saves, and twice, since the first time leaves another file in its place.
        for text in "12":
            time.sleep(0.3)
            (write(tmp_path, {"new": text}) / "new").replace(tmp_path / "in")
            assert next_save() == "in"
