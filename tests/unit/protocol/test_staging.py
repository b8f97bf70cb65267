"""A provision only stages a release. Rosters say what serves, and the guest cannot go back."""

from dataclasses import replace

import pytest
from testkit.stand_ins.host_monitor import ZYGOTE, Tenant, appraiser, chain, rule
from testkit.stand_ins.sender import Sender
from wallet import CallerRefused, StaleApp, Unavailable, VerificationError
from wallet._formats import crypto, messages
from wallet._formats.outlines import unverified
from wallet._formats.policy import MAX_RELEASES
from wallet._provider import provisioning


def refused(why):
    return pytest.raises(VerificationError, match=why)


def serving(host, roster):
    """Gives it to `host`. The digests of the releases that its monitor then says serve."""
    return list(provisioning.confirm(host.load_policy(roster), appraiser(host).attest(), roster))


def test_only_a_trial_reaches_a_staged_release(host, tenant):
    for version, refusal in ((1, Unavailable), (2, StaleApp)):
        tenant.version = version
        tenant.stage(host)
        trial, sender = (Sender(host, tenant, tenant.caller(trial=way)) for way in (True, False))
        assert trial.run(trial.call()).value == {"notices": []}
        requests = sender.call(), sender.one_shot()
        for request in requests:
            with pytest.raises(refusal, match=r"not deployed here|does not serve"):
                sender.run(request)
        assert serving(host, tenant.roster()) == [tenant.policy.digest]
        assert [sender.run(request).value for request in requests] == [1, 1]


def test_nor_does_an_intermediate(host, second_host):
    tenant = Tenant(rule("a"), rule("b"), chains=(chain("both", "a", "b"),))
    handed = host.invoke(tenant.deploy(host, only="a").seal("both", 1).data)
    tenant.stage(second_host)
    with pytest.raises(Unavailable, match="not deployed here"):
        Sender(second_host, tenant).send(handed)


def test_staging_leaves_what_serves_as_it_is(host, tenant, client):
    roster = host.provisions[-1]
    tenant.key, tenant.version = crypto.generate_key(), 2
    tenant.stage(host)
    assert client.invoke("score", 1).value == 1
    assert serving(host, roster) == [client.app._policy.digest]


def test_an_old_roster_cannot_make_a_new_provision_serve(host, second_host, tenant):
    """Or the guest of a new node would pick the roster from before a revocation."""
    alice = tenant.caller()
    tenant.deploy(host)
    before, tenant.revoked = host.provisions[-1], [alice]
    tenant.stage(second_host)
    assert serving(second_host, before) == []
    sender = Sender(second_host, tenant, alice)
    with pytest.raises(Unavailable, match="not deployed here"):
        sender.run(sender.one_shot())
    assert serving(second_host, tenant.roster()) == [tenant.policy.digest]
    with pytest.raises(CallerRefused, match="revoked"):
        sender.run(sender.one_shot())


def test_a_replayed_roster_or_provision_undoes_no_revocation(host, tenant, client):
    old, sender = list(host.provisions), Sender(host, tenant, alice := tenant.caller())
    tenant.revoked = [alice]
    host.load_policy(tenant.roster())
    for message in old:
        with refused("seen a later version"):
            host.load_policy(message)
    with pytest.raises(CallerRefused, match="revoked"):
        sender.run(sender.one_shot())


def test_of_one_version_only_the_same_roster_passes_again(host, tenant, client):
    lenient = tenant.roster(version=5)
    tenant.revoked = [tenant.caller()]
    strict = tenant.roster(version=5)
    assert serving(host, strict) == serving(host, strict) == [tenant.policy.digest]
    for other in (lenient, tenant.withdrawal(5)):
        with refused("seen a later version"):
            host.load_policy(other)


def test_a_newer_provision_drops_what_was_staged_and_an_older_is_refused(host, tenant):
    first, old = tenant.policy, tenant.provision(host, version=1)
    host.load_policy(old)
    tenant.version = 2
    host.load_policy(tenant.provision(host, version=2))
    with refused("seen a later version"):
        host.load_policy(old)
    assert serving(host, tenant.roster([first, tenant.policy], 2)) == [tenant.policy.digest]


def test_a_roster_drops_what_it_does_not_list(host, tenant, client):
    first, tenant.version = tenant.policy, 2
    tenant.stage(host)
    assert serving(host, tenant.roster([first])) == [first.digest]
    assert serving(host, tenant.roster([tenant.policy, first])) == [first.digest]


def test_four_releases_serve_each_with_its_own_limits(host, tenant):
    senders = []
    for version in range(1, MAX_RELEASES + 1):
        tenant.rules, tenant.version = (rule("score", request=10 * version),), version
        tenant.deploy(host)
        senders.append(Sender(host, tenant))
        tenant.earlier.insert(0, tenant.policy)
    for version, sender in enumerate(senders, 1):
        sender.policy.entries.clear()
        assert sender.run(sender.call("score", bytes(10 * version - 2))).value
        with refused("over the policy's limit"):
            sender.run(sender.call("score", bytes(10 * version)))

    tenant.version += 1
    tenant.stage(host)
    with refused("malformed, over a limit"):
        host.load_policy(tenant.roster())
    tenant.earlier.pop()
    assert serving(host, tenant.roster()) == [
        each.digest for each in (tenant.policy, *tenant.earlier)
    ]
    with pytest.raises(StaleApp):
        senders[0].run(senders[0].call())
    assert senders[1].run(senders[1].call()).value == 1


def test_four_releases_are_staged_however_often_one_is_sent(host, tenant):
    for tenant.version in (1, 1, 2, 3, 4, 4):
        host.load_policy(tenant.provision(host))
    tenant.version = 5
    with refused("as many releases are staged"):
        host.load_policy(tenant.provision(host))


def test_a_function_is_loaded_as_the_release_that_is_asked_for_lists_it(host, tenant, client):
    old = Sender(host, tenant)
    tenant.earlier, tenant.version = [tenant.policy], 2
    tenant.rules = (rule("score", network=("*:443",)),)
    tenant.deploy(host)
    with refused("another version of it"):
        host.run(host.handle(tenant.policy.app, "score", 2), old.call().data)
    assert host.run(host.handle(tenant.policy.app, "score", 1), old.call().data)
    with refused("no release lists it"):
        host.ask("open_bundle", ZYGOTE, 3, tenant.bundle(tenant.rules[0]))


def test_a_rotation_ends_the_releases_of_the_old_key_even_if_they_are_listed(host, tenant, client):
    old = Sender(host, tenant)
    tenant.earlier, tenant.version, tenant.key = [tenant.policy], 2, crypto.generate_key()
    tenant.stage(host)
    assert serving(host, tenant.roster()) == [tenant.policy.digest]
    for request in (old.call(), old.one_shot()):
        with pytest.raises(StaleApp):
            old.run(request)


def test_a_roster_under_another_key_changes_nothing(host, tenant, client):
    listed, tenant.key = [tenant.policy], crypto.generate_key()
    with refused("the app key with it"):
        host.load_policy(tenant.roster(listed, 9))
    assert client.invoke("score", 1).value == 1
    assert serving(host, host.provisions[1]) == [listed[0].digest]


@pytest.mark.parametrize(
    "change",
    [
        {"revoked": b"\2" * 16 + b"\1" * 16},
        {"revoked": b"\1" * 17},
        {"revoked": b"\1" * 16 * 4097},
        {"releases": bytes(47)},
    ],
    ids=["unsorted", "cut", "too many", "no digest"],
)
def test_a_roster_that_could_be_misread_is_refused(host, tenant, client, change):
    keys = messages.ROSTER.decode(unverified(tenant.roster(), "roster"), "roster")
    with refused("malformed"):
        host.load_policy(crypto.sign(tenant.signer, messages.ROSTER.encode(**keys | change)))


def test_without_room_a_roster_grows_by_at_most_8_kib_in_all(host, tenant, client):
    def load(kib, room):
        tenant.secrets = {"KEY": {"value": "x" * (kib << 10)}}
        return host.ask("load_policy", tenant.roster(), room)

    assert load(20, True) and load(27, False)
    with refused("as many apps as it can"):
        load(29, False)
    assert load(29, True)


def test_a_neighbour_s_roster_touches_no_other_app(host, tenant, client):
    neighbour = Tenant()
    neighbour.key = tenant.key
    assert serving(host, neighbour.roster([tenant.policy], 99)) == []
    assert client.invoke("score", 1).value == 1


def test_a_function_that_is_only_staged_gets_no_key_for_what_is_stored(host, tenant, client):
    tenant.rules, tenant.version = (replace(rule("score"), storage=True),), 2
    tenant.stage(host)
    handle = host.handle(tenant.policy.app, "score", 2)

    def keys():
        return host.ask("storage_keys", handle) + host.ask("state_keys", handle, 1)

    assert keys() == []
    host.load_policy(tenant.roster())
    assert len(keys()) == 2
