"""Channels, one-shot requests and results, against an honest guest and a hostile one."""

import asyncio
import datetime
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from testkit.stand_ins.host_monitor import (
    FAILED,
    MONITOR,
    RETURNED,
    STOPPED,
    ZYGOTE,
    HostMonitor,
    Tenant,
    appraiser,
    chip,
    launch_of,
    rule,
)
from testkit.stand_ins.sender import Sender
from wallet import (
    AsyncClient,
    Client,
    FunctionError,
    Unavailable,
    VerificationError,
    WalletError,
)
from wallet._attestation import Tcb
from wallet._attestation.platform import Platform
from wallet._client import sessions
from wallet._client.channel import Channel
from wallet._client.statement import verify_statement
from wallet._formats import crypto, messages


def refused(why):
    return pytest.raises(VerificationError, match=why)


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def test_values_keep_their_types_and_order(client):
    event = {"z": b"\0\xff", "a": [None, True, -(2**80), 0.1, "é\n"], 7: {}}
    result = client.invoke("score", event)
    assert (repr(result.value), result.logs) == (repr(event), "printed\n")
    assert client.invoke("score", nested(200)).value == nested(200)


@pytest.mark.parametrize("size", [0, 65_532, 65_533, 65_534, 131_067, 5 << 20])
@pytest.mark.parametrize("receipt", [True, False])
def test_bodies_of_any_size(client, size, receipt):
    data = os.urandom(size)
    result = client.invoke("score", data, receipt=receipt)
    assert (result.value == data, result.receipt is not None) == (True, receipt)


@pytest.mark.parametrize(
    "make",
    [
        object,
        set,
        datetime.date.today,
        lambda: "\ud800",
        lambda: nested(201),
        lambda: nested(100_000),
        lambda: {"a": [{frozenset(): 1}]},
        lambda: (loop := [], loop.extend([loop, loop]))[0],
    ],
)
def test_an_event_that_is_no_value_is_not_sent(host, client, make):
    with pytest.raises(WalletError, match="the event may hold only"):
        client.invoke("score", make())
    assert host.inputs == []


@pytest.mark.parametrize(
    "output",
    [
        "",
        "0101",
        "d8236161",
        "d81c80",
        "c11a00000000",
        "a201010102",
        "61ff",
        "81" * 201 + "00",
        "9b" + "ff" * 8,
    ],
)
def test_a_hostile_result_is_the_function_s_error(host, client, output):
    host.handler = lambda _: (RETURNED, bytes.fromhex(output), b"")
    with pytest.raises(FunctionError, match="result of score is not a valid value"):
        client.invoke("score", 1)


@pytest.mark.parametrize(
    ("status", "message"), [(FAILED, "^secret cause$"), (STOPPED, "stopped score: secret cause")]
)
def test_a_failure_reaches_only_the_caller(host, client, status, message):
    host.handler = lambda _: (status, b"secret cause", b"secret log\xff")
    request = client.seal("score", "secret input")
    reply = host.invoke(request.data)
    assert b"secret" not in request.data + reply
    with pytest.raises(FunctionError, match=message) as caught:
        request.open(reply)
    assert caught.value.logs == "secret log\ufffd"


def test_output_and_logs_are_limited(host):
    client = Tenant(rule("score", reply=10)).deploy(host)
    assert client.invoke("score", bytes(9)).value == bytes(9)
    with pytest.raises(FunctionError, match="output is over the policy's limit"):
        client.invoke("score", bytes(10))
    # Not even if the core asked for it.
    with refused("operation failed"):
        host.ask("seal_reply", RETURNED, 0, 1, bytes(11), b"")
    host.handler = lambda _: (FAILED, b"x" * 11, b"")
    with pytest.raises(FunctionError, match=r"^x{10}$"):
        client.invoke("score", 1)
    host.handler = lambda data: (RETURNED, data, b"x" * ((16 << 20) + 1))
    assert len(client.invoke("score", 1).logs) == 16 << 20


def test_the_timeout_reaches_the_monitor(host, client):
    for timeout, milliseconds in ((None, 0), (1e-9, 1), (2.5, 2500), (1e30, 300_000)):
        client.invoke("score", 1, timeout=timeout)
        assert host.timeout_ms == milliseconds
    for timeout in (0, -1, float("nan")):
        with pytest.raises(WalletError, match="positive number"):
            client.invoke("score", 1, timeout=timeout)


def test_a_warm_call_without_a_receipt_is_one_exchange_and_no_public_key_work(
    host, tenant, client, monkeypatch
):
    monkeypatch.setattr(sessions, "_IDLE_SECONDS", 600)
    node = mock.Mock(wraps=host)
    client = tenant.client(node)
    client.connect()
    node.reset_mock()
    for name in ("ec", "ed25519", "_SUITE"):
        monkeypatch.setattr(crypto, name, None)
    assert client.invoke("score", 1, receipt=False).value == 1
    assert [call[0] for call in node.method_calls] == ["invoke"]


@pytest.fixture
def calls(host, tenant, client):
    """Makes calls on a new channel, without sending them."""

    def make(count, app=tenant.policy.app):
        sender = Sender(host, tenant)
        sender.channel = Channel(host, sender.appraiser.attest(), app, None)
        return [sender.call("score", n) for n in range(count)]

    return make


def test_calls_may_overtake_but_run_once(host, calls):
    requests = calls(5)
    for n in (3, 0, 4, 2, 1):
        assert requests[n].open(host.invoke(requests[n].data)).value == n
    for request in requests:
        with refused("replay"):
            host.invoke(request.data)
    assert len(host.inputs) == 5


def test_a_call_that_fell_out_of_the_window_is_refused(host, calls):
    first, second, *_, last = calls(4097)
    host.invoke(last.data)
    assert second.open(host.invoke(second.data)).value == 1
    with refused("overtaken"):
        host.invoke(first.data)


def test_calls_and_replies_cannot_move_between_channels_or_calls(host, second_host, tenant, calls):
    (a0, a1), (b0,) = calls(2), calls(1)
    channel_a, channel_b = (
        messages.CALL.decode(r._schedule.head, "call")["channel"] for r in (a0, b0)
    )
    with refused("request refused: it was changed"):
        host.invoke(a0.data.replace(channel_a, channel_b))
    tenant.deploy(second_host)
    with pytest.raises(Unavailable, match="channel is not open"):
        second_host.invoke(a0.data)
    reply = host.invoke(a0.data)
    for other in (a1, b0):
        with refused("reply refused"):
            other.open(reply)


def test_a_channel_serves_only_its_app(host, calls):
    other = Tenant()
    other.deploy(host)
    with pytest.raises(Unavailable, match="channel is not open"):
        host.invoke(calls(1, app=other.policy.app)[0].data)


def test_a_repeated_sequence_number_still_gets_its_own_key(host, tenant, client):
    sender = Sender(host, tenant)
    sender.channel.next_sequence = lambda: 0
    first, second = (sender.call("score", bytes(64)).data for _ in range(2))
    assert first[-80:] != second[-80:]


def test_each_reply_to_a_one_shot_request_is_under_a_new_key(host, second_host, tenant, client):
    tenant.deploy(second_host)
    request = client.seal("score", 1)
    replies = [node.invoke(request.data) for node in (host, second_host)]
    replies += host.ask("seal_reply", RETURNED, 0, 1, b"\1", b"printed\n")
    assert [request.open(reply).value for reply in replies] == [1, 1, 1]
    assert len({reply[100:132] for reply in replies}) == 3


def test_threads_and_tasks_share_a_channel(host, tenant, client):
    node = mock.Mock(wraps=host)
    with tenant.client(node) as shared, ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: shared.invoke("score", n).value, range(40))
        assert list(results) == list(range(40))
    assert node.attest_monitor.call_count == 1
    with pytest.raises(WalletError, match="closed"):
        shared.invoke("score", 1)

    async def gather():
        async with AsyncClient(node, tenant.app, chip().root) as shared:
            return await asyncio.gather(*(shared.invoke("score", n) for n in range(40)))

    assert [result.value for result in asyncio.run(gather())] == list(range(40))
    assert node.attest_monitor.call_count == 2


def channel_of(client, node):
    return client._pinned[1].of(node)._channel


def test_closing_wipes_the_channel_from_the_monitor(host, client):
    with client:
        client.connect()
        channel = channel_of(client, host)
        assert channel.is_open()
    assert not channel.is_open()


def test_an_idle_client_survives_a_restart(host, tenant, client, monkeypatch):
    client.invoke("score", 1)
    host.restart()
    tenant.deploy(host)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3)
    assert client.invoke("score", 2).value == 2
    assert host.inputs == [b"\1", b"\2"]


def test_a_guest_that_claims_to_have_lost_the_channel_gets_no_second_run(host, tenant, client):
    def run_and_deny(request):
        host.invoke(request)
        host.restart()
        tenant.deploy(host)
        raise Unavailable("request refused: its channel is not open")

    node = mock.Mock(wraps=host)
    node.invoke.side_effect = run_and_deny
    client = tenant.client(node)
    with pytest.raises(Unavailable):
        client.invoke("score", 1)
    node.invoke.side_effect = None
    assert client.invoke("score", 2).value == 2
    assert host.inputs == [b"\1", b"\2"]


def test_a_forked_client_opens_its_own_channel(host, client, monkeypatch):
    client.connect()
    parent = channel_of(client, host)
    monkeypatch.setattr(os, "getpid", lambda: 0)
    assert client.invoke("score", 1).value == 1
    assert channel_of(client, host).secret != parent.secret


def test_a_guest_cannot_stand_in_the_middle(host, second_host, tenant, client):
    tenant.deploy(second_host)
    stale = host.attest_monitor(bytes(32))
    own_key = crypto.public_bytes(crypto.generate_key())
    own_hello = messages.HELLO.encode(app=tenant.policy.app, key=own_key, **{"pass": b""})

    def with_own(key):
        def attest(nonce):
            evidence = messages.EVIDENCE.decode(host.attest_monitor(nonce), "evidence")
            return messages.EVIDENCE.encode(**{**evidence, key: own_key[-len(evidence[key]) :]})

        return attest

    for method, lie, why in (
        ("attest_monitor", lambda _: stale, "another nonce"),
        (
            "attest_monitor",
            lambda nonce: stale.replace(b"nonce\x58\x20" + bytes(32), b"nonce\x58\x20" + nonce),
            "report data",
        ),
        ("attest_monitor", with_own("signing_key"), "report data"),
        ("attest_monitor", with_own("sealing_key"), "report data"),
        ("open_channel", second_host.open_channel, "signed by another key"),
        ("open_channel", lambda _: host.open_channel(own_hello), "another hello"),
    ):
        node = mock.Mock(wraps=host, **{f"{method}.side_effect": lie})
        with refused(why):
            tenant.client(node).invoke("score", 1)
        node.invoke.assert_not_called()


def test_a_hello_s_key_must_be_on_the_curve(host, tenant, client):
    with refused("channel refused"):
        key = b"\4" + bytes(96)
        host.open_channel(messages.HELLO.encode(app=tenant.policy.app, key=key, **{"pass": b""}))


@pytest.mark.parametrize(
    ("platform", "fields", "why"),
    [
        (Platform((bytes(48),)), {}, "measurement"),
        (Platform((launch_of(MONITOR),)), {}, "whole launch digest"),
        (Platform((MONITOR,), Tcb(snp=31)), {}, "minimum TCB"),
        (Platform((MONITOR,), product="Turin"), {}, "product"),
        (Platform((MONITOR,)), {0x30: b"\2"}, "VMPL"),
        (Platform((MONITOR,)), {0x0A: b"\x0b"}, "debug"),
    ],
)
def test_only_an_accepted_platform_gets_a_request(tenant, platform, fields, why):
    tenant.platform = platform
    with HostMonitor(report_fields=fields) as host, refused(why):
        tenant.client(host).invoke("score", 1)


def test_any_listed_monitor_is_accepted(host, tenant):
    tenant.platform = Platform((bytes(48), MONITOR), Tcb(snp=8), "Genoa")
    assert tenant.deploy(host).invoke("score", 1).value == 1


def test_a_test_root_must_be_named(host, tenant, client, tmp_path, monkeypatch):
    with refused("root"):
        Client(host, tenant.app).invoke("score", 1)
    (root := tmp_path / "root.der").write_bytes(chip().root)
    assert Client(host, tenant.app, root).invoke("score", 1).value == 1
    monkeypatch.setenv("WALLET_TEST_ROOT", str(root))
    with refused("root"):
        Client(host, tenant.app).invoke("score", 1)
    monkeypatch.setattr("wallet._client.evidence._GUEST_DEVICE", root)
    assert Client(host, tenant.app).invoke("score", 1).value == 1


def test_missing_certificates_do_not_make_a_finished_request_safe_to_retry(host, tenant, client):
    node = mock.Mock(wraps=host, **{"certificates.side_effect": Unavailable("down")})
    request = tenant.client(node).seal("score", 1)
    with refused("out of reach"):
        request.open(host.invoke(request.data))


def test_a_statement_is_fresh(host, client):
    [proof] = host.ask("attest_zygote", bytes(32), ZYGOTE)
    with refused("another nonce"):
        verify_statement(proof, b"\1" * 32, appraiser(host))
    with refused("must be 32 bytes"):
        host.ask("attest_zygote", bytes(31), ZYGOTE)


def test_a_client_imports_nothing_slow():
    code = "from wallet import App, Client, Receipt; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "wallet._client.client" in modules
    assert not {"pydantic", "httpx", "rich", "asyncio", "click"} & set(modules)
