"""A host that lies while the monitor boots gets a termination request with a reason, no panic."""

import pytest
from testkit.machines.bare_vm import bare_vm
from testkit.machines.hostile_host import (
    LACKS_FEATURES,
    PAGE_TAKEN,
    REFUSED,
    UNUSABLE,
    WRONG_VERSION,
    termination,
)

# abi/src/snp/msr_protocol.rs and ghcb.rs.
SEV_INFO, REGISTER_GHCB, SHARE_PAGE, FEATURES = (f"lie-msr {code}" for code in (2, 12, 14, 80))
PAGE_STATE, CREATE_AP, DOORBELL, LIST_APIC_IDS = (f"lie-ghcb 800000{n}" for n in (10, 13, 14, 17))
# monitor/svsm/src/layout.rs, and OVMF's last page and CPUID page.
PARAMETERS, SECRETS, GUEST_VMSA = 0x80_0002_0000, 0x80_0002_1000, 0x80_0002_2000
GATE, OVMF, CPUID = 0x80_0010_0000, 0xFFFF_F000, 0x80_E000


def boot(folder, lie):
    with bare_vm(folder, commands=[lie]) as vm:
        assert vm.process.wait() == 3
    log = vm.log("monitor")
    assert "starting the guest" not in log
    return log


@pytest.mark.parametrize(
    ("lie", "reason", "cause"),
    [
        (f"{SEV_INFO} 2000120000001", UNUSABLE, ""),  # the C-bit is address bit 32
        (f"{SEV_INFO} 100012f000001", WRONG_VERSION, ""),  # from 1 to 1
        (f"{FEATURES} 3081", LACKS_FEATURES, "lacks the GHCB features 0x34"),  # a stock KVM's
        (f"{FEATURES} 37080", REFUSED, "did not list its features"),
        (f"{SHARE_PAGE} 100000015", REFUSED, ""),
        (f"{REGISTER_GHCB} 1013", REFUSED, ""),  # another page than the monitor named
        (f"{PAGE_STATE} 0 1", REFUSED, "no memory for the heap"),
        (f"{DOORBELL} 2 5", REFUSED, "refused a doorbell"),
        (f"remap {CPUID:x}", REFUSED, "cannot read the CPUID page"),
        (f"{LIST_APIC_IDS} 0 0", UNUSABLE, "the VM has 0 vCPUs"),
        (f"{CREATE_AP} 1 0", REFUSED, "refused the gate's VMSA"),
        (f"remap {SECRETS:x}", PAGE_TAKEN, "exception 29, error code 0x404"),
        (f"remap {PARAMETERS:x}", PAGE_TAKEN, "exception 29, error code 0x404"),
        (f"remap {OVMF:x}", REFUSED, "cannot set up the guest's firmware"),
        (f"remap {GUEST_VMSA:x}", REFUSED, "cannot set up the guest's firmware"),
        (f"remap {GATE:x}", REFUSED, "cannot set the rights"),
    ],
)
def test_the_monitor_ends_the_vm_before_the_guest_runs(tmp_path, lie, reason, cause):
    log = boot(tmp_path, lie)
    assert termination(tmp_path) == (0, reason)
    assert cause in log


def test_a_false_c_bit_leaves_the_monitor_nothing_to_run_on(tmp_path):
    """It cannot ask for termination, since it has no page table."""
    assert boot(tmp_path, f"{SEV_INFO} 200012e000001") == ""
    assert "stopped: triple fault" in (tmp_path / "emulator.log").read_text()
