"""`wallet attest`, and which test roots a command trusts."""

import re
import shlex
import subprocess
import sys

import pytest
from testkit.formats.amd_evidence import CHIP
from testkit.stand_ins.host_monitor import MONITOR, chip, launch_of
from wallet._attestation import Tcb
from wallet._attestation.certificates import load_certificates
from wallet._attestation.chain import AMD_ROOTS
from wallet._attestation.platform import Platform
from wallet._client import kds


def test_a_node_passes_and_is_called_emulated(site, wallet):
    said = wallet("attest", *site.options).stdout
    assert "EMULATED" in said.splitlines()[0]
    for fact in (MONITOR.hex(), CHIP.hex(), site.tenant.app.id, "snp=30,microcode=91"):
        assert fact in said


def test_a_node_under_amd_s_root_is_not_called_emulated(site, wallet, monkeypatch):
    monkeypatch.setattr(kds, "fetch", lambda _: chip().crl(until=2999))
    monkeypatch.setitem(AMD_ROOTS, load_certificates([chip().root])[0].fingerprint, "Genoa")
    said = wallet("attest", *site.options).output
    assert said.startswith("Attested: an AMD Genoa processor") and "EMULATED" not in said
    site.host.restart(bytes(48))
    assert "EMULATED" not in wallet("attest", *site.options, status=1).output


def test_an_earlier_answer_is_refused(site, wallet):
    answers, attest = [], site.host.attest_monitor
    site.host.attest_monitor = lambda nonce: (answers.append(attest(nonce)), answers[0])[1]
    wallet("attest", *site.options)
    assert "another nonce" in wallet("attest", *site.options, status=1).output


@pytest.mark.parametrize(
    ("platform", "check", "value"),
    [
        (Platform((bytes(48),)), "measurement", launch_of(MONITOR)[:6].hex()),
        (Platform((MONITOR,), Tcb(snp=31)), "minimum TCB", "snp=30,microcode=91"),
        (Platform((MONITOR,), product="Turin"), "product", "Genoa"),
    ],
)
def test_a_refusal_names_the_check_and_the_node_s_value(
    site, wallet, tmp_path, platform, check, value
):
    site.tenant.platform = platform
    site.tenant.app.save("wallet.app")
    said = wallet("attest", *site.options, "--save", "evidence", status=1).stdout
    assert said.startswith("REFUSED") and "EMULATED" in said
    assert re.search(f"failed check +{check}\n.*\n +the node has .*{value}", said)
    assert launch_of(MONITOR).hex() not in said
    assert not (tmp_path / "evidence").exists()


def test_a_stray_variable_makes_no_command_trust_a_test_root(site, wallet, monkeypatch):
    site.client.invoke("score", 1).receipt.save("r")
    monkeypatch.setenv("WALLET_TEST_ROOT", "root")
    for command in (["invoke", "score", "--node", site.url], ["verify", "r", "--app=wallet.app"]):
        assert "root check failed" in wallet(*command, status=1).stderr
    said = wallet("attest", "--node", site.url, status=1).stdout
    assert re.search("failed check +root\n", said) and "EMULATED" in said and "--test-root" in said


def test_saved_evidence_verifies_again_with_no_node(site, wallet, tmp_path):
    site.tenant.platform = Platform((MONITOR,), Tcb(snp=8), "Genoa")
    site.tenant.app.save("wallet.app")
    said = wallet("attest", *site.options, "--save", "the evidence").stdout
    site.host.attest_monitor = site.host.certificates = None
    again = shlex.split(said.splitlines()[-1])[1:]
    assert {"--offline", "--measurement", "--report-data", "--min-tcb", "--product"} < set(again)
    assert "EMULATED" in wallet(*again).stdout
    report = bytearray((file := tmp_path / "the evidence/report.bin").read_bytes())
    report[0x50] ^= 1
    file.write_bytes(report)
    assert "signature check failed" in wallet(*again, status=1).stderr


def test_a_folder_that_cannot_be_made_is_named(site, wallet):
    assert "root/in" in wallet("attest", *site.options, "--save", "root/in", status=1).stderr


def test_it_needs_none_of_the_modules_that_windows_lacks(site):
    code = """if True:
        import subprocess, sys
        sys.modules.update(dict.fromkeys("fcntl grp pty pwd resource syslog termios tty".split()))
        from wallet._cli import main
        main()
    """
    command = [sys.executable, "-c", code, "attest", *site.options, "--save", "evidence"]
    assert MONITOR.hex() in subprocess.check_output(command, text=True)
