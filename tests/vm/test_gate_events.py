"""An event at any instruction of the gate changes no register of ring 3's, and reveals none."""

import pytest
from testkit.machines.gate_trips import IN_RING_3, addresses, disturb, functions

WAYS_IN_AND_OUT = ("gate_enter", "gate_syscall", "gate_exception", "gate_leave")
# The program raises #DE, #DB, #BP, #UD, #GP, #PF and #VC.
VECTORS = (0, 1, 3, 6, 13, 14, 29)


def ways_in_and_out():
    """What runs without a second #HV: all but the way to `gate_fatal`, and a #DB in ring 0."""
    first = addresses("gate_vectors")[0]
    stubs = [at for at in addresses("gate_vectors") if (at - first) // 16 in VECTORS]
    debug = [at for at, text in functions()["gate_debug"].items() if text != "iretq"]
    return {*stubs, *debug, *addresses(*WAYS_IN_AND_OUT)} - {addresses("gate_exception")[-1]}


@pytest.mark.parametrize("event", ["trip", "preempt"])
def test_one_event_before_each_instruction_is_harmless(tmp_path, event):
    """A `trip` is a #HV. With `preempt`, KVM runs VMPL-0 and leaves the gate runnable."""
    # Before `gate_main` has loaded an IDT, a #HV is a triple fault.
    setup = ("gate_injection", "gate_main") if event == "trip" else ()
    names = [name for name in functions() if event == "preempt" or name.startswith("gate_")]
    everywhere = addresses(*(name for name in names if name not in setup))
    passed, tripped = disturb(tmp_path, [f"{event} 1 {address:x}" for address in everywhere])
    assert passed
    assert ways_in_and_out() <= set(tripped)


@pytest.mark.parametrize("instruction", ["push 0x0", "push 0x1c"])
def test_a_second_hv_around_the_error_code_ends_the_vm_and_shows_no_register(tmp_path, instruction):
    second = next(at for at, text in functions()["gate_injection"].items() if text == instruction)
    assert disturb(tmp_path, [f"trip 1 {IN_RING_3:x} {second:x}"]) == (False, [IN_RING_3, second])
