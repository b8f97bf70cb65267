"""The verifier and the predicted launch digest, against a booted node's reports."""

import json
import os

import pytest
from click.testing import CliRunner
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
    assert (verdict["emulated"], verdict["vmpl"]) == (True, 0)


def test_a_node_that_was_not_booted_here_brings_certificates_but_no_trust(node, report, tmp_path):
    command = "report", "verify", "-", "--node", node.url
    elsewhere = {"input": report, "WALLET_HOME": str(tmp_path)}
    refused = wallet(*command, **elsewhere)
    assert refused.exit_code == 1
    assert "root check failed" in refused.stderr
    assert "EMULATED" in wallet(*command, "--test-root", node.test_root, **elsewhere).stdout
