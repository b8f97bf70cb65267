"""The monitor as an SVSM, under stock Linux and under a guest kernel that misbehaves."""

import pytest
from testkit.machines.hostile_host import PAGE_TAKEN, termination
from testkit.machines.in_guest import probe, python
from wallet import _node
from wallet._emulator import Control
from wallet._errors import WalletError
from wallet._node import logs

GIB = 1 << 30
REMAP_CA, PVALIDATE, CREATE_VCPU, DELETE_VCPU, QUERY_PROTOCOL = 0, 1, 2, 3, 6
UNSUPPORTED_PROTOCOL, UNSUPPORTED_CALL = 0x8000_0001, 0x8000_0002
INVALID_ADDRESS, INVALID_PARAMETER, UNCHANGED = 0x8000_0003, 0x8000_0005, 0x8000_1010
REFUSED = [INVALID_ADDRESS] * 6 + [INVALID_PARAMETER]
MONITOR_CODE, SECRETS, LAUNCH_VMSA = 0x80_0020_0000, 0x80_0002_1000, 0xFFFF_FFFF_F000
FIRST_VMSA, IN_PAGE_RECORD = 0x80_0002_2000, 0x80_0420_0000
# Where OVMF has the SVSM put the guest's copy of the secrets page.
GUEST_SECRETS = 0x80_D000
RESET_PAGE = 0xFFFF_F000

CALLS = f"""
        def core(call, *arguments):
            return svsm(0, call, *arguments)[0]
        def pvalidate(entry):
            write_scratch(struct.pack("<HHIQ", 1, 0, 0, entry))
            return core({PVALIDATE}, SCRATCH)
        def create_vcpu(vmpl=2, efer=1 << 12, features=1, calling_area={GUEST_SECRETS}):
            write_scratch(bytes([vmpl]), 0xCA)
            write_scratch(struct.pack("<Q", efer), 0xD0)
            write_scratch(struct.pack("<Q", features), 0x3B0)
            return core({CREATE_VCPU}, SCRATCH, calling_area, 0)
"""


def check_size(node):
    """Checks that Linux has the node's vCPUs and memory. Returns the highest address it tried."""
    script = """
        import ctypes, mmap, os, struct
        size = 64 << 20
        pattern = os.urandom(4096) * (size // 4096)
        area = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        area[:] = pattern
        first = ctypes.addressof(ctypes.c_char.from_buffer(area)) // 4096
        entries = os.pread(os.open("/proc/self/pagemap", os.O_RDONLY), size // 512, first * 8)
        highest = max(entry % (1 << 55) for entry, in struct.iter_unpack("<Q", entries)) * 4096
        total = os.sysconf("SC_PHYS_PAGES") * 4096
        print((area[:] == pattern, len(os.sched_getaffinity(0)), total, highest))
    """
    intact, online, total, highest = python(node, script)
    assert (intact, online) == (True, node.cpus)
    assert 0.8 * node.memory < total <= node.memory
    return highest


def refusals(node, address):
    """The answer to each way in which a core call can name a page."""
    script = f"""{CALLS}
        print([
            pvalidate({address} | 0xC),
            pvalidate({address} | 0x8),
            core({PVALIDATE}, {address}),
            core({REMAP_CA}, {address}),
            core({CREATE_VCPU}, {address}, SCRATCH, 0),
            create_vcpu(calling_area={address}),
            core({DELETE_VCPU}, {address}),
        ])
    """
    return probe(node, script)


class TestTheSmallestNode:
    """These wreck their node, each more than the one before."""

    @pytest.fixture(scope="class")
    @classmethod
    def node(cls):
        with _node.booted(_node.Settings(cpus=1, memory=2 * GIB)) as node:
            yield node

    def test_it_boots(self, node):
        check_size(node)

    def test_a_donation_is_taken_once_and_no_core_call_gets_it_back(self, node):
        # Linux leaves a huge page alone once it is back in its reserve.
        script = f"""
            import ctypes, mmap
            with open("/proc/sys/vm/nr_hugepages", "w") as reserve:
                reserve.write("1")
            area = mmap.mmap(-1, 2 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE | 0x40000)
            page = ctypes.addressof(ctypes.c_char.from_buffer(area)) // 4096
            entry = os.pread(os.open("/proc/self/pagemap", os.O_RDONLY), 8, page * 8)
            address = int.from_bytes(entry, "little") % (1 << 55) * 4096
            def donate(address):
                write_scratch(struct.pack("<IIQQ72x", 1, 1, 0, address))
                assert svsm(0x57414C54, 0, SCRATCH)[0] == 0
                return read_physical(SCRATCH + 0x100, 4) == bytes(4)
            print((address, [donate(block) for block in (address, address, {MONITOR_CODE})]))
        """
        address, taken = probe(node, script)
        assert taken == [True, False, False]
        last = address + (2 << 20) - 4096
        assert refusals(node, last) == REFUSED
        entry = Control(node.folder).command("page", last)
        assert [entry[key] for key in ("validated", "vmpl1", "vmpl2", "vmpl3")] == [1, 7, 0, 0]

    def test_a_guest_page_that_the_host_replaced_is_an_error(self, node):
        page = 0xFFFF_E000  # OVMF's first code, which nothing needs any more
        script = f"""{CALLS}
        print([core({PVALIDATE}, {page}), pvalidate({page}), pvalidate({page} | 4)])
        """
        host = Control(node.folder)
        host.command("remap", page)
        assert probe(node, script) == [INVALID_ADDRESS, INVALID_ADDRESS, UNCHANGED]
        assert not host.command("page", page)["validated"]

    def test_a_monitor_page_that_the_host_replaced_ends_the_vm_with_a_backtrace(self, node):
        Control(node.folder).command("remap", IN_PAGE_RECORD)
        # Each page of the record describes 16 MiB.
        script = f"for at in range(48 << 30, 64 << 30, 16 << 20): svsm(0, {PVALIDATE}, at)"
        with pytest.raises(WalletError):
            probe(node, script)
        log = logs.read(node, "monitor")
        assert termination(node.folder) == (0, PAGE_TAKEN)
        assert "wallet_svsm::record" in log and "wallet_vmpl0::boot::start" in log


def test_a_node_with_8_vcpus_boots_and_can_replace_a_vcpu():
    # Only once: Linux 6.12 never releases the GHCB of a vCPU that it takes offline, and has two.
    replace = f"""
        for state in "01":
            with open("/sys/devices/system/cpu/cpu7/online", "w") as switch:
                switch.write(state)
        os.sched_setaffinity(0, [7])
        print((svsm(0, {QUERY_PROTOCOL}, 1)[:2], "VMSA" in os.popen("dmesg").read()))
    """
    with _node.booted(_node.Settings(cpus=8, memory=16 * GIB)) as node:
        assert check_size(node) > 4 * GIB
        assert probe(node, replace) == ((0, 1 << 32 | 1), False)


def test_the_guest_has_only_the_keys_of_its_own_vmpls(node):
    keys = probe(node, f"print(read_physical({GUEST_SECRETS + 0x20}, 128))")
    assert [any(keys[start : start + 32]) for start in (0, 32, 64, 96)] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "address", [MONITOR_CODE, SECRETS, LAUNCH_VMSA, FIRST_VMSA, RESET_PAGE, (1 << 64) - 4096]
)
def test_no_core_call_takes_a_page_of_the_monitor(node, address):
    assert refusals(node, address) == REFUSED


def test_the_guest_cannot_create_a_privileged_vcpu(node):
    script = f"""{CALLS}
        codes = [create_vcpu(vmpl=0), create_vcpu(vmpl=1), create_vcpu(efer=0)]
        print([*codes, create_vcpu(features=5), core({DELETE_VCPU}, SCRATCH)])
    """
    assert probe(node, script) == [INVALID_PARAMETER] * 5


def test_a_validated_page_is_not_validated_again(node):
    script = f"""{CALLS}
        write_scratch(b"kept", 100)
        print([pvalidate(SCRATCH | 4), pvalidate(SCRATCH | 0xC), read_physical(SCRATCH + 100, 4)])
    """
    assert probe(node, script) == [UNCHANGED, 0, b"kept"]


def test_unknown_calls_and_malformed_lists_are_refused(node):
    script = f"""{CALLS}
        codes = [svsm(77, 0)[0], core(77), pvalidate(SCRATCH | 2), core({PVALIDATE}, SCRATCH + 1)]
        write_scratch(struct.pack("<HHI", 512, 0, 0))
        print([*codes, core({PVALIDATE}, SCRATCH)])
    """
    assert probe(node, script) == [UNSUPPORTED_PROTOCOL, UNSUPPORTED_CALL, *[INVALID_PARAMETER] * 3]
