"""A monitor runs a one-shot request or an intermediate once, and a cancelled call never."""

from unittest import mock

import pytest
from testkit.formats.intermediates import Opened
from testkit.stand_ins.host_monitor import Tenant, chain, rule
from testkit.stand_ins.sender import Sender
from wallet import OutcomeUnknown, VerificationError
from wallet._client import request as requests
from wallet._client.courier import Courier
from wallet._errors import Replayed
from wallet._formats import crypto, messages

AHEAD_MS, REMEMBERED = 300_000, 4096


def replayed(why="it is a replay"):
    return pytest.raises(Replayed, match=why)


@pytest.fixture
def tenant():
    return Tenant(rule("score"), rule("other"), chains=(chain("zigzag", *["score", "other"] * 2),))


@pytest.fixture
def at(monkeypatch):
    """Sets the caller's clock, in milliseconds."""
    return lambda now: monkeypatch.setattr(requests, "time", mock.Mock(time_ns=lambda: now * 10**6))


def test_a_one_shot_request_runs_once(host, client, at):
    at(7)
    first, second = (client.seal("score", 1) for _ in range(2))
    for request in (second, first):
        assert request.open(host.invoke(request.data)).value == 1
    for request in (first, second):
        with replayed():
            host.invoke(request.data)
    assert len(host.inputs) == 2


def test_each_stage_runs_once_whichever_monitor_handed_it_on(host, second_host, tenant):
    client = tenant.deploy(host, only=["score"])
    tenant.deploy(second_host, only=["other"])
    request = client.seal("zigzag", 1)
    sent, message = [], request.data
    for node in (host, second_host) * 2:
        sent.append((node, message))
        message = node.invoke(message)
    assert request.open(message).value
    for node, message in sent:
        with replayed():
            node.invoke(message)
    host.restart()
    tenant.deploy(host, only=["score"])
    with replayed():
        second_host.invoke(host.invoke(request.data))
    assert second_host.ran == ["other", "other"]


@pytest.mark.parametrize("change", ["withdrawal", "retirement", "rotation"])
def test_what_has_run_stays_refused_when_its_release_comes_back(host, tenant, at, change):
    at(7)
    client, key = tenant.deploy(host, only=["score"]), tenant.key
    request = client.seal("zigzag", 1).data
    handed = host.invoke(request)
    tenant.deploy(host)
    host.invoke(handed)
    if change == "withdrawal":
        host.load_policy(tenant.withdrawal())
    else:
        tenant.version, tenant.key = 2, crypto.generate_key() if change == "rotation" else key
        tenant.deploy(host)
    tenant.version, tenant.key = 1, key
    tenant.deploy(host)
    for message in (request, handed):
        with replayed("replay"):
            host.invoke(message)
    at(8)
    assert host.invoke(client.seal("score", 1).data)


def test_what_the_monitor_has_forgotten_is_refused_for_its_age(host, tenant, at):
    at(7)
    client = tenant.deploy(host, only=["score"])
    first, late = client.seal("zigzag", 1).data, client.seal("zigzag", 1).data
    opened = Opened.of(host.invoke(first), tenant.key)
    tenant.deploy(host)
    handle = host.handle(tenant.policy.app, "other")
    # Intermediates cost no public-key work, so they fill the memory quickly.
    for n in range(REMEMBERED + 1):
        if n == REMEMBERED - 1:
            with replayed():
                host.invoke(first)
        host.open(opened.seal(tenant.key, time=8 + n), handle)
    for message in (first, late, opened.seal(tenant.key, time=8)):
        with replayed("too old to be told from a replay"):
            host.invoke(message)
    at(9 + REMEMBERED)
    assert host.invoke(client.seal("score", 1).data)


def test_a_time_far_ahead_is_refused_and_not_used_up(host, tenant, at):
    client, host.now_ms = tenant.deploy(host, only=["score"]), lambda: 1000
    at(1000 + AHEAD_MS + 1)
    early = client.seal("zigzag", 1).data
    with pytest.raises(VerificationError, match="over 5 minutes ahead"):
        host.invoke(early)
    host.now_ms = lambda: 1001
    handed = host.invoke(early)
    tenant.deploy(host)
    host.now_ms = lambda: 1000
    with pytest.raises(VerificationError, match="over 5 minutes ahead"):
        host.invoke(handed)


def test_a_replay_is_never_reported_as_safe_to_retry(host, second_host, tenant, client):
    tenant.deploy(second_host)
    host.invoke(request := client.seal("zigzag", 1).data)
    with pytest.raises(OutcomeUnknown, match="score may have run"):
        Courier([host, second_host]).carry(tenant.policy.plan("zigzag"), request)
    assert second_host.ran == []


def test_a_call_is_either_cancelled_or_run(host, tenant, client):
    sender = Sender(host, tenant)
    cancelled, run = sender.call(), sender.call()
    assert sender.channel.cancel(0)
    with replayed():
        sender.run(cancelled)
    assert sender.run(run).value == 1
    assert not sender.channel.cancel(1)
    sender.channel.close()
    assert not sender.channel.cancel(2)
    assert len(host.inputs) == 1


def test_a_call_that_fell_out_of_the_window_cannot_be_cancelled(host, tenant, client):
    sender = Sender(host, tenant)
    sender.run(sender.call())
    assert sender.channel.cancel(1 << 20)
    assert not sender.channel.cancel(0)


def test_the_proof_of_a_cancel_fits_one_call_of_one_channel(host, tenant, client):
    own, other = (Sender(host, tenant).channel for _ in range(2))
    lies = [
        host.open_channel(messages.CANCEL.encode(channel=channel.id, sequence=sequence))
        for channel, sequence in ((own, 1), (other, 0))
    ]
    for lie in (*lies, messages.CANCELLED.encode(proof=bytes(32)), b""):
        with mock.patch.object(host, "open_channel", return_value=lie):
            assert not own.cancel(0)
    assert own.cancel(0)
