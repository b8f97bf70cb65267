"""`wallet report verify`, as it is typed."""

import base64
import json

import pytest
from click.testing import CliRunner
from testkit.formats.amd_evidence import CASES, DEBUG, MILAN, VLEK, Case, Forger
from testkit.formats.igvm_files import entry_for, small_launch, vmsas
from wallet._cli import main


def run(*arguments, input=None):
    arguments = ["report", "verify", *map(str, arguments)]
    runner = CliRunner(env={"WALLET_KDS_URL": ""}, catch_exceptions=False)
    return runner.invoke(main, arguments, input=input)


def verify(case, *flags, report=None, input=None):
    files = "--certs", case.folder / "chain.pem", "--certs", case.signer_file
    report = report or case.folder / "report.bin"
    return run(report, *files, "--at", case.facts["verify_at"], *flags, input=input)


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "home"))


@pytest.mark.parametrize("name", CASES)
def test_json_gives_the_reports_fields(amd, name):
    case = Case(amd, name)
    result = verify(case, "--json", "--allow-debug", "--vmpl", case.facts["vmpl"])
    verdict = json.loads(result.stdout)
    assert (result.exit_code, verdict["verified"], verdict["emulated"]) == (0, True, False)
    for key in "product", "version", "measurement", "report_data", "chip_id", "debug_allowed":
        assert verdict[key] == case.facts[key]
    assert verdict["tcb"] == {"fmc": 0} | case.facts["reported_tcb"]


def test_the_output_says_what_was_not_checked(amd):
    case = Case(amd, DEBUG)
    output = verify(case, "--allow-debug").stdout
    assert "AMD Milan" in output
    assert "ALLOWED" in output
    assert "not checked  measurement, report data, minimum TCB, revocation" in output
    result = verify(
        case,
        *("--allow-debug", "--product", "milan", "--min-tcb", "snp=5"),
        *("--measurement", "0x" + case.facts["measurement"].upper()),
        *("--report-data", bytes.fromhex(case.facts["report_data"]).rstrip(b"\0").hex()),
        *("--crl", amd / "crl/milan.crl.der"),
    )
    assert result.exit_code == 0
    assert "not checked" not in result.stdout


def test_a_firmware_s_measurement_goes_with_its_own_option(tmp_path):
    forger, entry, other = Forger(), entry_for(small_launch()).hex(), "00" * 48
    report = forger.report({0x90: small_launch(*vmsas(2))})
    flags = ["-", "--at", "2030-01-01", "--test-root", tmp_path / "2"]
    for number, certificate in enumerate(forger.certificates):
        (tmp_path / str(number)).write_bytes(certificate)
        flags += ["--certs", tmp_path / str(number)]
    accepted = run(*flags, "--measurement", other, "--measurement", entry, input=report).stdout
    assert "not checked  report data" in accepted
    refused = run(*flags, "--measurement", other, input=report)
    assert (refused.exit_code, "measurement check failed" in refused.stderr) == (1, True)


def test_a_report_may_come_from_standard_input(amd):
    case = Case(amd, MILAN)
    assert verify(case, report="-", input=base64.b64encode(case.report)).stdout == (
        verify(case).stdout
    )


@pytest.mark.parametrize(
    ("name", "flags", "check"),
    [
        (DEBUG, [], "debug"),
        (VLEK, [], "VMPL"),
        (VLEK, ["--vmpl", "1", "--at", "2026-01-01"], "validity"),
        (MILAN, ["--measurement", "00" * 48], "measurement"),
        (MILAN, ["--report-data", "01"], "report data"),
        (MILAN, ["--min-tcb", "snp=25"], "minimum TCB"),
        (MILAN, ["--product", "Turin"], "product"),
    ],
)
def test_a_refusal_exits_with_1_and_names_its_check(amd, name, flags, check):
    result = verify(Case(amd, name), *flags)
    assert (result.exit_code, result.stdout) == (1, "")
    assert f"{check} check failed: expected" in result.stderr
    result = verify(Case(amd, name), *flags, "--json")
    verdict = json.loads(result.stdout)
    assert (result.exit_code, verdict["verified"], verdict["check"]) == (1, False, check)


@pytest.mark.parametrize(
    "flags",
    [
        ["--at", "01/02/2026"],
        ["--measurement", ""],
        ["--measurement", "ab"],
        ["--report-data", ""],
        ["--report-data", "xyz"],
        ["--min-tcb", ""],
        ["--vmpl", "4"],
        ["--certs", "no-such-file"],
    ],
)
def test_a_mistyped_option_is_a_usage_error_and_never_a_skipped_check(amd, flags):
    result = verify(Case(amd, MILAN), *flags)
    assert result.exit_code == 2
    assert flags[0] in result.stderr


@pytest.mark.parametrize("flag", ["--certs", "--crl", "--test-root"])
def test_the_file_that_cannot_be_read_is_named(amd, flag, tmp_path):
    case = Case(amd, MILAN)
    result = verify(case, flag, case.folder / "expected.json")
    assert result.exit_code == 1
    assert "expected.json" in result.stderr
    (tmp_path / "saved").touch()
    assert "saved is empty" in verify(case, flag, tmp_path / "saved").stderr


def test_missing_certificates_are_sought_unless_offline(amd):
    report = Case(amd, MILAN).folder / "report.bin"
    assert "key server is off" in run(report).stderr
    assert "found no certificate" in run(report, "--offline").stderr


def test_an_emulated_report_needs_its_root_and_says_so(tmp_path):
    forger, flags = Forger(), []
    for name in "signer", "intermediate", "root":
        (tmp_path / name).write_bytes(getattr(forger, name))
        flags += ["--certs", tmp_path / name]
    assert "root check failed" in run("-", *flags, input=forger.report()).stderr
    flags += ["--test-root", tmp_path / "root"]
    assert "EMULATED" in run("-", *flags, input=forger.report()).stdout
    assert json.loads(run("-", *flags, "--json", input=forger.report()).stdout)["emulated"]
