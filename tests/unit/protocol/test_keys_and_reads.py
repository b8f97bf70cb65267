"""The keys that a function gets for what it stores, by epoch, and the reads that it cites."""

import os
from dataclasses import replace
from functools import reduce

import pytest
from testkit.stand_ins.host_monitor import Tenant, chain, chip, rule
from wallet import VerificationError
from wallet._formats import crypto
from wallet._formats.records import split

BY_CODE, BY_NAME, EARLIER = range(3)


def epoch(number):
    return number.to_bytes(8) + os.urandom(32)


def ring(host, tenant, binding, name="score"):
    [answer] = host.ask("state_keys", host.handle(tenant.policy.app, name, tenant.version), binding)
    return [(int.from_bytes(each[:8]), each[8:]) for each in split(answer, 40, "ring")]


@pytest.mark.parametrize("binding", [BY_CODE, BY_NAME])
def test_each_open_epoch_has_a_state_key_of_its_own_root(host, tenant, client, binding):
    [first] = ring(host, tenant, binding)
    zero, seven, nine = tenant.state_keys, epoch(7), epoch(9)
    tenant.state_keys = nine + seven + zero
    host.load_policy(tenant.roster())
    keys = ring(host, tenant, binding)
    assert ([number for number, _ in keys], keys[2]) == ([9, 7, 0], first)
    assert len({key for _, key in keys} | {nine[8:], seven[8:], zero[8:]}) == 6
    tenant.state_keys = nine
    host.load_policy(tenant.roster())
    assert ring(host, tenant, binding) == keys[:1]


def test_earlier_code_s_keys_are_given_only_for_the_first_epoch_and_while_it_is_open(host, tenant):
    old = [replace(rule("score"), zygote=bytes([n]) * 48) for n in (1, 2)]
    had = []
    for tenant.version, listed in enumerate(old, 1):
        tenant.rules = (listed,)
        tenant.deploy(host)
        had += ring(host, tenant, BY_CODE)
    earlier = tuple(each.zygote + each.function for each in old)
    tenant.rules, tenant.version = (rule("score", earlier=earlier), rule("other")), 3
    tenant.state_keys = epoch(1 << 56) + epoch(7) + tenant.state_keys
    tenant.deploy(host)
    assert (ring(host, tenant, EARLIER), ring(host, tenant, EARLIER, "other")) == (had, [])
    tenant.state_keys = tenant.state_keys[:80]
    host.load_policy(tenant.roster())
    assert ring(host, tenant, EARLIER) == []


@pytest.mark.parametrize(("kind", "start"), [("state_keys", b""), ("storage_keys", bytes(32))])
def test_a_roster_has_at_most_256_epochs(host, tenant, client, kind, start):
    most = start + b"".join(map(epoch, range(256)))
    setattr(tenant, kind, most)
    host.load_policy(tenant.roster())
    setattr(tenant, kind, most + epoch(256))
    with pytest.raises(VerificationError, match="over a limit"):
        host.load_policy(tenant.roster())


def test_every_release_gets_the_storage_keys_of_the_roster_in_force(host):
    tenant = Tenant(rule("score", storage=True))
    tenant.deploy(host)
    old = host.handle(tenant.policy.app, "score")
    tenant.earlier, tenant.version = [tenant.policy], 2
    tenant.rules = (rule("score", storage=True, memory=1),)
    tenant.storage_keys = tenant.storage_keys[:32] + epoch(7)
    tenant.deploy(host)
    for handle in (old, host.handle(tenant.policy.app, "score", 2)):
        assert host.ask("storage_keys", handle) == [tenant.storage_keys]


def test_a_rotation_s_keys_do_not_reach_a_node_that_it_leaves_out(
    host, second_host, provider, built
):
    def keys(node):
        handle = node.handle(app._policy.app, "score")
        [storage], [state] = (
            node.ask("storage_keys", handle),
            node.ask("state_keys", handle, BY_NAME),
        )
        return storage[:32], split(storage[32:], 40, "ring"), split(state, 40, "ring")

    built.functions["score"] = replace(built.functions["score"], storage=True)
    app = provider.deploy([host, second_host], build=built)
    names, storage, state = before = keys(host)
    assert storage == (bytes(8) + names,)
    provider.deploy(host, build=built, rotate_key=True)
    same, (new_storage, *old_storage), (new_state, *old_state) = keys(host)
    assert (same, tuple(old_storage), tuple(old_state)) == (names, storage, state)
    assert len({each[8:] for each in (new_storage, new_state, *storage, *state)}) == 4
    assert keys(second_host) == before
    # Its guest can replay the new roster, but its monitor cannot open that.
    second_host.load_policy(host.provisions[-1])
    assert second_host.ask("storage_keys", 0) == []


def reads(count):
    return [n.to_bytes(48) for n in range(count)]


def proved(tenant, client, name="score"):
    found = client.invoke(name, 1).receipt.verify(tenant.app, test_root=chip().root)
    return list(found.reads), found.read_count


@pytest.mark.parametrize("count", [0, 1, 32])
def test_a_receipt_lists_each_read_once(host, tenant, client, count):
    host.reads = reads(count) * 2
    assert proved(tenant, client) == (reads(count), count)
    host.reads = []
    assert proved(tenant, client) == ([], 0)


def test_past_32_reads_the_last_entry_binds_the_rest(host, tenant, client):
    host.reads = reads(40)
    assert proved(tenant, client) == ([*reads(31), reduce(crypto.digest, reads(40)[31:])], 40)


def test_a_chain_s_receipt_has_the_reads_of_each_monitor(host, second_host):
    tenant = Tenant(rule("a"), rule("b"), chains=(chain("both", "a", "b"),))
    tenant.deploy(host, only="a")
    tenant.deploy(second_host, only="b")
    host.reads, second_host.reads = reads(3)[:2], reads(3)[2:]
    assert proved(tenant, tenant.client([second_host, host]), "both") == (reads(3), 3)
