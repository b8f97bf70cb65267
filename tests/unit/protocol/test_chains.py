"""Chains through the monitor's own code: on one node, across nodes, and what a policy may list."""

import ssl
from dataclasses import replace
from unittest import mock

import cbor2
import pytest
from click.testing import CliRunner
from testkit.stand_ins.host_monitor import (
    FAILED,
    RETURNED,
    STOPPED,
    Tenant,
    chain,
    chip,
    rule,
    trace,
)
from testkit.stand_ins.sender import Sender
from wallet import (
    Client,
    FunctionError,
    OutcomeUnknown,
    Receipt,
    Unavailable,
    VerificationError,
    WalletError,
)
from wallet._cli import main
from wallet._formats import crypto, messages, outlines, routing
from wallet._formats.chain import Chain, Step
from wallet._formats.policy import MAX_BODY

RULES = tuple(rule(name, entry=name == "a") for name in "abcd")
CHAINS = (
    chain("line", "a", "b", "c", "d"),
    chain("diamond", "a", ["b", "c"], "d"),
    chain("split", ["b", "a"], "c"),
    replace(chain("hidden", "a", "b"), entry=False),
)
LINE = {"d": {"c": {"b": {"a": 1}}}}
DIAMOND = {"d": [{"b": {"a": 1}}, {"c": {"a": 1}}]}


@pytest.fixture
def tenant():
    return Tenant(*RULES, chains=CHAINS)


@pytest.fixture
def spread(host, second_host, tenant):
    """A client of two nodes, between which every chain goes back and forth."""
    tenant.deploy(host, only="ac")
    tenant.deploy(second_host, only="bd")
    return tenant.client([second_host, host])


def verify(receipt, tenant, **values):
    return Receipt(bytes(receipt)).verify(tenant.app, test_root=chip().root, **values)


@pytest.mark.parametrize(("name", "value"), [("line", LINE), ("diamond", DIAMOND)])
def test_one_node_signs_one_receipt_for_all_stages(tenant, client, name, value):
    result = client.invoke(name, 1)
    assert (result.value, result.logs) == (value, "a\nb\nc\nd\n")
    proved = verify(result.receipt, tenant, input=1, output=value)
    assert (proved.name, proved.stages, len(proved.monitors)) == (name, RULES, 1)
    assert client.invoke(name, 1, receipt=False).value == value


@pytest.mark.parametrize(
    ("name", "value", "order"),
    [
        ("line", LINE, "abcd"),
        ("diamond", DIAMOND, "abcd"),
        ("split", {"c": [{"b": 1}, {"a": 1}]}, "bac"),
    ],
)
def test_each_node_signs_for_its_stages(host, second_host, tenant, spread, name, value, order):
    result = spread.invoke(name, 1)
    assert (result.value, result.logs.split()) == (value, list(order))
    assert sorted(host.ran + second_host.ran) == sorted(order)
    proved = verify(result.receipt, tenant, input=1, output=value)
    assert [stage.name for stage in proved.stages] == list(order)
    assert len(proved.monitors) == (2 if name == "split" else 4)


def test_the_longest_chain_can_change_nodes_at_every_stage(host, second_host):
    first, second, name = "a" * 64, "b" * 64, "c" * 64
    tenant = Tenant(rule(first), rule(second), chains=(chain(name, *[first, second] * 16),))
    tenant.deploy(host, only=[first])
    tenant.deploy(second_host, only=[second])
    host.stage = second_host.stage = lambda _, event: (RETURNED, cbor2.dumps(event + 1), b"")
    # With the longest receipts.
    host.reads = second_host.reads = [bytes([n]) * 48 for n in range(40)]
    client = tenant.client([host, second_host], caller=tenant.caller("d" * 64))
    assert client.invoke(name, 0, timeout=1e9).value == 32


def test_values_of_several_chunks_cross_nodes(spread):
    event = bytes(range(256)) * 600
    assert spread.invoke("diamond", event).value == {"d": [{x: {"a": event}} for x in "bc"]}


@pytest.mark.parametrize("nodes", ["client", "spread"])
@pytest.mark.parametrize(
    ("status", "message"),
    [
        (FAILED, r"^c \(stage 3 of line\) failed:\nwhy$"),
        (STOPPED, r"^the monitor stopped c \(stage 3 of line\): why \(request [0-9a-f]{32}\)$"),
    ],
)
def test_a_failure_ends_the_chain_and_names_its_stage(
    request, host, second_host, nodes, status, message
):
    host.stage = lambda name, event: (status, b"why", b"!") if name == "c" else trace(name, event)
    with pytest.raises(FunctionError, match=message) as failure:
        request.getfixturevalue(nodes).invoke("line", 1)
    assert failure.value.logs == "a\nb\n!"
    assert sorted(host.ran + second_host.ran) == ["a", "b", "c"]


def test_a_call_on_a_channel_is_not_handed_on_or_used_up(host, tenant):
    tenant.deploy(host, only="abc")
    sender = Sender(host, tenant)
    call = sender.call("line")
    with pytest.raises(VerificationError, match="on a channel, all stages"):
        sender.run(call)
    assert host.ran == []
    host.add_function(tenant.bundle(RULES[3]))
    assert call.open(host.invoke(call.data)).value == LINE
    # Not even if the core asked for it.
    with pytest.raises(VerificationError, match="operation failed"):
        host.ask("seal_intermediate", 1, b"", b"\1")


def test_only_entry_points_can_be_called(host, tenant, client):
    assert tenant.app.functions == ["a", "line", "diamond", "split"]
    # A client that pins the true policy and ignores it.
    sender = Sender(host, tenant)
    for name in ("b", "hidden"):
        with pytest.raises(VerificationError, match="not an entry point"):
            sender.run(sender.call(name))
    assert host.ran == host.inputs == []


def test_the_limits_are_those_of_the_stages_that_take_the_input_and_of_the_last(host):
    rules = rule("wide"), rule("narrow", request=10, reply=100), rule("last", request=1, reply=40)
    tenant = Tenant(*rules, chains=(chain("c", ["wide", "narrow"], "last"),))
    client = tenant.deploy(host)
    assert client.invoke("c", bytes(2)).value
    with pytest.raises(FunctionError, match=r"stopped last \(stage 3 of c\): its output is over"):
        client.invoke("c", bytes(9))
    with pytest.raises(WalletError, match="takes 11 bytes, and c accepts 10"):
        client.invoke("c", bytes(10))
    vars(client.app._policy.entries["c"])["request"] = MAX_BODY
    with pytest.raises(VerificationError, match="over the policy's limit"):
        client.invoke("c", bytes(10))


def test_the_next_node_gets_what_is_left_of_the_timeout(host, second_host, spread):
    host.spent_ms = 400
    for timeout, left in ((1, 600), (0.1, 1), (None, 0)):
        handed = host.invoke(spread.seal("line", 1, timeout).data)
        second_host.invoke(handed)
        assert (second_host.timeout_ms, routing.route(handed).timeout_ms) == (left, left or None)


def test_a_chain_is_not_handed_on_under_another_policy(host, tenant, spread):
    def update(name, event):
        tenant.version += 1
        tenant.deploy(host)
        return trace(name, event)

    host.stage = update
    with pytest.raises(VerificationError, match="retired before the chain"):
        host.invoke(spread.seal("line", 1).data)
    assert host.ask("seal_reply", STOPPED, 0, 1, b"why", b"")


def test_unavailable_means_that_no_stage_ran(host, second_host, tenant):
    tenant.deploy(host, only="ab")
    tenant.deploy(second_host, only="d")
    with pytest.raises(Unavailable, match="no node took a: the request needs a, which is not"):
        tenant.client([second_host]).invoke("line", 1)
    with pytest.raises(OutcomeUnknown, match="line stopped after stage 2, as no node took c"):
        tenant.client([second_host, host]).invoke("line", 1)
    assert (host.ran, second_host.ran) == (["a", "b"], [])


def test_a_stage_that_may_have_run_is_sent_nowhere_else(host, tenant, spread):
    silent = mock.Mock(**{"place.return_value": None})
    silent.invoke.side_effect = OutcomeUnknown("no answer")
    with pytest.raises(OutcomeUnknown, match="no answer"):
        tenant.client([silent, host]).invoke("line", 1)
    assert host.ran == []


def test_a_node_cannot_keep_the_client_going_round(host, tenant, spread):
    handed = host.invoke(spread.seal("line", 1).data)
    node = mock.Mock(**{"invoke.return_value": handed, "place.return_value": None})
    with pytest.raises(VerificationError, match="not for a later stage"):
        tenant.client([node]).invoke("line", 1)
    assert node.invoke.call_count == 2


def test_certificates_come_from_whichever_node_or_table_has_them(host, tenant, client):
    broken = mock.Mock(**{"certificates.return_value": [b"junk"]})
    away = mock.Mock(**{"certificates.side_effect": Unavailable("away")})
    router = mock.Mock(invoke=host.invoke)
    router.certificates.return_value = [b"junk", b"".join(map(pem, chip().certificates))]
    broken.invoke.side_effect = away.invoke.side_effect = Unavailable("away")
    for node in (broken, away, router):
        node.place.return_value = None
    for nodes in ([broken, away, host], [host, away, broken], [router]):
        assert tenant.client(nodes).invoke("line", 1).value == LINE
    with pytest.raises(WalletError, match="list of nodes is empty"):
        Client([], tenant.app)


def pem(der):
    return ssl.DER_cert_to_PEM_cert(der).encode()


def test_a_guest_can_read_the_chains_of_a_provision(host, tenant):
    outline = outlines.outline(tenant.provision(host))
    app, chains = outline.app, outline.chains
    assert (app, chains["split"], len(chains)) == (tenant.policy.app, ["b", "a", "c"], 4)
    assert outlines.outline(tenant.withdrawal(1)) == outlines.Roster(app, 1, (), crypto.digest(b""))

    policy = cbor2.loads(tenant.policy.record)
    del policy["functions"][1:]
    record = messages.PROVISION.encode(
        monitor=bytes(48),
        version=1,
        policy=cbor2.dumps(policy),
        key=b"",
        log_key=bytes(97),
        readable=b"",
    )
    with pytest.raises(VerificationError, match="a function that the policy does not have"):
        outlines.outline(crypto.sign(tenant.signer, record))


def test_the_provider_cannot_backdate_a_chain_but_can_retire_one(tenant, client):
    first, receipt = tenant.app, client.invoke("line", 1).receipt
    tenant.version = 2
    assert verify(receipt, tenant).policy.version == 1
    # The same functions in the same order, wired in another way.
    tenant.chains = (chain("line", "a", ["b", "c"], "d"),)
    with pytest.raises(VerificationError, match="a chain ran that the app file lists neither"):
        verify(receipt, tenant)
    tenant.previous = first
    for _ in range(2):
        assert verify(receipt, tenant).stages == RULES
        tenant.previous, tenant.version = tenant.app, tenant.version + 1


def test_the_command_shows_each_stage_and_monitor(tenant, spread, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spread.invoke("diamond", 1).receipt.save("r")
    tenant.app.save("a")
    (tmp_path / "root").write_bytes(chip().root)
    shown = CliRunner().invoke(main, ["verify", "r", "--app", "a", "--test-root", "root"]).output
    assert "ran the chain diamond (a, then b, then c, then d)" in shown
    assert "stage 4   d, on stage 2, stage 3" in shown
    assert shown.count("\n  monitor ") == 4


@pytest.mark.parametrize("inputs", [(1,), (0, 1), (2,)])
def test_a_cycle_cannot_be_built(inputs):
    with pytest.raises(WalletError, match="has a cycle"):
        Chain("c", (Step("a", inputs), Step("b", (0, 1))))
