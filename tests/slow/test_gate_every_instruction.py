"""A #HV at each instruction of the gate's ways in and out, each in a VM of its own."""

from testkit.machines.gate_trips import IN_RING_3, addresses, disturb, functions


def each(tmp_path, first, places):
    """Whether the gate survives a #HV at each place that it reaches after one at `first`."""
    outcomes = {}
    for place in places:
        (folder := tmp_path / f"{place:x}").mkdir()
        chain = [*first, place]
        passed, tripped = disturb(folder, [f"trip 1 {' '.join(f'{at:x}' for at in chain)}"])
        if tripped == chain:
            outcomes[place] = passed
    return outcomes


def test_one_hv_is_always_survived(tmp_path):
    places = addresses("gate_enter", "gate_syscall", "gate_debug", "gate_exception", "gate_leave")
    outcomes = each(tmp_path, [], places)
    assert all(outcomes.values())
    # Not reached: the return from a #DB in ring 0, and the way to `gate_fatal`.
    assert len(outcomes) == len(places) - 2


def test_a_second_hv_after_one_in_ring_3_ends_the_vm_until_the_frame_is_copied(tmp_path):
    handler = addresses("gate_injection")
    *copying, decided, _ = addresses("gate_exception")
    expected = {
        **dict.fromkeys([*handler[:2], *handler[-2:], *copying], False),
        **dict.fromkeys([decided, *addresses("gate_leave")], True),
    }
    assert each(tmp_path, [IN_RING_3], expected) == expected


def test_a_second_hv_after_one_in_ring_0_ends_the_vm(tmp_path):
    *handler, _, _ = functions()["gate_injection"]
    first = addresses("gate_leave")[0]
    assert each(tmp_path, [first], handler) == dict.fromkeys(handler, False)
