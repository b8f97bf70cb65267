"""Whole nodes on a host that does the worst that it may, and at the limits of their size."""

import pytest
from testkit.machines.hostile_host import GIB
from testkit.machines.in_guest import probe, python
from testkit.machines.raw_calls import victim_on
from wallet import WalletError, _node
from wallet._build import firmware
from wallet._node import logs

INVLPGB_AND_TLBSYNC = bytes.fromhex("0f01fe 0f01ff")
AP_CREATION, CREATE_VCPU, RESET_STACK = 0x8000_0013, 2, 0xF000
# Linux leaves a huge page alone once it is back in its reserve.
DONATE_AND_READ = """
    import ctypes, mmap
    with open("/proc/sys/vm/nr_hugepages", "w") as reserve:
        reserve.write("1")
    area = mmap.mmap(-1, 2 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE | 0x40000)
    page = ctypes.addressof(ctypes.c_char.from_buffer(area)) // 4096
    entry = os.pread(os.open("/proc/self/pagemap", os.O_RDONLY), 8, page * 8)
    address = int.from_bytes(entry, "little") % (1 << 55) * 4096
    write_scratch(struct.pack("<IIQQ72x", 1, 1, 0, address))
    assert svsm(0x57414C54, 0, SCRATCH)[0] == 0 and read_physical(SCRATCH + 0x100, 4) == bytes(4)
    try:
        print(len(read_physical(address, 8)) == 8)
    except PermissionError:
        print(False)
"""


def small(*options, **settings):
    commands = tuple(f"option {option}" for option in options)
    return _node.booted(_node.Settings(memory=2 * GIB, emulator_commands=commands, **settings))


def test_with_stale_tlbs_and_caches_a_function_runs_and_the_guest_loses_its_donation(tmp_path):
    with small("stale-tlb", "stale-cache") as node, victim_on(node, tmp_path) as victim:
        assert victim.client.invoke("tenant", ["count", 5]).value[0] == 5
        assert "violation" not in logs.read(node, "emulator")
        assert probe(node, DONATE_AND_READ) is False


def test_with_stale_tlbs_a_firmware_that_does_not_flush_is_caught(tmp_path):
    igvm = firmware.locate().igvm.read_bytes()
    assert INVLPGB_AND_TLBSYNC in igvm
    (tmp_path / "careless.igvm").write_bytes(igvm.replace(INVLPGB_AND_TLBSYNC, b"\x90" * 6))
    with small("stale-tlb", firmware=tmp_path / "careless.igvm") as node:
        assert probe(node, DONATE_AND_READ) is True


def test_a_host_with_large_pages_serves_a_function(tmp_path):
    with small("large-pages") as node, victim_on(node, tmp_path) as victim:
        assert victim.client.invoke("tenant", ["count", 5]).value[0] == 5


def test_a_vmsa_that_the_guest_puts_in_place_of_the_gates_still_runs_at_vmpl_2(tmp_path):
    """KVM lets the guest do that. Its VMSA starts on a page that is never validated, to be seen."""
    attack = f"""
        os.sched_setaffinity(0, [0])
        for offset, value in (0xC8, 2 << 16), (0xD0, 1 << 12), (0x178, {RESET_STACK}), (0x3E8, 1):
            write_scratch(struct.pack("<Q", value), offset)
        write_scratch(struct.pack("<Q", 1), 0x3B0)
        assert svsm(0, {CREATE_VCPU}, SCRATCH, 0x80D000, 1)[0] == 0
        assert ask_host({AP_CREATION}, 1 << 16, SCRATCH, 0x29) == 0
        call(Op.INVOKE, TRUSTLET, REQUEST)
    """
    with small() as node, victim_on(node, tmp_path) as victim:
        with pytest.raises(WalletError):
            victim.script(attack, REQUEST=victim.seal("count", 5).data)
        found = f"not validated: cpu=0 vmpl=2 access=execute address={RESET_STACK:#x}"
        assert found in logs.read(node, "emulator")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("cpus", "gib"), [(64, 4), (2, 256)])
def test_the_largest_nodes_serve_a_function_on_their_last_vcpu(tmp_path, cpus, gib):
    size = "import os; print((os.cpu_count(), os.sysconf('SC_PHYS_PAGES') >> 18))"
    script = (
        f"os.sched_setaffinity(0, [{cpus - 1}]); print(run(call(Op.INVOKE, TRUSTLET, REQUEST)))"
    )
    with _node.booted(_node.Settings(cpus=cpus, memory=gib * GIB)) as node:
        online, total = python(node, size)
        assert online == cpus and 0.7 * gib < total <= gib
        with victim_on(node, tmp_path) as victim:
            request = victim.seal("count", 5)
            assert request.open(victim.script(script, REQUEST=request.data)).value[0] == 5
