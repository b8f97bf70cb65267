"""A client that follows an app never goes back, and trusts no more until its user says so."""

from dataclasses import replace
from unittest import mock

import pytest
from testkit.stand_ins.host_monitor import MONITOR, PLATFORM, HostMonitor, Tenant, chain, chip, rule
from wallet import App, Client, StaleApp, VerificationError, WalletError
from wallet._attestation import Tcb
from wallet._client import client as client_module
from wallet._client.app import issue
from wallet._formats.policy import Access

NARROW = replace(PLATFORM, min_tcb=Tcb(snp=8), product="Genoa", floor="2025-01")
WIDE = {"network": ("a.org:443",), "storage": True, "secrets": True}
RULES = rule("score"), rule("wide", **WIDE), rule("wallet.io", entry=False)


@pytest.fixture
def tenant():
    tenant = Tenant(*RULES, chains=(chain("line", "score"),), public=False, logs="nobody")
    tenant.platform, tenant.authority = NARROW, b"a certificate"
    return tenant


@pytest.fixture
def follower(host, tenant):
    client = tenant.deploy(host, caller=tenant.caller(), follow=True)
    assert client.invoke("score", 0).value == 0
    return client


def release(host, tenant, **changes):
    """Deploys the next release, and retires the earlier ones."""
    vars(tenant).update(changes, version=tenant.version + 1)
    tenant.deploy(host)


def test_a_stale_app_file_has_its_own_error(host, tenant):
    pinned = tenant.deploy(host, caller=tenant.caller())
    release(host, tenant)
    for client in (pinned, Client([host], pinned.app, chip().root, caller=tenant.caller())):
        with pytest.raises(StaleApp, match="get the current app file"):
            client.invoke("score", 1)
        assert client.app.version == 1
    assert issubclass(StaleApp, VerificationError) and host.contexts == []


def test_a_follower_moves_on_without_a_failed_or_a_repeated_call(host, tenant, follower):
    release(host, tenant, rules=(rule("score", memory=1 << 40), rule("new", **WIDE), RULES[2]))
    assert follower.invoke("score", 1).value == 1
    assert (bytes(follower.app), follower.offered) == (bytes(tenant.app), None)
    assert host.inputs == [b"\0", b"\1"]


def test_a_follower_looks_for_a_newer_file_now_and_then(host, tenant, follower, monkeypatch):
    release(host, tenant, earlier=[tenant.policy])
    follower.invoke("score", 1)
    assert follower.app.version == 1
    monkeypatch.setattr(client_module, "_FOLLOW_SECONDS", -1)
    follower.invoke("score", 1)
    assert follower.app.version == 2


def test_a_node_that_runs_a_call_and_calls_it_stale_gets_no_second_run(host, tenant, follower):
    def run_and_deny(request):
        HostMonitor.invoke(host, request)
        release(host, tenant)
        raise StaleApp("stale")

    with mock.patch.object(host, "invoke", run_and_deny), pytest.raises(StaleApp):
        follower.invoke("score", 1)
    assert follower.invoke("score", 2).value == 2
    assert host.inputs == [b"\0", b"\1", b"\2"]


def test_a_follower_never_goes_back_or_over_to_another_app(host, tenant, follower):
    first, policy, stranger = tenant.app, tenant.policy, Tenant()
    release(host, tenant)
    current, stranger.version = follower.refresh(), 9
    # One that was issued later for an earlier policy, and one that was not issued later.
    backdated = issue(tenant.signer, policy, NARROW, issued=9)
    twin = issue(tenant.signer, replace(policy, version=3), NARROW, issued=2)
    for app in (first, backdated, twin, stranger.app):
        with mock.patch.object(host, "app_file", return_value=bytes(app)):
            assert (follower.refresh(), follower.offered) == (current, None)
        with pytest.raises(VerificationError, match="is not a newer file"):
            follower.accept(app)
    with mock.patch.object(host, "app_file", return_value=b"junk"):
        assert follower.refresh() is current


def test_of_several_nodes_the_newest_file_counts(host, second_host, tenant):
    first = tenant.app
    release(host, tenant)
    release(second_host, tenant)
    for nodes in ([host, second_host], [second_host, host]):
        assert Client(nodes, first, chip().root).refresh().version == 3


def score(**rights):
    return {"rules": (rule("score", **rights), *RULES[1:]), "chains": ()}


@pytest.mark.parametrize(
    ("changes", "widening"),
    [
        ({"platform": replace(NARROW, monitors=(MONITOR, bytes(48)))}, "the monitor 0000"),
        ({"platform": replace(NARROW, min_tcb=Tcb(snp=7))}, "a lower minimum TCB"),
        ({"platform": replace(NARROW, product=None)}, "other processors than Genoa"),
        ({"platform": replace(NARROW, floor="")}, "firmware under the floor"),
        ({"platform": replace(NARROW, waive=("current-CRL",))}, "a waiver of current-CRL"),
        ({"access": Access(logs="provider")}, "logs that the provider reads"),
        ({"access": Access(logs="caller")}, "logs that the caller reads"),
        ({"access": Access(public=True)}, "calls by anyone"),
        ({"access": Access(share_zygote=True)}, "a zygote shared with other apps"),
        # Each is a right that another function had already.
        (score(network=WIDE["network"]), "connections from score to a.org:443"),
        (score(storage=True), "storage for score"),
        (score(secrets=True), "secrets for score"),
        ({"chains": (chain("line", "score", "wide"),)}, "storage for wide"),
        (score(keep_state=True), "kept state for score"),
        ({"rules": (*RULES, rule("new", network=("*:443",)))}, r"connections from new to \*:443"),
    ],
)
def test_a_widening_is_not_followed_until_it_is_accepted(host, tenant, follower, changes, widening):
    release(host, tenant, **changes)
    with pytest.raises(StaleApp, match=f"until you accept it, as it allows {widening}"):
        follower.invoke("score", 1)
    assert (follower.app.version, follower.offered.version, len(host.inputs)) == (1, 2, 1)
    follower.accept(follower.offered)
    assert (follower.invoke("score", 1).value, follower.offered) == (1, None)


def test_one_stage_s_rights_do_not_excuse_another_s(host, tenant):
    tenant.rules = rule("score", entry=False), *RULES[1:]
    tenant.chains = (chain("line", "score", "wide"),)
    client = tenant.client(host)
    tenant.rules = rule("score", entry=False, storage=True), *RULES[1:]
    assert client.widenings(tenant.app) == ["storage for score"]


def test_a_follower_goes_on_with_its_release_while_a_widening_waits(host, tenant, follower):
    release(host, tenant, earlier=[tenant.policy], access=Access(public=True))
    assert (follower.refresh().version, follower.offered.version) == (1, 2)
    assert follower.invoke("score", 1).value == 1


def test_a_narrower_platform_ends_the_channel_to_a_monitor_that_it_drops(host, tenant, follower):
    tenant.version = 2
    tenant.deploy(host)
    narrower = issue(tenant.signer, tenant.policy, replace(NARROW, min_tcb=Tcb(snp=200)))
    host.add_app_file(tenant.policy.app, bytes(narrower))
    with pytest.raises(VerificationError, match="minimum TCB"):
        follower.invoke("score", 1)
    assert (follower.app.version, len(host.inputs)) == (2, 1)


def test_accepting_does_not_override_the_refusal_of_provider_logs(host, tenant):
    client = tenant.deploy(host, caller=tenant.caller(), follow=True, refuse_provider_logs=True)
    release(host, tenant, access=Access(logs="provider"))
    client.refresh()
    with pytest.raises(VerificationError, match="its provider reads"):
        client.accept(client.offered)
    assert client.app.logs == "nobody"


def test_an_app_file_is_fetched_by_its_id(host, tenant, follower):
    id = tenant.app.id
    assert bytes(App.fetch(host, f" {id.upper()}\n")) == bytes(tenant.app)
    with pytest.raises(WalletError, match="96 hex digits"):
        App.fetch(host, id[:16])
    host.app_file = lambda _: bytes(Tenant().app)
    with pytest.raises(VerificationError, match="that of another app"):
        App.fetch(host, id)
