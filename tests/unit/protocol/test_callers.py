"""Who may call: the monitor checks a credential before any code sees an input."""

import copy
import pickle
from dataclasses import replace
from unittest import mock

import pytest
from testkit.formats.intermediates import Opened
from testkit.stand_ins.host_monitor import Tenant, chain, chip, rule
from testkit.stand_ins.sender import Sender
from wallet import App, Caller, CallerRefused, Client, VerificationError, WalletError
from wallet._client.channel import Channel
from wallet._formats import crypto, messages
from wallet._formats.records import frame, unframe

UNPROVEN = "not this app's, or it does not hold the key"
NOT_ALLOWED = "not for this function"
both_ways = pytest.mark.parametrize("way", ["call", "one_shot"])


def refused(why):
    return pytest.raises(CallerRefused, match=why)


@pytest.fixture
def tenant():
    rules = rule("score"), rule("other"), rule("inner", entry=False), rule("wallet.io", entry=False)
    return Tenant(*rules, chains=(chain("both", "score", "inner"),), public=False)


@pytest.fixture
def send(host, tenant, client):
    def send(way, caller, name="score"):
        sender = Sender(host, tenant, caller)
        return sender.run(getattr(sender, way)(name))

    return send


def recertified(caller, signer, **claims):
    """The same key, under a certificate that says other things."""
    forged = copy.copy(caller)
    forged._certificate = crypto.sign(signer, messages.CALLER.encode(**caller._claims | claims))
    return forged


def test_the_function_and_the_receipt_know_the_caller(host, tenant):
    client = tenant.deploy(host, caller=(alice := tenant.caller("alice")))
    request = client.seal("score", 1)
    for result in (client.invoke("score", 1), request.open(host.invoke(request.data))):
        proved = result.receipt.verify(tenant.app, test_root=chip().root)
        assert (proved.caller, proved.caller_id, proved.request) == ("alice", alice.id, result.id)
        assert host.contexts.pop(0) == (result.id, "alice")


@both_ways
def test_only_a_public_release_serves_an_anonymous_caller(host, tenant, send, way):
    with refused("the app is private"):
        send(way, None)
    private, old = Sender(host, tenant), tenant.policy
    tenant.version, tenant.earlier = 2, [old]
    tenant.access = replace(tenant.access, public=True)
    tenant.deploy(host)
    assert (send(way, None).value, host.contexts[0][1]) == (1, None)
    request = getattr(private, way)()
    with refused("the app is private"):
        private.run(request)
    assert len(host.inputs) == 1


def test_who_can_make_no_call_gets_no_channel(host, tenant):
    tenant.revoked = [tenant.caller()]
    tenant.deploy(host)
    for caller, why in ((None, "the app is private"), (tenant.revoked[0], "revoked")):
        with refused(why):
            Sender(host, tenant, caller).call()


@both_ways
def test_only_the_app_s_signer_certifies(host, tenant, send, way):
    neighbour, alice = Tenant(), tenant.caller()
    neighbour.deploy(host)
    for caller in (neighbour.caller(), recertified(alice, tenant.key)):
        with refused(UNPROVEN):
            send(way, caller)
    assert host.contexts == []
    assert send(way, recertified(alice, tenant.signer)).value == 1


@both_ways
@pytest.mark.parametrize(
    "claims",
    [
        {"id": bytes(16)},
        {"name": ""},
        {"name": "a\n"},
        {"functions": ["score"] * 17},
        {"functions": [""]},
    ],
)
def test_a_certificate_that_the_monitor_does_not_understand_is_none(tenant, send, way, claims):
    with refused(UNPROVEN):
        send(way, recertified(tenant.caller(), tenant.signer, **claims))


@both_ways
def test_a_borrowed_certificate_is_of_no_use(host, tenant, send, way):
    thief = tenant.caller("thief")
    thief._certificate = tenant.caller("alice")._certificate
    with refused(UNPROVEN):
        send(way, thief)
    assert host.contexts == []


@both_ways
def test_a_key_of_small_order_proves_nothing(tenant, send, way):
    """With the neutral point as the key, this one signature would fit every message."""
    neutral = (1).to_bytes(32, "little")
    weak = recertified(tenant.caller(), tenant.signer, key=neutral)
    weak._key = mock.Mock(sign=lambda _: neutral + bytes(32))
    with refused(UNPROVEN):
        send(way, weak)


def test_a_pass_is_for_one_monitor_app_and_channel(host, second_host, tenant, client):
    alice, app = tenant.caller(), tenant.policy.app
    here, there = (Sender(node, tenant).appraiser.attest() for node in (host, second_host))
    key, other_key = (crypto.public_bytes(crypto.generate_key()) for _ in range(2))

    def hello(*context, wrapped_for=key):
        proof = alice._pass(crypto.digest(*context))
        wrapped = crypto.wrap(here.sealing_key, crypto.digest(app, wrapped_for), proof)
        return host.open_channel(messages.HELLO.encode(app=app, key=key, **{"pass": wrapped}))

    for context in ((there.id, app, key), (here.id, bytes(48), key), (here.id, app, other_key)):
        with refused(UNPROVEN):
            hello(*context)
    with refused(UNPROVEN):
        hello(here.id, app, key, wrapped_for=other_key)
    assert hello(here.id, app, key)


def test_the_guest_cannot_tell_callers_apart(host, tenant, client):
    callers = tenant.caller("al"), tenant.caller("b" * 64, ["f" * 64] * 16)
    node, monitor = mock.Mock(wraps=host), Sender(host, tenant).appraiser.attest()
    for caller in callers:
        Channel(node, monitor, tenant.policy.app, caller)
    hellos = [call.args[0] for call in node.open_channel.call_args_list]
    requests = [Sender(host, tenant, caller).one_shot().data for caller in callers]
    for first, second in (hellos, requests):
        assert len(first) == len(second) and b"b" * 64 not in second


@pytest.mark.parametrize("change", [{"event": 2}, {"name": "other"}, {"time": 1}])
def test_the_app_key_s_holder_cannot_put_a_pass_on_another_request(host, tenant, client, change):
    sender = Sender(host, tenant, tenant.caller())
    genuine = sender.one_shot()
    schedule, sealed = genuine._schedule, unframe(genuine.data, "it")[1][145:]
    proof, _ = unframe(crypto.open_stream(schedule.derive(b"body"), sealed, "it"), "it", 2048)

    def remade(event=1, **head):
        head = messages.REQUEST.encode(**messages.REQUEST.decode(schedule.head, "it") | head)
        prefix = frame(head) + crypto.wrap(
            sender.policy.app_key, crypto.digest(head), schedule.secret
        )
        key = replace(schedule, head=head).derive(b"body")
        return crypto.seal_stream(key, frame(proof) + bytes([event]), prefix)

    with refused(UNPROVEN):
        sender.send(remade(**change))
    # Nor has that used the genuine request up.
    assert genuine.open(sender.send(remade())).value == 1


@both_ways
def test_a_credential_is_for_the_functions_and_chains_that_it_names(host, tenant, send, way):
    for granted in ("score", "both"):
        caller = tenant.caller(functions=["unknown", granted])
        for name in {"score", "other", "both"} - {granted}:
            with refused(NOT_ALLOWED):
                send(way, caller, name)
        assert send(way, caller, granted).value
    assert len(host.contexts) == 2


def test_a_trial_runs_no_handler_gets_no_receipt_and_is_only_of_one_function(host, tenant, send):
    trial = tenant.caller(trial=True)
    sender = Sender(host, tenant, trial)
    for name in ("score", "inner"):
        assert send("call", trial, name).value == {"notices": []}
    for request in (sender.call(receipt=True), sender.one_shot()):
        with refused(NOT_ALLOWED):
            sender.run(request)
    for name in ("wallet.io", "both"):
        with pytest.raises(VerificationError, match="not an entry point"):
            send("call", trial, name)
    assert (host.tried, host.inputs, host.ran) == (["score", "inner"], [], [])


@both_ways
def test_a_revocation_holds_at_once_in_every_release_and_for_nobody_else(host, tenant, client, way):
    callers = [tenant.caller("alice") for _ in range(6)]
    senders = [Sender(host, tenant, caller) for caller in callers]
    tenant.version, tenant.earlier = 2, [tenant.policy]
    tenant.deploy(host)
    senders += [Sender(host, tenant, caller) for caller in callers]
    requests = [getattr(sender, way)() for sender in senders]
    tenant.revoked = callers[1:]
    host.load_policy(tenant.roster())
    for sender, request in zip(senders, requests, strict=True):
        if sender.caller in tenant.revoked:
            with refused("has been revoked"):
                sender.run(request)
        else:
            assert sender.run(request).value == 1
    assert len(host.inputs) == 2


def test_a_revoked_caller_is_refused_by_a_public_release_too(host):
    tenant = Tenant()
    tenant.revoked = [tenant.caller()]
    request = tenant.deploy(host, caller=tenant.revoked[0]).seal("score", 1)
    with refused("has been revoked"):
        host.invoke(request.data)


def test_an_intermediate_carries_its_caller_to_the_next_monitor_s_roster(host, second_host, tenant):
    client = tenant.deploy(host, only=["score"], caller=(alice := tenant.caller()))
    tenant.deploy(second_host, only=["inner"])
    first, second = (host.invoke(client.seal("both", 1).data) for _ in range(2))
    second_host.invoke(first)
    assert second_host.contexts == host.contexts[:1] and host.contexts[0][1] == "alice"
    tenant.revoked = [alice]
    second_host.load_policy(tenant.roster())
    with refused("has been revoked"):
        second_host.invoke(second)
    nobody = replace(Opened.of(second, tenant.key), caller=bytes(64), caller_id=bytes(16))
    with refused("the app is private"):
        second_host.invoke(nobody.seal(tenant.key))
    assert second_host.ran == ["inner"]


def test_a_client_refuses_before_it_sends_anything(tenant):
    node = mock.Mock()
    with refused("get a credential from its provider"):
        tenant.client(node).invoke("score", 1)
    with refused("alice is only for: other"):
        tenant.client(node, caller=tenant.caller(functions=["other"])).invoke("score", 1)
    with refused("the credential is for the app"):
        tenant.client(node, caller=Tenant().caller())
    assert node.method_calls == []


def test_a_credential_s_file_is_private_and_checked(host, tenant, tmp_path):
    alice, file = tenant.caller(functions=["score"]), tmp_path / "alice.caller"
    alice.save(file)
    assert file.stat().st_mode & 0o777 == 0o600
    assert tenant.deploy(host, caller=file).invoke("score", 1).value == 1
    text = bytes(alice).decode()
    assert Caller(f"A note\r\n{text}".replace("\n", "\r\n")).id == alice.id
    swapped, forged = copy.copy(alice), copy.copy(alice)
    swapped._record = alice._record[:-32] + bytes(32)
    forged._record = alice._record.replace(b"score", b"other")
    for data, why in (
        ("", "not one credential"),
        (text * 2, "not one credential"),
        (text[:50] + text[51:], "damaged"),
        (bytes(swapped), "not the one that was certified"),
        (bytes(forged), "signed by another key"),
    ):
        with pytest.raises(VerificationError, match=f"^credential refused: .*{why}"):
            Caller(data)
    with pytest.raises(WalletError, match="up to 16"):
        tenant.caller(functions=["score"] * 17)


def test_only_the_provider_s_own_app_and_machine_have_its_credential(
    host, provider, built, tmp_path, monkeypatch
):
    def call(app):
        Client(host, app, chip().root).invoke("score", 1)
        return host.contexts[-1][1]

    app = provider.deploy(host, build=built)
    app.save(tmp_path / "saved")
    files = [(tmp_path / "saved").read_bytes(), provider.app_file.read_bytes()]
    files.append(host.app_file(app._policy.app))
    key, pickled = app._caller._key.private_bytes_raw(), pickle.dumps(app)
    assert not any(key in data or b"CALLER" in data for data in (*files, pickled))
    copies = *map(App, files), pickle.loads(pickled)
    assert {call(each) for each in copies} == {"provider"}

    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "another machine"))
    assert call(app) == "provider"
    for each in copies:
        with refused("the app is private"):
            call(each)


def test_no_length_tells_the_guest_who_calls(host):
    tenant, sizes = Tenant(public=False), set()
    tenant.deploy(host)
    for name in ("a", "a" * 64):
        request = tenant.client(host, caller=tenant.caller(name)).seal("score", 1)
        sizes.add((len(request.data), len(reply := host.invoke(request.data))))
        assert request.open(reply).receipt.verify(tenant.app, test_root=chip().root).caller == name
    assert len(sizes) == 1
