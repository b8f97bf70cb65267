"""What `wallet selftest` makes of hosts that the emulator cannot imitate."""

import json
import os
import re
import sys
import threading
from unittest import mock

import pytest
from click.testing import CliRunner
from testkit.apps import write
from testkit.formats.amd_evidence import GENOA, Case
from wallet import FunctionError, WalletError, _node
from wallet._attestation.certificates import load_certificates
from wallet._build.firmware import CHECKOUT
from wallet._cli import main
from wallet._client import evidence, kds
from wallet._formats import crypto
from wallet._formats.messages import EVIDENCE
from wallet._node import snp, state
from wallet._node.settings import EMULATOR_OPTIONS
from wallet._selftest import on_node, small_vm, versions
from wallet._selftest.checks import ALL, IN_FIRMWARE, IN_SMALL_VM, Results
from wallet._selftest.transcript import Transcript


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "home"))


@pytest.fixture
def hardware(tmp_path, monkeypatch):
    """Makes a QEMU for SEV-SNP that writes `log` to the second serial port and then hangs."""
    monkeypatch.setattr(snp, "lacks", lambda _: [])

    def make(log):
        source = f"""\
            #!{sys.executable}
            import os, sys, time
            if len(sys.argv) == 2:
                sys.exit(print("QEMU emulator version 11.0.0"))
            open({str(tmp_path / "pid")!r}, "w").write(str(os.getpid()))
            [chardev] = [word for word in sys.argv if word.startswith("file,id=firmware")]
            with open(chardev.partition("path=")[2], "w") as log:
                log.write({log!r})
            time.sleep(60)
        """
        (program := write(tmp_path, {"qemu": source}) / "qemu").chmod(0o755)
        return str(program)

    return make


def passes(*names):
    return "".join(f"selftest: start {n}\r\nselftest: pass {n}: fine\r\n" for n in names)


def test_the_names_are_the_firmwares_the_emulators_and_the_manuals():
    firmware = (CHECKOUT / "selftest/src/main.rs").read_text()
    assert tuple(re.findall(r'check\("([a-z-]+)"', firmware)) == IN_FIRMWARE
    options = re.findall(r'= "([a-z-]+)",', (CHECKOUT / "emulator/core/src/options.rs").read_text())
    assert set(options) == {"direct-vmsa", *EMULATOR_OPTIONS}
    manual = (CHECKOUT / "docs/hardware.md").read_text()
    assert tuple(re.findall(r"(?m)^\| \**`([a-z-]+)`\** \|", manual)) == ALL


@pytest.mark.parametrize(
    ("firmware", "status", "failed"),
    [
        ("", 1, "launch"),
        ("", -6, "launch"),
        ("", 0, "entry"),
        ("", None, "entry"),
        ("the host lacks the GHCB features 0x34\n", 0, "cpuid"),
        ("selftest: pass cpuid: cut sho", 0, "cpuid"),
        ("selftest: pass cpuid: fine\n", 0, "invlpgb"),
    ],
)
def test_a_vm_that_ends_fails_the_first_check_without_a_result(firmware, status, failed):
    results = Transcript(firmware, "qemu: no good\n", None, status, "it ended").results()
    place = IN_SMALL_VM.index(failed)
    outcomes = [results[name].outcome for name in IN_SMALL_VM]
    assert outcomes == [*["pass"] * place, "fail", *["not run"] * (len(outcomes) - place - 1)]
    assert results[failed].detail.endswith("QEMU: qemu: no good")


def test_a_silent_vm_is_ended_and_cannot_command_the_terminal(hardware, tmp_path):
    qemu = hardware(passes("cpuid") + "selftest: start invlpgb\n\x1b[2Jstuck\x07\n")
    results = small_vm.boot(_node.Settings(platform="snp", qemu=qemu), silence=3).results()
    assert results["invlpgb"].detail == "the VM was silent for 3 s\nfirmware: stuck"
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.parametrize(("cpus", "outcome"), [(2, "fail"), (3, "not run")])
def test_a_failed_halt_keeps_only_a_large_node_from_booting(hardware, monkeypatch, cpus, outcome):
    qemu = hardware(passes(*IN_FIRMWARE[:-1]) + "selftest: fail halt: in use\nselftest: done\n")
    monkeypatch.setattr(_node, "session", mock.Mock(side_effect=WalletError("no boot")))
    options = ["--platform=snp", f"--qemu={qemu}", f"--cpus={cpus}"]
    done = CliRunner().invoke(main, ["selftest", "--json", *options])
    found = json.loads(done.stdout)
    checks = {check["name"]: check for check in found["checks"]}
    assert (done.exit_code, found["emulated"], checks["boot"]["outcome"]) == (1, False, outcome)
    assert {n for n in ALL if checks[n]["silent"]} == {"flush", "unvalidated", "running-vmsa"}


def test_a_host_that_cannot_launch_still_gets_a_report():
    done = CliRunner().invoke(main, ["selftest", "--json", "--platform=snp", "--qemu=/none"])
    found = json.loads(done.stdout)
    assert done.exit_code == 1 and "cannot launch" in found["checks"][0]["detail"]
    assert found["versions"]["kernel"] and found["versions"]["qemu"] is None


@pytest.mark.parametrize("option", ["--platform=snp", "--direct-vmsa", "--cpus=8", "--qemu=/none"])
def test_a_node_that_is_up_does_not_stand_in_for_another_machine(option, monkeypatch):
    node = state.RunningNode("default", 1, "", 2, 4 << 30, None, None, "", "")
    monkeypatch.setattr(_node, "find", lambda _: node)
    done = CliRunner().invoke(main, ["selftest", option])
    assert done.exit_code == 2 and f"this {option.partition('=')[0]}" in done.stderr


def test_no_result_holds_a_chip_id_or_a_digest():
    results = Results()
    results.record("report", "fail", f"no /vcek/v1/Turin/{'a1' * 8}?snp=1 at 0x{'0' * 16}")
    assert results["report"].detail == f"no /vcek/v1/Turin/...?snp=1 at 0x{'0' * 16}"


@pytest.mark.parametrize(
    ("invoke", "cause"),
    [
        (lambda *_, **__: threading.Event().wait(5), "had not answered after 0.5 s"),
        (mock.Mock(side_effect=FunctionError("it ran past its deadline")), "ended after 0.0 s"),
        (mock.Mock(side_effect=FunctionError("it crashed")), "it crashed"),
        (mock.Mock(), "returned"),
    ],
)
def test_a_spinning_function_must_end_by_its_deadline_and_not_before(invoke, cause, monkeypatch):
    monkeypatch.setattr(on_node, "_ENDED_SECONDS", (0.4, 0.5))
    checks = mock.Mock(_deployed=(None, mock.Mock(invoke=invoke)))
    with pytest.raises(WalletError, match=cause):
        on_node.NodeChecks.deadline(checks)


def test_a_vcpu_that_is_offline_fails_the_boot():
    node = mock.Mock(cpus=8, **{"run.return_value.stdout": b"1\n"})
    with pytest.raises(WalletError, match="1 of 8 vCPUs online"):
        on_node.NodeChecks.boot(mock.Mock(_node=node))


def test_on_hardware_an_empty_certificate_table_sends_the_verifier_to_amd(amd, monkeypatch):
    genuine, key = Case(amd, GENOA), crypto.public_bytes(crypto.generate_key())
    fetch = mock.Mock(return_value=load_certificates([genuine.signer, genuine.chain]))
    monkeypatch.setattr(kds, "_vcek_chain", fetch)
    monkeypatch.setattr(evidence, "datetime", mock.Mock(now=lambda _: genuine.at))
    remote = mock.Mock(**{"certificates.return_value": []})
    remote.attest_monitor = lambda nonce: EVIDENCE.encode(
        nonce=nonce, signing_key=bytes(32), sealing_key=key, report=genuine.report
    )
    checks = mock.Mock(_remote=remote, _firmware=bytes(48), _node=mock.Mock(test_root=None))
    # The report is another guest's, which shows only once AMD's chain has vouched for it.
    with pytest.raises(WalletError, match=r"^(VMPL|report data) check failed"):
        on_node.NodeChecks.report(checks)
    assert fetch.called


def test_the_hosts_versions(tmp_path):
    files = {
        "proc/cpuinfo": "model\t\t: 17\nmodel name\t: AMD EPYC 9654\nmicrocode\t: 0xa101148\n",
        "sys/module/kvm_amd/parameters/sev_snp": "Y\n",
    }
    found = versions.of_host("/none", write(tmp_path, files))
    assert found["kvm_amd"] == {"sev_snp": "Y"}
    cpu = found["cpu"]
    assert (cpu["name"], cpu["model"], cpu["microcode"]) == ("AMD EPYC 9654", "17", "0xa101148")
