"""`wallet selftest` passes on the emulator, and each check fails when its rule is broken.

The cases that take long are in tests/slow/test_selftest_failures.py.
"""

import json
import os

import pytest
from testkit.apps import ECHO, wallet, write
from wallet import _node
from wallet._attestation import Report
from wallet._formats.messages import EVIDENCE
from wallet._selftest import small_vm
from wallet._selftest.checks import ALL, IN_SMALL_VM


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("bystander"), {"function.py": ECHO})


def test_a_node_that_is_up_passes_and_is_left_as_it_was(node, client, tmp_path):
    with node.remote() as remote:
        report = EVIDENCE.decode(remote.attest_monitor(os.urandom(32)), "evidence")["report"]
        before = {(each["app"], each["name"]) for each in remote.contents()["functions"]}
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        done = wallet("selftest", "--name", node.name, "--json", env=environment)
        after = {(each["app"], each["name"]) for each in remote.contents()["functions"]}
    found = json.loads(done.stdout)
    assert [(c["name"], c["outcome"]) for c in found["checks"]] == [(n, "pass") for n in ALL]
    assert found["passed"] and found["emulated"]
    assert found["versions"]["qemu"].startswith("QEMU") and found["versions"]["report"]["tcb"]
    for private in (Report.parse(report).chip_id, Report.parse(report).measurement):
        assert private[:8].hex() not in done.stdout
    assert after == before and not list(tmp_path.iterdir())
    assert client.invoke("function", 7).value == 7


def results_with(*options):
    commands = tuple(f"option {name}" for name in options)
    return small_vm.boot(_node.Settings(emulator_commands=commands)).results()


def test_a_host_that_does_not_split_fails_that_check_first():
    """Later ones need a split too."""
    results = results_with("large-pages", "no-split")
    assert results.lacking(IN_SMALL_VM) == "it needs split"
    assert "the instruction failed" in results["split"].detail


@pytest.mark.parametrize(
    ("options", "check", "cause", "goes_on"),
    [
        ("no-required-memory", "launch", "there can be no memory at 0x8000000000", False),
        ("wrong-cpuid", "cpuid", "it has the C-bit at", True),
        ("no-invlpgb", "invlpgb", "exception 6", False),
        ("adjust-unvalidated", "unvalidated", "it succeeded", True),
        ("eager-planes", "svme", "EFER.SVME is clear", False),
        ("lost-registers", "traps", "a trap changed a register", True),
        ("stale-tlb no-flush", "flush", "still wrote the page", True),
        ("write-running-vmsa", "running-vmsa", "ran on with its old registers", True),
        ("no-halt-exit", "halt", "stayed in use", True),
    ],
)
def test_a_broken_rule_fails_its_check(options, check, cause, goes_on):
    results = results_with(*options.split())
    place = IN_SMALL_VM.index(check)
    later = ["pass" if goes_on else "not run"] * (len(IN_SMALL_VM) - place - 1)
    outcomes = [results[name].outcome for name in IN_SMALL_VM]
    assert outcomes == [*["pass"] * place, "fail", *later], results
    assert cause in results[check].detail
