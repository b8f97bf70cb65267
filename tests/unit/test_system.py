"""Writing a file, and running an outside program."""

import os
from pathlib import Path

import pytest
from wallet import WalletError
from wallet._node import machine
from wallet._system import files, tools


def test_a_file_is_closed_before_it_is_renamed_as_windows_requires(tmp_path, monkeypatch):
    replace, was_open = Path.replace, []

    def watched(source, target):
        held = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
        was_open.append(os.path.realpath(source) in held)
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    files.write(tmp_path / "key", b"new", "key file", 0o600)
    assert was_open == [False]
    (written,) = tmp_path.iterdir()
    assert (written.read_bytes(), written.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_write_that_fails_leaves_no_partial_file(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(WalletError, match="cannot write the receipt"):
        files.write(tmp_path / "folder", b"new", "receipt")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


@pytest.mark.parametrize("use", [tools.run, tools.require])
def test_a_missing_program_is_named_as_it_was_given(use):
    with pytest.raises(WalletError, match=r"^there is no program at /nowhere/qemu$"):
        use(machine.program("/nowhere/qemu"))
    with pytest.raises(WalletError, match=r"^no-such-qemu is not installed"):
        use(machine.program("no-such-qemu"))
