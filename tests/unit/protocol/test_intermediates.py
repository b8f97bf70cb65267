"""No stage can be dropped, inserted, reordered or spliced in between nodes.

The monitor refuses what the guest can try. A holder of the app key gets past the monitor, and the
user then refuses the receipts.
"""

from dataclasses import replace

import cbor2
import pytest
from testkit.formats.intermediates import Opened, split_proofs
from testkit.stand_ins.host_monitor import (
    RETURNED,
    HostMonitor,
    Tenant,
    chain,
    chip,
    reply_with,
    rule,
)
from wallet import Receipt, VerificationError
from wallet._attestation.platform import Platform
from wallet._formats import crypto, messages
from wallet._formats.policy import MAX_BODY
from wallet._formats.records import frame, unframe
from wallet._formats.routing import is_intermediate

CHAINS = (chain("line", "a", "b", "c", "d"), chain("twin", "a", "b", "c", "d"))


class Way:
    """A request that has been sealed, and one node that runs a single stage at a time.

    A monitor runs each stage of a request once, but the guest can start another: `anew` does so.
    """

    def __init__(self, host, tenant, client, name="line"):
        self.host, self.tenant, self.request = host, tenant, client.seal(name, 1)

    def anew(self):
        self.host.restart()
        self.tenant.deploy(self.host)
        return self

    def step(self, message, function):
        handle = self.host.handle(self.tenant.policy.app, function)
        return self.host.run_chain({function: handle}, message)

    def run(self, functions, message=None):
        message = message or self.request.data
        for function in functions:
            message = self.step(message, function)
        return message

    def opened(self, functions, message=None):
        return Opened.of(self.run(functions, message), self.tenant.key)

    def finish(self, functions, opened, **head):
        return self.request.open(self.run(functions, opened.seal(self.tenant.key, **head)))


@pytest.fixture
def tenant():
    return Tenant(*(rule(name, entry=False) for name in "abcd"), chains=CHAINS)


@pytest.fixture
def way(host, tenant, client):
    return Way(host, tenant, client)


def refused(why):
    return pytest.raises(VerificationError, match=why)


def test_the_caller_cannot_test_a_guess_of_a_value_against_the_link(way):
    """All else that the link covers is the same in both, and known to the caller."""
    first, second = (way.anew().opened("a") for _ in range(2))
    links = [
        cbor2.loads(cbor2.loads(cbor2.loads(it.proofs[0])["signed"]).value[2])["output"]
        for it in (first, second)
    ]
    assert first.values == second.values and links[0] != links[1]


def test_an_intermediate_shows_only_its_head(way):
    way.host.stage = lambda *_: (RETURNED, cbor2.dumps("a secret value"), b"a secret line")
    message = way.run("a")
    assert is_intermediate(message) and b"secret" not in message
    assert way.request._schedule.secret not in message
    with refused("it is an intermediate"):
        way.request.open(message)


def test_an_intermediate_runs_only_its_next_stage(way):
    message = way.run("a")
    for function in "acd":
        with refused("for another app or function"):
            way.step(message, function)
    assert way.host.ran == ["a"]


@pytest.mark.parametrize(
    ("change", "function", "why"),
    [
        ({"position": 2}, "c", "it was changed"),
        ({"name": "twin"}, "b", "it was changed"),
        ({"timeout": 1}, "b", "it was changed"),
        ({"position": 0}, "a", "malformed"),
        ({"position": 4}, "d", "it was changed"),
        ({"time": 1}, "b", "it was changed"),
        ({"name": "b"}, "b", "it was changed"),
        ({"policy": bytes(48)}, "b", "does not serve"),
    ],
)
def test_the_guest_cannot_readdress_an_intermediate(way, change, function, why):
    head, body = unframe(way.run("a"), "intermediate")
    keys = messages.INTERMEDIATE.decode(head, "intermediate")
    with refused(why):
        way.step(frame(messages.INTERMEDIATE.encode(**{**keys, **change})) + body, function)
    assert way.host.ran == ["a"]


@pytest.mark.parametrize(
    ("change", "function", "why"),
    [
        ({"position": 4}, "d", "malformed"),
        ({"position": (1 << 64) - 1}, "d", "malformed"),
        ({"name": "b"}, "b", "not an entry point"),
    ],
)
def test_the_key_s_holder_cannot_address_one_to_no_stage(way, change, function, why):
    with refused(why):
        way.step(way.opened("a").seal(way.tenant.key, **change), function)
    assert way.host.ran == ["a"]


def test_a_user_cannot_make_an_intermediate(way):
    with refused("it was changed, or sealed to another key"):
        way.step(way.opened("a").seal(crypto.generate_key()), "b")


def test_an_intermediate_ends_with_its_policy(way, tenant):
    opened = way.opened("a")
    tenant.version = 2
    tenant.deploy(way.host)
    with refused("does not serve"):
        way.step(opened.seal(tenant.key), "b")


def test_the_key_s_holder_cannot_make_the_monitor_take_more_than_the_limits(way):
    opened, key = way.opened("a"), way.tenant.key
    for message in (
        replace(opened, values=[]).seal(key),
        replace(opened, caller=b"a b".ljust(64, b"\0")).seal(key),
        replace(opened, values=[b"\1", b"\1"]).seal(key),
        replace(opened, proofs=[bytes(4607)]).seal(key),
        replace(opened, logs=bytes((16 << 20) + 1)).seal(key),
        opened.seal(key, {"values": [MAX_BODY]}),
        opened.seal(key, {"values": [(1 << 64) - 1], "logs": (1 << 64) - 1}),
        opened.seal(key, {"proofs": 0}),
    ):
        with refused("request refused: it is malformed"):
            way.step(message, "b")


def test_an_intermediate_that_is_only_sealed_anew_is_as_good(way):
    result = way.finish("cd", way.opened("ab"), nonce=bytes(32))
    assert result.value == {"d": {"c": {"b": {"a": 1}}}}


@pytest.mark.parametrize("change", [{"values": [b"\7"]}, {"logs": b"lies"}, {"salt": bytes(32)}])
def test_the_key_s_holder_cannot_change_what_is_carried(way, change):
    with refused("did not take what the one before it handed on"):
        way.finish("cd", replace(way.opened("ab"), **change))


@pytest.mark.parametrize("change", [{"caller": b"bob".ljust(64, b"\0")}, {"caller_id": b"\1" * 16}])
def test_nor_whose_request_it_is(way, change):
    with refused("not of the same request"):
        way.finish("cd", replace(way.opened("ab"), **change))


def test_nor_move_the_border_between_a_value_and_the_logs(way):
    way.host.stage = lambda *_: (RETURNED, b"\1", b"\2")
    with refused("did not take what the one before it handed on"):
        way.finish("cd", replace(way.opened("ab"), values=[b"\1\2"], logs=b"\2"))


def test_nor_drop_a_stage(way):
    with refused("not the policy's, in the policy's order"):
        way.finish("cd", way.opened("a"), position=2)


def test_nor_start_at_a_later_stage(way):
    with refused("different value of 'input'"):
        way.finish("cd", replace(way.opened("ab"), proofs=[]))


@pytest.mark.parametrize("hide", [False, True])
def test_nor_run_a_stage_twice(way, hide):
    once = way.opened("ab")
    again = replace(once, proofs=once.proofs[:1]).seal(way.tenant.key, position=1)
    twice = way.anew().opened("b", again)
    with refused("did not take what the one before it handed on"):
        way.finish("cd", replace(twice, proofs=once.proofs) if hide else twice)


def test_nor_reorder_stages(way):
    key, first = way.tenant.key, way.opened("a")
    c = way.opened("c", first.seal(key, position=2))
    b = way.opened("b", replace(c, proofs=first.proofs).seal(key, position=1))
    for proofs, why in (
        ([*c.proofs, b.proofs[1]], "in the policy's order"),
        ([*b.proofs, c.proofs[1]], "did not take what"),
    ):
        with refused(why):
            way.anew().finish("d", replace(b, proofs=proofs), position=3)


def test_nor_go_over_to_another_chain_of_the_same_functions(way):
    with refused("not of the same request"):
        way.finish("cd", way.opened("ab"), name="twin")


def test_nor_splice_in_stages_of_another_request(way, tenant, client):
    own, other = way.opened("ab"), Way(way.host, tenant, client).opened("ab")
    assert own.values == other.values
    with refused("belongs to another request"):
        way.finish("cd", other)
    with refused("different value of 'request'"):
        way.anew().finish("cd", replace(other, secret=own.secret, request=own.request))
    with refused("not of the same request"):
        way.anew().finish("cd", replace(own, proofs=[own.proofs[0], other.proofs[1]]))


def test_nor_splice_two_runs_of_the_same_request(way):
    first = way.opened("ab")
    way.host.stage = lambda *_: (RETURNED, b"\7", b"")
    with refused("did not take what the one before it handed on"):
        way.finish("cd", replace(way.anew().opened("ab"), proofs=first.proofs))


def test_nor_have_a_monitor_of_its_own_run_a_stage(way, tenant):
    message = way.run("a")
    tenant.platform = Platform((bytes(48),))
    with HostMonitor(measurement=bytes(48)) as rogue:
        tenant.deploy(rogue, only="b")
        message = rogue.invoke(message)
    with refused("measurement"):
        way.request.open(way.run("cd", message))


ORDERS = ["", "0", "012", "123", "023", "013", "3", "0213", "01123", "01233", "3210"]


def test_the_receipts_of_a_reply_cannot_be_rearranged(way):
    status, ran, public, output, logs, framed = way.request._unseal(way.run("abcd"))
    proofs = split_proofs(framed)

    def reply(order, ran=ran):
        chosen = b"".join(frame(proofs[int(place)]) for place in order)
        return way.request.open(reply_with(way.request, status, ran, public, output, logs, chosen))

    assert reply("0123").logs == "a\nb\nc\nd\n"
    for order in ORDERS:
        with refused("^receipt refused"):
            reply(order)
    with refused("^reply refused"):
        reply("012", ran=3)


def test_a_failure_cannot_be_blamed_on_another_stage(way):
    way.host.stage = lambda name, _: (int(name == "b"), b"\1", b"")
    status, _, *rest = way.request._unseal(way.run("ab"))
    with refused("different number of stages"):
        way.request.open(reply_with(way.request, status, 1, *rest))


def test_those_of_a_saved_receipt_cannot_either(way, tenant):
    saved = bytes(way.request.open(way.run("abcd")).receipt)
    file = messages.RECEIPT_FILE.decode(saved, "receipt")
    for order in ORDERS:
        proofs = [file["proofs"][int(place)] for place in order]
        changed = Receipt(messages.RECEIPT_FILE.encode(**{**file, "proofs": proofs}))
        with refused("^receipt refused"):
            changed.verify(tenant.app, test_root=chip().root)
