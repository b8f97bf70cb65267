"""`wallet measure` names the compiler and commit that built the firmware, and claims no more."""

import json
import shutil
import subprocess
import tomllib

import pytest
from click.testing import CliRunner
from testkit.formats.igvm_files import reset_vmsa, small_firmware
from wallet._attestation.launch import firmware_measurement
from wallet._build import firmware, origin
from wallet._cli import main

TOOLCHAIN = firmware.CHECKOUT / "rust-toolchain.toml"
PINNED = tomllib.loads(TOOLCHAIN.read_text())["toolchain"]["channel"]


def git(folder, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


@pytest.fixture
def checkout(tmp_path):
    (folder := tmp_path / "checkout").mkdir()
    shutil.copy(TOOLCHAIN, folder)
    (folder / "source.rs").write_text("")
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Start", "--no-gpg-sign")
    return folder


@pytest.fixture
def built(tmp_path, monkeypatch):
    (tmp_path / "wallet.igvm").write_bytes(small_firmware())
    monkeypatch.setattr(firmware, "locate", lambda: firmware.Firmware(tmp_path))
    return firmware.locate()


def told(built):
    """The commit, whether it was dirty, and the sentence. The measurement is always bare."""
    plain, as_json = (CliRunner().invoke(main, ["measure", *more]) for more in ([], ["--json"]))
    assert plain.stdout == firmware_measurement(built.igvm.read_bytes()).hex() + "\n"
    fields = json.loads(as_json.stdout)
    assert (fields["compiler"] or "no record") in plain.stderr
    return fields["commit"], fields["dirty"], plain.stderr


def test_a_clean_build_names_the_pinned_compiler_and_its_own_commit(built, checkout):
    origin.record(built, checkout)
    head = git(checkout, "rev-parse", "HEAD")
    git(checkout, "commit", "-qm", "Later", "--allow-empty", "--no-gpg-sign")
    commit, dirty, sentence = told(built)
    assert (commit, dirty) == (head, False)
    assert sentence.startswith(f"Built by rustc {PINNED} ") and sentence.endswith(f" {head}.\n")


@pytest.mark.parametrize("name", ["source.rs", "untracked.rs"])
def test_uncommitted_changes_are_told(built, checkout, name):
    (checkout / name).write_text("// changed")
    origin.record(built, checkout)
    commit, dirty, sentence = told(built)
    assert (commit, dirty) == (git(checkout, "rev-parse", "HEAD"), True)
    assert "with uncommitted changes" in sentence


@pytest.mark.parametrize("lacking", ["repository", "own repository", "program"])
def test_a_build_without_git_names_no_commit(built, checkout, lacking, monkeypatch):
    if lacking == "repository":
        shutil.rmtree(checkout / ".git")
    elif lacking == "own repository":
        (checkout := checkout / "unpacked").mkdir()
    else:
        monkeypatch.setenv("RUSTC", shutil.which("rustc"))
        monkeypatch.setenv("PATH", str(checkout))
    origin.record(built, checkout)
    commit, dirty, sentence = told(built)
    assert (commit, dirty) == (None, None)
    assert "Built by rustc" in sentence and "unknown commit" in sentence


def test_nothing_is_claimed_without_a_record_of_that_very_file(built, checkout):
    unknown = (None, None, f"{origin.Origin()}\n")
    assert told(built) == unknown
    origin.record(built, checkout)
    built.igvm.write_bytes(small_firmware(reset_vmsa()))
    assert told(built) == unknown
    (built.folder / "origin.json").write_text("[")
    assert told(built) == unknown
