"""What of the package ships in the guest, and what makes its initrd stale."""

import os
import shutil
import subprocess
import sys

import grimp
import pytest
from wallet._build import guest_files, guest_image
from wallet._build.firmware import PACKAGE


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the package, which the guest is built from."""
    copy = tmp_path / "wallet"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(guest_files, "PACKAGE", copy)
    return copy


@pytest.mark.parametrize(
    ("file", "rebuilds"),
    [
        ("_lab/bench/plots.py", False),
        ("_lab/sim/plot.py", False),
        ("_cli/run.py", False),
        ("_node/launch.py", False),
        ("_build/config.py", False),
        ("_agent/init.sh", True),
        ("_agent/routes.py", True),
        ("_formats/policy.py", True),
        ("guest/_scheduler.py", True),
    ],
)
def test_only_an_edit_to_what_ships_rebuilds_the_initrd(package, file, rebuilds):
    before = guest_image.source_key()
    (package / file).write_text((package / file).read_text() + "# An edit.\n")
    assert (guest_image.source_key() != before) == rebuilds


def test_what_ships_imports_nothing_that_stays_behind_but_the_builders(tmp_path):
    guest_files.copy(guest_files.PARTS, tmp_path / "wallet")
    paths = (file.relative_to(tmp_path).with_suffix("") for file in tmp_path.rglob("*.py"))
    shipped = {".".join(path.parts).removesuffix(".__init__") for path in paths}
    graph = grimp.build_graph("wallet", cache_dir=None)
    needed = {
        each for module in shipped for each in graph.find_modules_directly_imported_by(module)
    }
    assert needed - shipped == {"wallet._build.project", "wallet._build.sources"}


def test_a_guest_says_how_to_get_a_built_app(tmp_path):
    guest_files.copy(guest_files.PARTS, tmp_path / "wallet")
    (tmp_path / "function.py").write_text("def handler(event): ...")
    done = subprocess.run(
        [sys.executable, "-c", "import wallet; wallet.Provider('function.py').build()"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "WalletError" in done.stderr and "`wallet build --output FOLDER`" in done.stderr
