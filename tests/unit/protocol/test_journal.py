"""A provider's records: only it opens them, and whatever the guest does to them shows as a gap."""

from dataclasses import replace
from unittest import mock

import pytest
from testkit.stand_ins.host_monitor import (
    FAILED,
    RETURNED,
    STOPPED,
    Tenant,
    appraiser,
    chain,
    chip,
    rule,
)
from wallet import App, Client, FunctionError, VerificationError
from wallet._formats import crypto, messages
from wallet._formats.policy import Access
from wallet._formats.records import unframe
from wallet._provider import journal as journals

OUTCOMES = [
    (RETURNED, b"\x66result", b"printed"),
    (FAILED, b"KeyError\0a traceback", b"printed more"),
    (STOPPED, b"out of time", b""),
]


def collect(provider, node):
    with provider.manage(node) as app:
        journal = app.journal()
        for error in app.failures.values():
            raise error
        return list(journal.records()), [(gap.first, gap.count) for gap in journal.gaps()]


def run(host, client, outcome):
    """The request's id."""
    host.handler = lambda _: outcome
    try:
        return client.invoke("score", 1).id
    except FunctionError as error:
        return error.id


@pytest.fixture
def sealed(host, provider, built):
    """The records of five calls."""
    app = provider.deploy(host, build=built)
    with Client(host, app, chip().root) as client:
        for _ in range(5):
            client.invoke("score", 1, receipt=False)
    return host.records(app._policy.app, 0)


@pytest.mark.parametrize("logs", ["nobody", "provider", "caller"])
def test_a_record_has_errors_and_logs_only_if_the_provider_reads_them(host, provider, built, logs):
    app = provider.deploy(host, build=replace(built, access=Access(logs=logs)))
    alice, host.spent_ms = provider.add_caller("alice"), 12
    client = Client(host, app, chip().root, caller=alice)
    ids = [run(host, client, outcome) for outcome in OUTCOMES]
    records, gaps = collect(provider, host)
    # The trial of the import has none.
    assert (host.tried, gaps) == (["score"], [])
    assert [(r.number, r.request, r.status) for r in records] == [
        *zip(range(3), ids, ["ok", "failed", "stopped"], strict=True)
    ]
    assert {(r.caller, r.caller_id, r.function, r.release, r.milliseconds) for r in records} == {
        ("alice", alice.id, "score", app.version, 12)
    }
    texts = [("", "printed"), ("KeyError\na traceback", "printed more"), ("out of time", "")]
    assert [(r.error, r.logs) for r in records] == (texts if logs == "provider" else [("", "")] * 3)
    assert not any(
        b"alice" in each or b"printed" in each for each in host.records(app._policy.app, 0)
    )


@pytest.mark.parametrize("logs", ["nobody", "caller"])
def test_a_record_s_size_tells_neither_the_caller_nor_the_outcome(host, logs):
    tenant = Tenant(logs=logs)
    for caller in (None, tenant.caller("a"), tenant.caller("a" * 64)):
        client = tenant.deploy(host, caller=caller)
        for outcome in OUTCOMES:
            run(host, client, outcome)
    records = host.records(tenant.policy.app, 0)
    assert (len(records), len(set(map(len, records)))) == (9, 1)


def test_long_errors_and_logs_are_cut(host, provider, built):
    app = provider.deploy(host, build=replace(built, access=Access(logs="provider")))
    run(host, Client(host, app, chip().root), (FAILED, b"e" * (1 << 20), b"l" * (1 << 20)))
    [record], _ = collect(provider, host)
    assert (record.error, record.logs) == ("e" * (256 << 10), "l" * (256 << 10))


def renumbered(record, like):
    return like[: 2 + len(unframe(like, "record")[0])] + bytes(unframe(record, "record")[1])


@pytest.mark.parametrize(
    ("meddle", "gaps"),
    [
        (lambda r: r + r, []),
        (lambda r: r[1:], [(0, 1)]),
        (lambda r: [r[0], r[3], r[4]], [(1, 2)]),
        (lambda r: r[:3], [(3, 2)]),
        (lambda _: [], [(0, 5)]),
        (lambda r: [r[0], r[2], r[1], *r[3:]], [(1, 1)]),
        (lambda r: [r[0], renumbered(r[2], r[1]), renumbered(r[1], r[2]), *r[3:]], [(1, 2)]),
        (lambda r: [*r[:4], r[4][:-1] + bytes([r[4][-1] ^ 1])], [(4, 1)]),
        (lambda r: [b"", b"junk", *r[:2], r[2][:-20], *r[3:]], [(2, 1)]),
    ],
    ids=["repeated", "first", "middle", "tail", "all", "reordered", "renumbered", "changed", "cut"],
)
def test_what_the_guest_spoils_is_a_gap_until_it_arrives(host, provider, sealed, meddle, gaps):
    with mock.patch.object(host, "records", return_value=meddle(sealed)):
        records, found = collect(provider, host)
    missing = {first + n for first, count in gaps for n in range(count)}
    assert (found, {r.number for r in records}) == (gaps, set(range(5)) - missing)
    records, found = collect(provider, host)
    assert (found, [r.request for r in records]) == ([], [id for id, _ in host.contexts[1:]])


def test_another_monitor_s_records_do_not_stand_in(host, second_host, provider, built, sealed):
    app = provider.deploy(second_host, build=built)
    Client(second_host, app, chip().root).invoke("score", 1)
    with mock.patch.object(second_host, "records", return_value=sealed):
        assert collect(provider, second_host) == ([], [(0, 1)])


def test_the_count_is_fresh_and_of_this_app(host, provider, sealed):
    app, neighbour = App.load(provider.app_file)._policy.app, Tenant()
    neighbour.deploy(host)
    honest = host.journal

    def ask(**change):
        return lambda query: honest(
            messages.QUERY.encode(**messages.QUERY.decode(query, "") | change)
        )

    for lie, why in (
        (ask(nonce=bytes(32)), "answered another query"),
        (ask(app=neighbour.policy.app), "answered another query"),
        (lambda query: honest(query).replace(b"ecount\5", b"ecount\3"), "it was changed"),
        (ask(app=app[::-1]), "never held the app"),
    ):
        with mock.patch.object(host, "journal", lie), pytest.raises(VerificationError, match=why):
            collect(provider, host)


def test_the_numbers_go_on_through_a_rotation_and_a_withdrawal(host, provider, built, sealed):
    provider.withdraw(host)
    assert len(collect(provider, host)[0]) == 5
    Client(host, provider.deploy(host, build=built, rotate_key=True), chip().root).invoke(
        "score", 1
    )
    records, gaps = collect(provider, host)
    assert ([r.number for r in records], gaps) == (list(range(6)), [])


def test_each_monitor_of_a_chain_records_its_part_for_the_log_key_alone(host, second_host):
    tenant = Tenant(rule("a"), rule("b"), chains=(chain("both", "a", "b"),), logs="provider")
    tenant.deploy(host, only="a")
    tenant.deploy(second_host, only="b")
    id, app = tenant.client([host, second_host]).invoke("both", 1).id, tenant.policy.app
    for node, *expected in ((host, 0, "handed on", "a\n"), (second_host, 1, "ok", "b\n")):
        proof = node.journal(messages.QUERY.encode(app=app, nonce=bytes(32)))
        wrapped = messages.JOURNAL.decode(appraiser(node).open_proof(proof, "")[1], "")["secret"]
        with pytest.raises(VerificationError, match="sealed to another key"):
            crypto.unwrap(tenant.key, app, wrapped, "journal")
        key = journals._Keys(crypto.unwrap(tenant.log_key, app, wrapped, "journal")).key(0)
        [record] = node.records(app, 0)
        _, request, position, *_, status, _, _, logs = journals._open(key, unframe(record, "")[1])
        assert [request, position, status, logs] == [id, *expected]
