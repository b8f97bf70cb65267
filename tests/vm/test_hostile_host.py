"""What a hostile host can do to a node that serves requests, short of ending it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from testkit.guest import core_calls
from testkit.guest.caller import Caller
from testkit.machines.in_guest import probe
from testkit.machines.raw_calls import victim_on
from wallet import WalletError
from wallet._emulator import Control
from wallet._node import logs

ROUNDS = 300_000
RIGHT = [ROUNDS * (ROUNDS - 1) / 4, int.from_bytes(b"Auth", "little")]
# #DB, #PF, #VC and the vector of Linux's system calls.
VECTORS = [1, 14, 29, 0x80]
GUEST_REQUEST, RUN_VMPL = 0x8000_0011, 0x8000_0018


@pytest.fixture(scope="module")
def serve(node, tmp_path_factory):
    """Has vCPU 1 serve a request, whose result must be right. Its gate has started by then."""

    def serve(rounds=ROUNDS):
        request = victim.seal("count", rounds)
        return request.open(victim.run(Caller.serve_on, 1, request.data)).value

    with victim_on(node, tmp_path_factory.mktemp("victim")) as victim:
        serve(1)
        yield serve


@pytest.mark.parametrize("vmpl", [0, 1])
def test_an_interrupt_after_every_exit_changes_no_result(node, serve, vmpl):
    host = Control(node.folder)
    before = host.counters()["hv_exceptions"]
    host.command("storm", 1, vmpl, 29, 1000 if vmpl else 1 << 30)
    try:
        assert serve() == RIGHT
    finally:
        host.command("storm", 1, vmpl, 29, 0)
    assert host.counters()["hv_exceptions"] - before >= (1000 if vmpl else 10)


def test_interrupts_and_runs_out_of_turn_at_any_moment_change_no_result(node, serve):
    host = Control(node.folder)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(serve)
        while not result.done():
            for vector in VECTORS:
                host.command("inject", 1, 1, vector)
                host.command("run", 1, vector % 2)
    assert result.result() == RIGHT
    assert "not run: cpu=1 vmpl=1: the VMSA's EFER.SVME is clear" in logs.read(node, "emulator")


def test_nmis_for_the_monitor_preempt_the_guest_and_the_gate_and_change_no_result(node, serve):
    """KVM runs VMPL-0 until it has taken such an event, which it can only through a doorbell."""
    host = Control(node.folder)
    before, sent = host.counters()["hv_exceptions"], 0
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(serve)
        while not result.done():
            host.command("nmi", sent % 2)
            sent += 1
    assert result.result() == RIGHT
    assert host.counters()["hv_exceptions"] - before >= sent // 2 > 0


def test_every_tlb_is_flushed_before_the_guest_runs_again(node):
    host = Control(node.folder)
    before = host.counters()["tlb_syncs"]
    probe(node, core_calls.query, 1000)
    assert host.counters()["tlb_syncs"] - before >= 1000


def test_false_cpuid_and_a_switch_that_did_not_happen_change_no_result(node, serve):
    host = Control(node.folder)
    host.command("lie-cpuid", 0, 1, 2, 3, 4)
    host.command("lie-ghcb", RUN_VMPL, 0, 0)
    assert serve() == RIGHT


@pytest.mark.parametrize("answer", [(0, 0), (0, 2 << 32), (2, 5)], ids=["stale", "busy", "refused"])
def test_a_false_answer_to_a_report_request_costs_one_attestation(node, answer):
    first, second = bytes(32), bytes(range(32))
    with node.remote() as remote:
        remote.attest_monitor(first)
        Control(node.folder).command("lie-ghcb", GUEST_REQUEST, *answer)
        with pytest.raises(WalletError, match="report"):
            remote.attest_monitor(second)
        assert second in remote.attest_monitor(second)
