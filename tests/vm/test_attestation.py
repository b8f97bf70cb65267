"""The verifier and the predicted launch digest, against a booted node's reports."""

import json
import os
import shlex

import pytest
from click.testing import CliRunner
from testkit.stand_ins.host_monitor import Tenant
from wallet._attestation.platform import Platform
from wallet._cli import main
from wallet._formats.messages import EVIDENCE


def wallet(*arguments, input=None, **environment):
    runner = CliRunner(env=environment, catch_exceptions=False)
    return runner.invoke(main, list(map(str, arguments)), input=input)


@pytest.fixture(scope="module")
def report(node):
    with node.remote() as remote:
        evidence = remote.attest_monitor(os.urandom(32))
    # The manual cuts the report out in this way.
    assert evidence[-1184:] == EVIDENCE.decode(evidence, "evidence")["report"]
    return evidence[-1184:]


def test_the_emulator_measures_what_wallet_measure_predicts(node, report):
    firmware = wallet("measure").stdout.strip()
    predicted = wallet("measure", "--cpus", node.cpus).stdout.strip()
    flags = "--node", node.url, "--measurement", firmware, "--json"
    verdict = json.loads(wallet("report", "verify", "-", *flags, input=report).stdout)
    assert verdict["verified"], verdict
    assert verdict["measurement"] == predicted
    assert (verdict["emulated"], verdict["vmpl"], verdict["under_floor"]) == (True, 0, [])


def test_attest_saves_evidence_that_verifies_offline(node, tmp_path):
    tenant = Tenant()
    tenant.platform = Platform((bytes.fromhex(wallet("measure").stdout),))
    tenant.app.save(tmp_path / "app")
    done = wallet("attest", "--node", node.name, "--app", tmp_path / "app", "--save", tmp_path)
    assert done.exit_code == 0 and "EMULATED" in done.stdout, done.output
    again = wallet(*shlex.split(done.stdout.splitlines()[-1])[1:])
    assert again.exit_code == 0 and "EMULATED" in again.stdout, again.output
    stranger = wallet(
        "attest", "--node", node.url, "--app", tmp_path / "app", WALLET_HOME=str(tmp_path)
    )
    assert stranger.exit_code == 1 and "EMULATED" in stranger.stdout


def test_a_node_that_was_not_booted_here_brings_certificates_but_no_trust(node, report, tmp_path):
    command = "report", "verify", "-", "--node", node.url
    elsewhere = {"input": report, "WALLET_HOME": str(tmp_path)}
    refused = wallet(*command, **elsewhere)
    assert refused.exit_code == 1
    assert "root check failed" in refused.stderr
    assert "EMULATED" in wallet(*command, "--test-root", node.test_root, **elsewhere).stdout
