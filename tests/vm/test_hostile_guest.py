"""Monitor calls from a guest kernel that means harm, and what it or the host can find after."""

import secrets

import pytest
from testkit.guest import bad_calls, kernel, races
from testkit.guest.caller import Caller
from testkit.machines.hostile_host import find, readers
from testkit.machines.raw_calls import victim_on
from testkit.stand_ins.host_monitor import Tenant
from wallet._emulator import Control

# monitor/svsm/src/layout.rs.
CODE, SECRETS, HEAP, FIRST_VMSA = 0x80_0020_0000, 0x80_0002_1000, 0x80_0340_0000, 0x80_0002_2000
PRIVATE = range(0x80_0280_0000, HEAP, 4096)
READ = 1
INVALID_ADDRESS = 0x8000_0003
NOT_THE_GUESTS = ("INVALID", "an address is not in ordinary guest memory")


@pytest.fixture(scope="module")
def victim(node, tmp_path_factory):
    with victim_on(node, tmp_path_factory.mktemp("victim")) as victim:
        yield victim


def places(node, marker):
    """Who can read each copy of `marker`: a set of "guest" and "host"."""
    pages = {address - address % 4096 for address in find(node, marker)}
    in_files = [file for file in node.folder.glob("*.log") if marker in file.read_bytes()]
    return [readers(node, page) for page in pages] + [{"host"} for _ in in_files]


def test_no_call_reads_or_writes_the_monitor_a_trustlet_or_a_vmsa(node, victim):
    host, secret = Control(node.folder), secrets.token_hex(16)
    request = victim.seal("hold", secret, 0.05)
    victim.run(Caller.start, request.data)
    gate_vmsa = next(page for page in PRIVATE if host.command("page", page)["vmsa"])
    targets = [CODE, SECRETS, HEAP, FIRST_VMSA, gate_vmsa, host.command("find", 2, READ)["address"]]
    targets += [find(node, secret[::-1].encode())[0] // 4096 * 4096, bad_calls.NO_MEMORY]
    targets += [(1 << 64) - 4096]
    probe = b"\xa2\x64type\x6ewallet/probe/1\x67channel\x50" + bytes(16)
    count, answers, codes, reply = victim.run(
        bad_calls.name_pages, targets, Tenant().withdrawal(1), probe
    )
    assert (count, answers, codes) == (32 * len(targets), {NOT_THE_GUESTS}, {INVALID_ADDRESS})
    assert request.open(reply).value == secret[::-1]


def test_ranges_that_overflow_are_refused_and_those_that_overlap_hurt_only_the_guest(victim):
    request = victim.seal("count", 3)
    refused, chunks, overlaps, reply = victim.run(bad_calls.overflow_and_overlap, request.data)
    assert (refused, chunks, overlaps) == ({"INVALID"}, "REFUSED", ["DONE", "DONE"])
    assert request.open(reply).value[0] == 1.5


def test_stale_and_foreign_handles_are_refused(node, victim, tmp_path):
    with victim_on(node, tmp_path) as other:
        theirs = other.seal("count", 1).data, other.snapshot
        gone, kinds, (request, link), fresh = victim.run(bad_calls.misuse_handles, *theirs)
    assert (gone, kinds, fresh) == ({"NO_SUCH_HANDLE"}, {"INVALID"}, True)
    assert request[0] == link[0] == "REFUSED"
    assert "function" in request[2] and "another app's" in link[2]


def test_a_second_vcpu_that_changes_a_call_gets_one_of_the_two_calls(victim):
    """Each race goes on until both sides have won it often."""
    requests = [victim.seal("count", 3) for _ in range(5)]
    sealed = [request.data for request in requests]
    found, replies = victim.run(races.race_five_calls, SECRETS, CODE, sealed)
    assert found == [
        {("DONE", True), ("INVALID", False)},
        {"DONE", "INVALID"},
        {"DONE", "INVALID"},
        {0, INVALID_ADDRESS},
        {"DONE", "REFUSED"},
    ]
    assert [r.open(reply).value[0] for r, reply in zip(requests, replies, strict=True)] == [1.5] * 5


def test_the_scan_finds_what_the_guest_and_the_host_can_read(node, victim):
    private, shared = victim.run(kernel.leave_private_and_shared_markers)
    assert {"guest"} in places(node, private)
    # It left the guest through a bounce buffer of the network device.
    assert {"guest", "host"} in places(node, shared)


def test_no_page_that_the_guest_or_host_can_read_holds_input_code_or_output(node, victim):
    secret = secrets.token_hex(16)
    markers = [secret.encode(), victim.code_marker, secret[::-1].encode()]
    request = victim.seal("hold", secret, 0.05)
    victim.run(Caller.start, request.data)
    for marker in markers:
        found = places(node, marker)
        assert found and not any(found)

    result = request.open(victim.run(Caller.finish))
    assert result.value == secret[::-1] and secret[::-1] in result.logs
    assert victim.client.invoke("tenant", ["hold", secret, 0]).value == secret[::-1]
    assert not any(any(places(node, marker)) for marker in markers)

    # Nor once the pool's memory is the guest's again.
    with node.remote() as remote:
        remote.evict("zygotes")
    assert victim.run(Caller.release) > 0
    assert not any(any(places(node, marker)) for marker in markers)
