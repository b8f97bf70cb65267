"""Who may load a policy, with which key, and what a guest cannot bring back or mix up."""

from dataclasses import replace

import cbor2
import pytest
from testkit.stand_ins.host_monitor import ZYGOTE, Tenant, appraiser, rule
from testkit.stand_ins.sender import Sender
from wallet import StaleApp, Unavailable, VerificationError, WalletError
from wallet._formats import crypto, messages
from wallet._formats.chain import Chain, Step
from wallet._formats.outlines import unverified
from wallet._formats.policy import MAX_ALL_EARLIER, MAX_BODY, MAX_EARLIER


def refused(why):
    return pytest.raises(VerificationError, match=why)


def not_deployed():
    return pytest.raises(Unavailable, match="not deployed here")


def signed_provision(host, signer, policy, key, info=None):
    """A provision of any bytes as a policy."""
    monitor = appraiser(host).attest()
    wrapped = crypto.wrap(monitor.sealing_key, info or crypto.digest(policy), key)
    record = messages.PROVISION.encode(
        monitor=monitor.id,
        version=1,
        policy=policy,
        key=wrapped,
        log_key=crypto.public_bytes(signer),
        readable=b"",
    )
    return crypto.sign(signer, record)


def test_a_leaked_app_key_provisions_nothing(host, tenant):
    record, key = tenant.policy.record, crypto.private_bytes(tenant.key)
    for signer in (tenant.key, crypto.generate_key()):
        with refused("signer did not sign"):
            host.load_policy(signed_provision(host, signer, record, key))


def test_only_the_signer_withdraws_or_signs_a_roster(host, tenant, client):
    for message in (tenant.withdrawal(), tenant.roster()):
        with refused("signer did not sign"):
            host.load_policy(crypto.sign(tenant.key, unverified(message, "roster")))
    assert client.invoke("score", 1).value == 1


def test_a_provision_fits_one_boot_of_one_monitor(host, second_host, tenant):
    provision = tenant.provision(host)
    host.restart()
    for monitor in (host, second_host):
        with refused("for another monitor"):
            monitor.load_policy(provision)


@pytest.mark.parametrize("key", [b"\1" * 48, bytes(48), b"\xff" * 48, b"\1" * 47, b""])
def test_the_key_must_be_the_policy_s(host, tenant, key):
    with refused("app key with it"):
        host.load_policy(signed_provision(host, tenant.signer, tenant.policy.record, key))


def test_a_co_tenant_cannot_reuse_another_s_wrapped_key(host, tenant):
    thief = Tenant()
    policy = replace(thief.policy, app_key=tenant.policy.app_key).record
    key = crypto.private_bytes(tenant.key)
    with refused("app key with it"):
        host.load_policy(signed_provision(host, thief.signer, policy, key, tenant.policy.digest))


def test_an_app_file_is_not_a_provision(host, tenant):
    with refused("policy refused: it is malformed"):
        host.load_policy(bytes(tenant.app))


def test_a_retired_release_stays_retired(host, tenant, client):
    old, sender = list(host.provisions), Sender(host, tenant)
    queued = sender.one_shot(), sender.call()
    for message in old:
        host.load_policy(message)
    tenant.version = 2
    current = tenant.deploy(host)
    for message in old:
        with refused("later version"):
            host.load_policy(message)
    with pytest.raises(StaleApp, match="does not serve"):
        client.invoke("score", 1)
    for request in queued:
        with pytest.raises(StaleApp, match="does not serve"):
            sender.run(request)
    assert current.invoke("score", 2).value == 2


def test_a_withdrawal_lasts_until_a_later_policy(host, tenant, client):
    old, sender = list(host.provisions), Sender(host, tenant)
    queued = sender.one_shot(), sender.call()
    assert client.invoke("score", 1).value == 1
    host.load_policy(withdrawal := tenant.withdrawal())
    assert not sender.channel.is_open()
    for request in queued:
        with not_deployed():
            sender.run(request)
    with not_deployed():
        client.connect()
    for message in old:
        with refused("its withdrawal"):
            host.load_policy(message)

    tenant.version = 2
    current = tenant.deploy(host)
    with refused("later version"):
        host.load_policy(withdrawal)
    assert current.invoke("score", 2).value == 2


def test_a_provision_that_was_held_back_cannot_follow_its_withdrawal(host, tenant):
    held_back = tenant.provision(host), tenant.roster()
    host.load_policy(tenant.withdrawal())
    for message in held_back:
        with refused("its withdrawal"):
            host.load_policy(message)


def test_rotation_shuts_out_a_node_that_dropped_the_withdrawal(host, second_host, tenant):
    tenant.deploy(second_host)
    old = Sender(second_host, tenant)
    old_bundle, old_key = tenant.bundle(tenant.rules[0]), tenant.key
    tenant.key, tenant.version = crypto.generate_key(), 2
    request = tenant.deploy(host).seal("score", 1)
    assert request.open(host.invoke(request.data)).value == 1
    with refused("request refused"):
        old.run(request)
    head = 2 + int.from_bytes(request.data[:2])
    with refused("another key"):
        info, wrapped = crypto.digest(request.data[2:head]), request.data[head : head + 145]
        crypto.unwrap(old_key, info, wrapped, "request")
    with refused("no release lists it with these measurements and app key"):
        host.ask("open_bundle", ZYGOTE, 0, old_bundle)
    keys = (crypto.digest(crypto.public_bytes(key)) for key in (old_key, tenant.key))
    with refused("sealed to another app key"):
        host.ask("open_bundle", ZYGOTE, 0, old_bundle.replace(*keys))


@pytest.mark.parametrize(
    "change",
    [
        {"function": bytes(48)},
        {"zygote": bytes(48)},
        {"memory": 1},
        {"network": ("a:1",)},
        {"storage": True},
        {"keep_state": True},
        {"object": 1},
        {"processes": 1},
        {"name": "renamed"},
    ],
)
def test_a_function_that_the_policy_dropped_serves_nothing(host, tenant, client, change):
    changed, kept = (host.handle(tenant.policy.app, name) for name in ("score", "other"))
    tenant.rules, tenant.version = (replace(rule("score"), **change), rule("other")), 2
    tenant.deploy(host, only=[])
    assert (host.ask("allows", changed), host.ask("allows", kept)) == ([b"\0"], [b"\1"])
    with refused("another app or function, or another version"):
        host.run(changed, tenant.client(host).seal(tenant.rules[0].name, 1).data)


def test_a_bundle_must_hold_the_listed_code_on_the_listed_zygote(host, tenant, client):
    score, evil = rule("score"), crypto.digest(b"evil")
    for zygote, bundle, why in (
        (evil, tenant.bundle(score), "^zygote refused"),
        (ZYGOTE, tenant.bundle(score, b"evil"), "do not have the policy's measurement"),
        (ZYGOTE, tenant.bundle(replace(score, function=evil), b"evil"), "no release lists it"),
        (evil, tenant.bundle(replace(score, zygote=evil)), "no release lists it"),
        (ZYGOTE, tenant.bundle(rule("unlisted")), "no release lists it"),
    ):
        with refused(why):
            host.ask("open_bundle", zygote, 0, bundle)
    with not_deployed():
        host.ask("open_bundle", ZYGOTE, 0, Tenant().bundle(score))


def test_requests_cannot_move_between_functions_or_apps(host, tenant, client):
    # The twin has the same names and code, and even the leaked app key.
    twin = Tenant()
    twin.key = tenant.key
    twin.deploy(host)
    request = client.seal("score", "secret").data
    others = host.handle(tenant.policy.app, "other"), host.handle(twin.policy.app, "score")
    readdressed = (
        request.replace(b"score", b"other"),
        request.replace(tenant.policy.app, twin.policy.app).replace(
            tenant.policy.digest, twin.policy.digest
        ),
    )
    for handle, forged in zip(others, readdressed, strict=True):
        with refused("another app or function"):
            host.run(handle, request)
        with refused("it was changed"):
            host.run(handle, forged)
    assert host.inputs == []


def test_the_monitor_enforces_entry_points_and_the_input_limit(host):
    tenant = Tenant(rule("inner", entry=False), rule("small", request=10))
    client = tenant.deploy(host)
    assert client.invoke("small", bytes(9)).value == bytes(9)
    with pytest.raises(WalletError, match="no entry point 'inner', only: small"):
        client.invoke("inner", 1)
    with pytest.raises(WalletError, match="takes 11 bytes, and small accepts 10"):
        client.invoke("small", bytes(10))

    # A client that pins the true policy and ignores it.
    sender = Sender(host, tenant)
    sender.policy.entries.clear()
    for make in (sender.one_shot, sender.call):
        with refused("not an entry point"):
            sender.run(make("inner"))
        with refused("over the policy's limit"):
            sender.run(make("small", bytes(10)))


def listed(*inputs, name="chain", function=0):
    """A chain as a policy has it, whose stages take `inputs`."""
    stages = [{"function": function, "inputs": taken} for taken in inputs]
    return {"name": name, "entry": True, "stages": stages}


def with_secrets(policy, **io):
    """Gives the first function secrets, and makes the second its I/O trustlet."""
    policy.update(authority=bytes(1024))
    policy["functions"][0].update(secrets=True)
    policy["functions"][1].update({"name": "wallet.io", "entry": False} | io)
    return policy


def line(length, name="chain"):
    return listed(*([value] for value in range(length)), name=name)


@pytest.mark.parametrize(
    "edit",
    [
        lambda p: p.update(secrets=[]),
        lambda p: p.update(type="wallet/policy/3"),
        lambda p: p.update(type="wallet/policy/1"),
        lambda p: p.update(logs="everybody"),
        lambda p: p.update(public=1),
        lambda p: p.pop("share_zygote"),
        lambda p: p["functions"][0].update(earlier=bytes(95)),
        lambda p: p["functions"][0].update(earlier=bytes(96 * 65)),
        lambda p: p.update(version=0),
        lambda p: p.update(memory=0),
        lambda p: p.update(requests=0),
        lambda p: p["functions"][0].update(object=0),
        lambda p: p["functions"][0].update(object=(256 << 20) + 1),
        lambda p: p["functions"][0].update(processes=0),
        lambda p: p["functions"][0].update(processes=65),
        # Cycles: a stage that takes its own value, and one that takes a later one.
        lambda p: p.update(chains=[listed([1], [0])]),
        lambda p: p.update(chains=[listed([0], [2], [1])]),
        lambda p: p.update(chains=[listed([2], [1], [0])]),
        lambda p: p.update(chains=[listed([0], [1 << 32 | 1])]),
        # A value that nothing takes, a stage that takes none, and values out of order or twice.
        lambda p: p.update(chains=[listed([0], [0])]),
        lambda p: p.update(chains=[listed([0], [], [1, 2])]),
        lambda p: p.update(chains=[listed([0], [1, 0])]),
        lambda p: p.update(chains=[listed([0], [1, 1])]),
        lambda p: p.update(chains=[listed(*[[0]] * 17, list(range(1, 18)))]),
        lambda p: p.update(chains=[listed()]),
        lambda p: p.update(chains=[line(33)]),
        lambda p: p.update(chains=[line(1, f"c{i}") for i in range(65)]),
        lambda p: p.update(chains=[line(27, f"c{i}") for i in range(19)]),
        lambda p: p.update(chains=[line(1), line(1)]),
        lambda p: p.update(chains=[line(1, "other")]),
        lambda p: p.update(chains=[listed([0], function=2)]),
        lambda p: p.update(chains=[listed([0], function=1 << 16)]),
        lambda p: (p.update(chains=[line(1)]), p["functions"][0].update(keep_state=True)),
        lambda p: p["functions"][0].update(unknown=[]),
        # Secrets without an I/O trustlet or an authority, and one that users could call.
        lambda p: with_secrets(p, name="other"),
        lambda p: with_secrets(p).update(authority=b""),
        lambda p: with_secrets(p).update(authority=bytes(1025)),
        lambda p: with_secrets(p, entry=True),
        lambda p: with_secrets(p, secrets=True),
        lambda p: with_secrets(p).update(chains=[listed([0], function=1)]),
        lambda p: p["functions"][0].update(network=["a"]),
        lambda p: p["functions"][0].update(network=["a:1"] * 65),
        lambda p: p.update(
            functions=[
                {**p["functions"][0], "name": f"f{i}", "network": ["abcde:1"] * 64}
                for i in range(33)
            ]
        ),
        lambda p: p["functions"][0].pop("memory"),
        lambda p: p["functions"][0].update(name="other"),
        lambda p: p["functions"][0].update(name=""),
        lambda p: p["functions"][0].update(name="a b"),
        lambda p: p["functions"][0].update(name="a\0"),
        lambda p: p["functions"][0].update(name="n" * 65),
        lambda p: p["functions"][0].update(deadline=0),
        lambda p: p["functions"][0].update(request=MAX_BODY + 1),
        lambda p: p["functions"][0].update(reply=MAX_BODY + 1),
        lambda p: p.update(functions=[{**p["functions"][0], "name": f"f{i}"} for i in range(257)]),
    ],
)
def test_both_ends_refuse_a_policy_that_they_do_not_fully_understand(host, tenant, edit):
    policy = cbor2.loads(tenant.policy.record)
    edit(policy)
    record, key = cbor2.dumps(policy), crypto.private_bytes(tenant.key)
    with refused("policy refused: it is malformed"):
        host.load_policy(signed_provision(host, tenant.signer, record, key))
    with refused("app file refused"):
        type(tenant.policy).decode(record, "app file")


def test_a_function_may_have_secrets_beside_an_io_trustlet(tenant):
    record = cbor2.dumps(with_secrets(cbor2.loads(tenant.policy.record)))
    assert type(tenant.policy).decode(record, "app file").record == record


def test_only_a_function_with_secrets_gets_the_key_of_handles_and_only_while_listed(host, tenant):
    tenant.rules = (rule("score", secrets=True), rule("wallet.io", entry=False))
    tenant.authority = bytes(1024)
    tenant.deploy(host)
    granted, denied = (host.handle(tenant.policy.app, each.name) for each in tenant.rules)
    secret = crypto.Schedule(crypto.private_bytes(tenant.key), b"").derive(b"app secret")
    key = crypto.Schedule(secret, b"").derive(b"handle key")
    assert (host.ask("handles", granted), host.ask("handles", denied)) == ([key + bytes(1024)], [])
    tenant.version, tenant.authority = 2, b"another"
    tenant.deploy(host)
    assert host.ask("handles", granted) == []


def test_the_largest_policy_and_heads_fit(host):
    most = (1 << 64) - 1
    limits = {"memory": most, "deadline": most, "network": ("a:1",) * 16}
    rules = [rule(f"{i:064}", **limits) for i in range(256)]
    # The most inputs that 512 stages can have, in the most chains.
    steps = [Step(rules[-1].name, tuple(range(max(0, i - 15), i + 1))) for i in range(32)]
    lengths = [32] * 14 + [15] + [1] * 49
    chains = [Chain(f"c{i:063}", tuple(steps[:length])) for i, length in enumerate(lengths)]
    for n in range(MAX_ALL_EARLIER // MAX_EARLIER):
        rules[n] = replace(rules[n], earlier=(bytes(96),) * MAX_EARLIER)
    tenant = Tenant(*rules, chains=tuple(chains), public=False, logs="provider")
    tenant.version, tenant.issued, tenant.authority = most, most - 1, bytes(1024)
    caller = tenant.caller("n" * 64, [each.name for each in rules[-16:]])
    client = tenant.deploy(host, caller=caller)
    request = client.seal(rules[-1].name, 2)
    assert request.open(host.invoke(request.data)).value == 2
    assert client.invoke(f"{255:064}", 1, timeout=float("inf")).value == 1
    assert host.timeout_ms == most


def test_the_storage_key_goes_only_where_the_policy_in_force_grants_it(host):
    tenant, other = (
        Tenant(rule("score", storage=True), rule("other")),
        Tenant(rule("score", storage=True)),
    )
    tenant.deploy(host)
    other.deploy(host)
    granted, denied = (host.handle(tenant.policy.app, name) for name in ("score", "other"))
    assert host.ask("storage_keys", granted) == [tenant.storage_keys]
    assert host.ask("storage_keys", host.handle(other.policy.app, "score")) == [other.storage_keys]
    assert host.ask("storage_keys", denied) == []
    tenant.rules, tenant.version = (replace(tenant.rules[0], function=bytes(48)),), 2
    tenant.deploy(host, only=[])
    assert host.ask("storage_keys", granted) == []


def test_a_state_key_goes_with_the_app_and_the_name_or_the_code(host, second_host, tenant):
    def keys(node, owner, name="score"):
        owner.deploy(node)
        handle = node.handle(owner.policy.app, name)
        return [node.ask("state_keys", handle, way)[0] for way in (0, 1)]

    by_code, by_name = first = keys(host, tenant)
    twin = Tenant()
    twin.state_keys = tenant.state_keys
    assert len({*first, *keys(host, tenant, "other"), *keys(host, twin)}) == 6
    tenant.key, tenant.storage_keys, tenant.version = crypto.generate_key(), bytes(32), 2
    assert keys(second_host, tenant) == first

    for change in ({"function": crypto.digest(b"new")}, {"zygote": bytes(48)}):
        old = second_host.handle(tenant.policy.app, "score")
        tenant.rules, tenant.version = (replace(rule("score"), **change),), tenant.version + 1
        tenant.deploy(second_host, only=[])
        assert second_host.ask("state_keys", old, 0) == []
        second_host.add_function(tenant.bundle(tenant.rules[0], "function" in change and b"new"))
        new = second_host.handle(tenant.policy.app, "score")
        assert second_host.ask("state_keys", new, 0) != [by_code]
        assert second_host.ask("state_keys", new, 1) == [by_name]
