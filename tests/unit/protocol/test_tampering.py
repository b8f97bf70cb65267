"""Any changed byte, and any cut, is refused with a message that names what was changed."""

import random

import pytest
from testkit.stand_ins.host_monitor import ZYGOTE, Tenant, appraiser, chain, chip, rule
from testkit.stand_ins.sender import Sender
from wallet import App, Receipt, Unavailable, VerificationError, WalletError
from wallet._formats import crypto
from wallet._formats.routing import route
from wallet._provider import provisioning


def variants(data):
    """Each byte changed in turn, then cuts, extensions and seeded splices."""
    dice = random.Random(len(data))
    for at in range(len(data)):
        yield data[:at] + bytes([data[at] ^ dice.randrange(1, 256)]) + data[at + 1 :]
    for at in {0, 1, len(data) - 16, len(data) - 1, *dice.sample(range(len(data)), 40)}:
        yield data[:at]
    yield data + b"\0"
    yield data + data
    for _ in range(200):
        at = dice.randrange(len(data))
        # CBOR's longest lengths, indefinite lengths, tags and nesting.
        splice = dice.choice([b"\x5b" + b"\xff" * 8, b"\x9f", b"\xbf", b"\xc2", b"\x81" * 500])
        if (spliced := data[:at] + splice + data[at + dice.randrange(4) :]) != data:
            yield spliced


def refuses_all(data, accept, what):
    for variant in variants(data):
        with pytest.raises((VerificationError, Unavailable), match=f"^{what} refused: ") as caught:
            accept(variant)
        # Only for a message that now names an app or a channel which the monitor does not have.
        if caught.type is Unavailable:
            caught.match("is not deployed here$|is not open$")
    accept(data)


def test_provision(host, tenant):
    refuses_all(tenant.provision(host), host.load_policy, "policy")


def test_roster(host, tenant, client):
    tenant.revoked = [tenant.caller()]
    refuses_all(tenant.roster(), host.load_policy, "policy")


def test_withdrawal(host, tenant, client):
    refuses_all(tenant.withdrawal(), host.load_policy, "policy")


def test_acknowledgement(host, tenant):
    tenant.stage(host)
    monitor, roster = appraiser(host).attest(), tenant.roster()
    answer = host.load_policy(roster)
    refuses_all(answer, lambda x: provisioning.confirm(x, monitor, roster), "acknowledgement")


def test_bundle(host, tenant, client):
    bundle = tenant.bundle(tenant.rules[0])
    refuses_all(bundle, lambda x: host.ask("open_bundle", ZYGOTE, 0, x), "function bundle")


@pytest.fixture(params=["one-shot", "call", "call without a receipt"])
def sealed(request, host, tenant, client):
    sender, what = Sender(host, tenant), ("score", {"n": 1}, 2)
    if request.param == "one-shot":
        return sender.one_shot(*what)
    return sender.call(*what, receipt=request.param == "call")


def test_request(host, tenant, sealed):
    handle = host.handle(tenant.policy.app, "score")
    refuses_all(sealed.data, lambda x: host.run(handle, x), "request")
    assert len(host.inputs) == 1


def test_intermediate(host):
    tenant = Tenant(rule("a"), rule("b"), chains=(chain("both", "a", "b"),))
    handed = host.invoke(tenant.deploy(host, only="a").seal("both", 1).data)
    host.add_function(tenant.bundle(rule("b")))
    handles = {"b": host.handle(tenant.policy.app, "b")}
    refuses_all(handed, lambda x: host.run_chain(handles, x), "request")
    assert host.ran == ["a", "b"]


def test_reply(host, sealed):
    refuses_all(host.invoke(sealed.data), sealed.open, "reply")


def test_receipt(tenant, client):
    receipt, app = bytes(client.invoke("score", 1).receipt), tenant.app
    refuses_all(receipt, lambda x: Receipt(x).verify(app, test_root=chip().root), "receipt")


def test_app_file(tenant):
    refuses_all(bytes(tenant.app), App, "app file")


def test_routing_raises_only_its_own_error(tenant, sealed):
    for message in (sealed.data, tenant.bundle(tenant.rules[0])):
        routed = 0
        for variant in variants(message):
            try:
                routed += len(route(variant).app) == 48
            except WalletError as error:
                assert "refused" in str(error)
        assert routed > 0


def test_chunks_of_a_reply_cannot_be_dropped_or_swapped(host, client):
    request = client.seal("score", bytes(3 * crypto.CHUNK))
    reply, size = host.invoke(request.data), crypto.CHUNK + 16
    start = 2 + int.from_bytes(reply[:2])
    chunks = [reply[at : at + size] for at in range(start, len(reply), size)]
    for order in ([0, 1, 2], [0, 2, 1, 3], [0, 1, 3], [0, 1, 1, 3], [0, 1, 2, 3, 3]):
        with pytest.raises(VerificationError, match=r"^reply refused"):
            request.open(reply[:start] + b"".join(chunks[i] for i in order))
    assert request.open(reply).value == bytes(3 * crypto.CHUNK)
