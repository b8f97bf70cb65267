"""The monitor as an SVSM, under stock Linux and under a guest kernel that misbehaves."""

import pytest
from testkit.guest import core_calls, donations, linux
from testkit.guest.kernel import Kernel
from testkit.machines.hostile_host import PAGE_TAKEN, termination
from testkit.machines.in_guest import call, probe
from wallet import _node
from wallet._emulator import Control
from wallet._errors import WalletError
from wallet._node import logs

GIB = 1 << 30
UNSUPPORTED_PROTOCOL, UNSUPPORTED_CALL = 0x8000_0001, 0x8000_0002
INVALID_ADDRESS, INVALID_PARAMETER, UNCHANGED = 0x8000_0003, 0x8000_0005, 0x8000_1010
REFUSED = [INVALID_ADDRESS] * 6 + [INVALID_PARAMETER]
MONITOR_CODE, SECRETS, LAUNCH_VMSA = 0x80_0020_0000, 0x80_0002_1000, 0xFFFF_FFFF_F000
FIRST_VMSA, IN_PAGE_RECORD = 0x80_0002_2000, 0x80_0420_0000
RESET_PAGE = 0xFFFF_F000


def check_size(node):
    """Checks that Linux has the node's vCPUs and memory. Returns the highest address it tried."""
    intact, online, total, highest = call(node, linux.try_memory)
    assert (intact, online) == (True, node.cpus)
    assert 0.8 * node.memory < total <= node.memory
    return highest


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
        address, taken = probe(node, donations.donate_twice, MONITOR_CODE)
        assert taken == [True, False, False]
        last = address + (2 << 20) - 4096
        assert probe(node, core_calls.name_a_page, last) == REFUSED
        entry = Control(node.folder).command("page", last)
        assert [entry[key] for key in ("validated", "vmpl1", "vmpl2", "vmpl3")] == [1, 7, 0, 0]

    def test_a_guest_page_that_the_host_replaced_is_an_error(self, node):
        page = 0xFFFF_E000  # OVMF's first code, which nothing needs any more
        host = Control(node.folder)
        host.command("remap", page)
        codes = probe(node, core_calls.use_a_replaced_page, page)
        assert codes == [INVALID_ADDRESS, INVALID_ADDRESS, UNCHANGED]
        assert not host.command("page", page)["validated"]

    def test_a_monitor_page_that_the_host_replaced_ends_the_vm_with_a_backtrace(self, node):
        Control(node.folder).command("remap", IN_PAGE_RECORD)
        with pytest.raises(WalletError):
            probe(node, core_calls.consult_the_page_record)
        log = logs.read(node, "monitor")
        assert termination(node.folder) == (0, PAGE_TAKEN)
        assert "wallet_svsm::record" in log and "wallet_vmpl0::boot::start" in log


def test_a_node_with_8_vcpus_boots_and_can_replace_a_vcpu():
    # Only once: Linux 6.12 never releases the GHCB of a vCPU that it takes offline, and has two.
    with _node.booted(_node.Settings(cpus=8, memory=16 * GIB)) as node:
        assert check_size(node) > 4 * GIB
        assert probe(node, core_calls.replace_vcpu, 7) == ((0, 1 << 32 | 1), False)


def test_the_guest_has_only_the_keys_of_its_own_vmpls(node):
    keys = probe(node, Kernel.read_physical, core_calls.GUEST_SECRETS + 0x20, 128)
    assert [any(keys[start : start + 32]) for start in (0, 32, 64, 96)] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "address", [MONITOR_CODE, SECRETS, LAUNCH_VMSA, FIRST_VMSA, RESET_PAGE, (1 << 64) - 4096]
)
def test_no_core_call_takes_a_page_of_the_monitor(node, address):
    assert probe(node, core_calls.name_a_page, address) == REFUSED


def test_the_guest_cannot_create_a_privileged_vcpu(node):
    assert probe(node, core_calls.create_privileged_vcpus) == [INVALID_PARAMETER] * 5


def test_a_validated_page_is_not_validated_again(node):
    assert probe(node, core_calls.validate_again) == [UNCHANGED, 0, b"kept"]


def test_unknown_calls_and_malformed_lists_are_refused(node):
    codes = probe(node, core_calls.unknown_calls_and_malformed_lists)
    assert codes == [UNSUPPORTED_PROTOCOL, UNSUPPORTED_CALL, *[INVALID_PARAMETER] * 3]
