"""Whole nodes on a host that does the worst that it may, and at the limits of their size."""

import pytest
from testkit.guest import bad_calls, donations, linux
from testkit.guest.caller import Caller
from testkit.machines.hostile_host import GIB
from testkit.machines.in_guest import call, probe
from testkit.machines.raw_calls import victim_on
from wallet import WalletError, _node
from wallet._build import firmware
from wallet._node import logs

INVLPGB_AND_TLBSYNC = bytes.fromhex("0f01fe 0f01ff")
RESET_STACK = 0xF000


def small(*options, **settings):
    commands = tuple(f"option {option}" for option in options)
    return _node.booted(_node.Settings(memory=2 * GIB, emulator_commands=commands, **settings))


def test_with_stale_tlbs_and_caches_a_function_runs_and_the_guest_loses_its_donation(tmp_path):
    with small("stale-tlb", "stale-cache") as node, victim_on(node, tmp_path) as victim:
        assert victim.client.invoke("tenant", ["count", 5]).value[0] == 5
        assert "violation" not in logs.read(node, "emulator")
        assert probe(node, donations.can_read_a_donation) is False


def test_with_stale_tlbs_a_firmware_that_does_not_flush_is_caught(tmp_path):
    igvm = firmware.locate().igvm.read_bytes()
    assert INVLPGB_AND_TLBSYNC in igvm
    (tmp_path / "careless.igvm").write_bytes(igvm.replace(INVLPGB_AND_TLBSYNC, b"\x90" * 6))
    with small("stale-tlb", firmware=tmp_path / "careless.igvm") as node:
        assert probe(node, donations.can_read_a_donation) is True


def test_a_host_with_large_pages_serves_a_function(tmp_path):
    with small("large-pages") as node, victim_on(node, tmp_path) as victim:
        assert victim.client.invoke("tenant", ["count", 5]).value[0] == 5


def test_a_vmsa_that_the_guest_puts_in_place_of_the_gates_still_runs_at_vmpl_2(tmp_path):
    """KVM lets the guest do that. Its VMSA starts on a page that is never validated, to be seen."""
    with small() as node, victim_on(node, tmp_path) as victim:
        with pytest.raises(WalletError):
            victim.run(bad_calls.replace_the_gate, RESET_STACK, victim.seal("count", 5).data)
        found = f"not validated: cpu=0 vmpl=2 access=execute address={RESET_STACK:#x}"
        assert found in logs.read(node, "emulator")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("cpus", "gib"), [(64, 4), (2, 256)])
def test_the_largest_nodes_serve_a_function_on_their_last_vcpu(tmp_path, cpus, gib):
    with _node.booted(_node.Settings(cpus=cpus, memory=gib * GIB)) as node:
        online, total = call(node, linux.cpus_and_gib)
        assert online == cpus and 0.7 * gib < total <= gib
        with victim_on(node, tmp_path) as victim:
            request = victim.seal("count", 5)
            assert request.open(victim.run(Caller.serve_on, cpus - 1, request.data)).value[0] == 5
