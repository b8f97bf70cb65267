"""`wallet selftest` with nodes of its own, and the broken rules that take long to show."""

import json

import pytest
from testkit.apps import wallet
from wallet import _node
from wallet._node import state
from wallet._selftest.checks import ALL, ON_NODE


def selftest(*options, status):
    small = "--name", "none", "--memory", "2G"
    found = json.loads(wallet("selftest", *small, "--json", *options, status=status).stdout)
    return {check["name"]: check for check in found["checks"]}


def named(checks, outcome):
    return tuple(name for name, check in checks.items() if check["outcome"] == outcome)


@pytest.mark.parametrize(
    ("option", "check", "cause", "not_run"),
    [
        ("shared-fetch", "entry", "erased by a shared access", ALL[2:]),
        ("no-wake", "vcpus", "was not woken", ("flush", "running-vmsa", "halt", *ON_NODE)),
        ("slow-timer", "timer", "100 ms took", ("function", "deadline")),
        ("other-model", "measurement", "accept no digest", ("function", "deadline")),
    ],
)
def test_a_broken_rule_fails_its_check(option, check, cause, not_run):
    before = _node.running()
    checks = selftest("--emulator-option", option, status=1)
    assert (named(checks, "fail"), named(checks, "not run")) == ((check,), not_run), checks
    assert cause in checks[check]["detail"]
    assert _node.running() == before


def test_the_table_names_the_failure_and_no_node_is_booted_to_hang():
    done = wallet("selftest", "--name", "none", "--emulator-option", "no-invlpgb", status=1)
    assert "invlpgb         FAIL" in done.stdout and "boot            not run" in done.stdout
    assert "emulated" in done.stdout and "booting a node" not in done.stderr


def test_a_node_of_its_own_leaves_no_record():
    before = set(state.names())
    assert named(selftest("--cpus", 1, status=0), "pass") == ALL
    assert set(state.names()) <= before


def test_a_node_with_a_direct_vmsa_is_tested_as_it_was_launched():
    commands = ("option large-pages",)
    settings = _node.Settings(memory=2 << 30, direct_vmsa=True, emulator_commands=commands)
    with _node.booted(settings) as node:
        table = wallet("selftest", "--name", node.name).stdout
    assert "with a direct VMSA" in table and "the host split 2 MiB entries" in table
