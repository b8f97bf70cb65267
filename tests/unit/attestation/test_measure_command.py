"""`wallet measure`, as it is typed."""

import hashlib
import json

from click.testing import CliRunner
from testkit.formats.igvm_files import entry_for, reset_vmsa, small_firmware, small_launch, vmsas
from wallet._artifacts import prebuilt
from wallet._artifacts.built import BuiltApp
from wallet._attestation import Tcb
from wallet._attestation.launch import firmware_measurement, for_host, launch_digest
from wallet._build import firmware
from wallet._cli import main
from wallet._provider.builder import build


def measure(*arguments):
    return CliRunner(catch_exceptions=False).invoke(main, ["measure", *map(str, arguments)])


def test_the_firmware_is_measured_by_default_or_under_any_name(tmp_path):
    igvm = firmware.locate().igvm.read_bytes()
    (tmp_path / "download").write_bytes(igvm)
    digest = firmware_measurement(igvm).hex()
    assert measure().stdout == measure(tmp_path / "download").stdout == digest + "\n"
    as_json = json.loads(measure("--json").stdout)
    assert (as_json["format"], as_json["monitor"]) == (1, digest)


def test_options_give_the_launch_digest_that_a_report_will_show(tmp_path):
    (file := tmp_path / "small.igvm").write_bytes(small_firmware())
    assert measure(file).stdout == entry_for(small_launch()).hex() + "\n"
    result, digest = measure(file, "--cpus", 8), small_launch(*vmsas(8)).hex()
    assert result.stdout == digest + "\n"
    assert "not for `monitors`" in result.stderr
    as_json = json.loads(measure(file, "--cpus", 8, "--json").stdout)
    assert as_json == {"format": 1, "launch_digest": digest} | dict.fromkeys(
        ("compiler", "commit", "dirty")
    )
    direct = launch_digest(for_host(small_firmware(), 1, direct_vmsa=True)).hex() + "\n"
    assert measure(file, "--direct-vmsa").stdout == direct
    assert measure(file, "--direct-vmsa", "--cpus", 8).stdout == direct
    for mistake in (file, "--cpus", 0), (file, "--cpus", 65), (tmp_path, "--cpus", 2):
        assert measure(*mistake).exit_code == 2


def test_another_guests_file_gives_its_whole_launch_digest(tmp_path):
    (file := tmp_path / "other.igvm").write_bytes(small_firmware(reset_vmsa()))
    assert measure(file).stdout == small_launch(reset_vmsa()).hex() + "\n"
    assert "no place for a direct VMSA" in measure(file, "--direct-vmsa").stderr


def test_what_cannot_be_measured_is_refused(tmp_path):
    (tmp_path / "wallet.igvm").write_text("<html>")
    (tmp_path / "notes.txt").write_text("hello")
    prebuilt.save(BuiltApp({}, (bytes(48),), Tcb(), None), tmp_path / "built")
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
