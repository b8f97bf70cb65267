"""Attacks by the host that end a node, each on a node of its own."""

import secrets
from dataclasses import replace

import pytest
from testkit.guest import bad_calls
from testkit.guest.caller import Caller
from testkit.machines.hostile_host import PAGE_TAKEN, find, termination, wait_for_log
from testkit.machines.raw_calls import victim_on
from wallet import Unavailable, WalletError, _node
from wallet._emulator import Control
from wallet._node import state

SMALL = _node.Settings(cpus=1, memory=2 << 30)
MONITOR = 0x80_0000_0000


def test_a_trustlets_page_that_is_swapped_after_validation_is_never_used(tmp_path):
    with _node.booted(SMALL) as node, victim_on(node, tmp_path) as victim:
        secret = secrets.token_hex(16)
        request = victim.seal("hold", secret, 0.05)
        victim.run(Caller.start, request.data)
        pages = {address // 4096 * 4096 for address in find(node, secret[::-1].encode())}
        for page in pages:
            Control(node.folder).command("remap", page)

        # The guest cannot have the new page validated, and the trustlet dies of touching it.
        code, reply = victim.run(bad_calls.validate_and_finish, min(pages))
        assert code == 0x8000_0003
        with pytest.raises(WalletError, match="calls the host"):
            request.open(reply)

        with pytest.raises(WalletError):
            victim.run(Caller.park)
        wait_for_log(node, "emulator", "stopped:")
        assert termination(node.folder) == (0, PAGE_TAKEN)


def test_a_memory_map_that_offers_the_monitors_memory_ends_only_the_guest():
    lying = replace(SMALL, emulator_commands=(f"lie-map {MONITOR:x} {64 << 20:x}",))
    with pytest.raises(Unavailable, match="did not boot"), _node.booted(lying, "lied-to"):
        pass
    folder = state.folder("lied-to")
    assert termination(folder) == (2, (1, 2))  # Linux: a page could not be validated
    assert "violation" not in (folder / "emulator.log").read_text()
