"""`wallet measure`, as it is typed."""

import hashlib
import json

from click.testing import CliRunner
from wallet._attestation import Tcb
from wallet._attestation.launch import launch_digest
from wallet._build import firmware, prebuilt
from wallet._build.app import Build, build
from wallet._cli import main


def measure(*arguments):
    return CliRunner(catch_exceptions=False).invoke(main, ["measure", *map(str, arguments)])


def test_the_firmware_is_measured_by_default_or_under_any_name(tmp_path):
    igvm = firmware.locate().igvm.read_bytes()
    (tmp_path / "download").write_bytes(igvm)
    digest = launch_digest(igvm).hex()
    assert measure().stdout == measure(tmp_path / "download").stdout == digest + "\n"
    assert json.loads(measure("--json").stdout) == {"format": 1, "monitor": digest}


def test_what_cannot_be_measured_is_refused(tmp_path):
    (tmp_path / "wallet.igvm").write_text("<html>")
    (tmp_path / "notes.txt").write_text("hello")
    prebuilt.save(Build({}, (bytes(48),), Tcb(), None), tmp_path / "built")
    for name, code, cause in (
        ("wallet.igvm", 1, "starts with b'<htm'"),
        ("notes.txt", 1, "notes.txt"),
        ("built", 1, "holds a prebuilt app"),
        ("missing", 2, "does not exist"),
    ):
        result = measure(tmp_path / name)
        assert (result.exit_code, result.stdout) == (code, "")
        assert cause in result.stderr


def test_a_functions_measurement_covers_its_code_and_data_but_not_its_place(tmp_path):
    def measured(place, code=b"def handler(event): return 1\n", model=b"\1\2\3"):
        folder = tmp_path / place / "score"
        folder.mkdir(parents=True)
        (folder / "function.py").write_bytes(code)
        (folder / "model.bin").write_bytes(model)
        result = json.loads(measure(folder, "--json").stdout)["functions"]["function"]
        assert {file.name for file in folder.iterdir()} == {"function.py", "model.bin"}
        return result

    first, same = measured("a"), measured("b")
    others = measured("c", model=b"\1\2\4"), measured("d", code=b"def handler(event): return 2\n")
    assert first == same
    assert len({result["function"] for result in (first, *others)}) == 3
    assert {result["zygote"] for result in others} == {first["zygote"]}
    archive = build(tmp_path / "a/score").functions["function"].archive
    assert first["function"] == hashlib.sha384(archive).hexdigest()
    assert measure(tmp_path / "a/score").stdout == (
        f"function\n  function  {first['function']}\n  zygote    {first['zygote']}\n"
    )
