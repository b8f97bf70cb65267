"""No vCPU reaches unmeasured code at VMPL-0 under a launch digest that a provider accepts.

KVM gives each vCPU but the first a VMSA at the reset vector, which the host can run at any time.
"""

import re
import time

import pytest
from testkit.machines.bare_vm import bare_vm
from testkit.machines.hostile_host import termination
from wallet import WalletError
from wallet._attestation import launch
from wallet._build import firmware
from wallet._emulator import Control

RESET_PAGE, RESET_STACK = 0xFFFF_F000, 0xF000
# The measured loop, and OVMF's own code after it.
RESET_VECTOR = bytes.fromhex("f4ebfd a801 7405")
HOSTS_REASON = (9, 0)
READ_AND_EXECUTE = 0b1101


def genuine():
    return firmware.locate().igvm.read_bytes()


def revive(vm, vector=0):
    """Runs vCPU 1 from its launch VMSA, which the monitor has replaced by then."""
    assert vm.wait_for("monitor", "starting the guest")
    try:
        Control(vm.folder).command("revive", 1, vector)
    except WalletError:
        # The revived vCPU can end the VM before the emulator has answered.
        assert vm.process.wait(10) == 3


def wait_for_low_memory(vm):
    """OVMF validates from address 0 up, where the table of real mode's vectors lies."""
    assert vm.wait_for("monitor", "starting the guest")
    while not Control(vm.folder).command("page", RESET_STACK + 4096)["vmpl2"]:
        time.sleep(0.1)


def accepted(digest):
    return bool(launch.launched_firmware(digest, [launch.firmware_measurement(genuine())]))


def hostile(folder):
    """The firmware with the host's code at the reset vector, which asks for termination."""
    # mov ecx, MSR_GHCB; mov ax, 0x9100; xor edx, edx; wrmsr; vmgexit
    code = bytes.fromhex("66b9 300101c0  b8 0091  6631d2  0f30  f3 0f01d9")
    data = genuine()
    assert data.count(RESET_VECTOR) == 1
    # It is too long for the reset vector, which therefore jumps back to it.
    start = data.index(RESET_VECTOR) - len(code)
    patch = code + bytes([0xEB, 256 - len(code) - 2])
    (folder / "hostile.igvm").write_bytes(data[:start] + patch + data[start + len(patch) :])
    return folder / "hostile.igvm"


@pytest.mark.parametrize("cpus", [1, 2, 8])
def test_the_launch_digest_is_predicted_and_accepted(tmp_path, cpus):
    with bare_vm(tmp_path, cpus=cpus) as vm:
        assert vm.digest() == launch.launch_digest(genuine(), cpus)
        assert accepted(vm.digest())
        assert vm.wait_for("monitor", f": {cpus} vCPUs, .* starting the guest")


def test_a_direct_vmsa_starts_every_vcpu_under_the_same_entry(tmp_path):
    direct = tmp_path / "direct.igvm"
    direct.write_bytes(launch.for_host(genuine(), 2, direct_vmsa=True))
    with bare_vm(tmp_path, direct, commands=["option direct-vmsa"]) as vm:
        assert vm.digest() == launch.launch_digest(direct.read_bytes()) and accepted(vm.digest())
        assert vm.wait_for("monitor", ": 2 vCPUs, .* starting the guest")


def test_a_host_with_its_own_code_at_the_reset_vector_runs_it_and_is_refused(tmp_path):
    with bare_vm(tmp_path, hostile(tmp_path)) as vm:
        revive(vm)
        assert vm.process.wait() == 3
    assert termination(tmp_path) == (0, HOSTS_REASON)
    assert not accepted(vm.digest())


def test_a_host_that_swaps_the_reset_vector_after_the_launch_gets_a_triple_fault(tmp_path):
    with bare_vm(tmp_path) as vm:
        wait_for_low_memory(vm)
        Control(tmp_path).command("remap", RESET_PAGE)
        revive(vm)
        assert vm.process.wait() == 3
    assert re.search(r"triple fault from vector 29, code 0x404: cpu=1 vmpl=0", vm.log("emulator"))


def test_once_the_guest_owns_low_memory_a_launch_vmsa_only_halts_and_takes_no_event(tmp_path):
    with bare_vm(tmp_path) as vm:
        host = Control(tmp_path)
        wait_for_low_memory(vm)
        assert host.command("page", 0)["vmpl2"] == 0b1111
        assert host.command("page", RESET_PAGE)["vmpl2"] == READ_AND_EXECUTE
        revive(vm)
        time.sleep(0.5)
        assert "cpu=1" not in vm.log("emulator")
        revive(vm, vector=0x80)
        assert vm.process.wait() == 3
    *_, violation, end = vm.log("emulator").splitlines()
    assert re.match(
        r"violation: not validated: cpu=1 vmpl=0 access=write address=0xfffa", violation
    )
    assert re.match(r"stopped: triple fault from vector 28, .*: cpu=1 vmpl=0 rip=0xfff1", end)


def test_each_new_page_is_read_before_it_is_written(tmp_path):
    """With that option, the emulator stops a write to a page that may have stale cache lines."""
    with bare_vm(tmp_path, commands=["option stale-cache"]) as vm:
        assert vm.wait_for("monitor", "starting the guest")
    assert "violation" not in vm.log("emulator")
