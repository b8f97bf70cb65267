"""A client of several nodes uses a channel where it can, and never has a call run twice."""

from unittest import mock

import pytest
from testkit.stand_ins.host_monitor import HostMonitor, Tenant, chain, rule
from wallet import CallerRefused, OutcomeUnknown, StaleApp, Unavailable, VerificationError
from wallet._errors import Busy, Unreachable
from wallet._formats import messages
from wallet._formats.routing import route

REFUSALS = [Busy, Unavailable, StaleApp, CallerRefused, VerificationError]


@pytest.fixture
def tenant():
    return Tenant(rule("a"), rule("b"), chains=(chain("both", "a", "b"),))


@pytest.fixture
def sent(host, second_host):
    """For each request that a node is sent, the node and whether that was on a channel."""
    log = []
    for node in (host, second_host):

        def invoke(request, node=node):
            log.append((node, route(request).channel is not None))
            return HostMonitor.invoke(node, request)

        node.invoke = mock.Mock(side_effect=invoke)
    return log


@pytest.fixture
def both(host, second_host, tenant):
    """A client of two nodes that have the whole app."""
    for node in (host, second_host):
        tenant.deploy(node)
    return tenant.client([host, second_host])


@pytest.mark.parametrize("name", ["b", "both"])
def test_a_node_with_every_stage_is_called_on_a_channel(host, second_host, tenant, sent, name):
    tenant.deploy(host, only="a")
    tenant.deploy(second_host)
    client = tenant.client([host, second_host])
    with mock.patch.object(second_host, "place", wraps=second_host.place) as place:
        assert client.invoke(name, 1).value == client.invoke(name, 1).value
    assert (sent, place.call_count) == ([(second_host, True)] * 2, 1)


def test_only_a_chain_that_no_node_has_whole_goes_as_a_one_shot(host, second_host, tenant, sent):
    tenant.deploy(host, only="a")
    tenant.deploy(second_host, only="b")
    with pytest.raises(Unavailable, match="no node took b: it is not deployed there"):
        tenant.client([host]).invoke("b", 1)
    with pytest.raises(Unavailable, match="the request needs b"):
        tenant.client(host).invoke("both", 1)
    assert sent.pop() == (host, True) and sent == []
    assert tenant.client([host, second_host]).invoke("both", 1).value == {"b": {"a": 1}}
    assert {on_channel for _, on_channel in sent} == {False}


def test_a_busy_node_that_has_a_chain_whole_is_no_reason_for_a_one_shot(
    host, second_host, tenant, sent
):
    """The provider could read that request."""
    tenant.deploy(host)
    tenant.deploy(second_host, only="a")
    host.invoke.side_effect = Busy("busy")
    with pytest.raises(Busy):
        tenant.client([host, second_host]).invoke("both", 1)
    assert sent == []


def test_a_chain_goes_as_a_one_shot_once_its_node_has_only_a_part(host, second_host, tenant, both):
    both.invoke("both", 1)
    for node, only in ((host, "a"), (second_host, "b")):
        node.load_policy(tenant.withdrawal())
        tenant.deploy(node, only)
    both._pinned[1].of(host).mark(answered=False)
    assert both.invoke("both", 2).value == {"b": {"a": 2}}
    assert (host.ran, second_host.ran) == (["a", "b", "a"], ["b"])


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_refused_call_is_cancelled_before_it_goes_elsewhere(
    host, second_host, both, sent, refusal
):
    host.invoke.side_effect = refusal("no")
    assert both.invoke("a", 1).value == 1
    with pytest.raises(VerificationError, match="replay"):
        HostMonitor.invoke(host, *host.invoke.call_args.args)
    assert (host.inputs, sent) == ([], [(second_host, True)])


@pytest.mark.parametrize("refusal", [*REFUSALS, OutcomeUnknown])
@pytest.mark.parametrize("name", ["a", "both"])
def test_a_node_that_runs_a_call_and_denies_it_gets_no_second_run(host, both, sent, refusal, name):
    def run_and_deny(request):
        HostMonitor.invoke(host, request)
        raise refusal("no")

    host.invoke.side_effect = run_and_deny
    with pytest.raises(refusal):
        both.invoke(name, 1)
    assert (len(host.contexts), host.invoke.call_count, sent) == (1, 1, [])


@pytest.mark.parametrize(
    "answer", [Unavailable("gone"), messages.CANCELLED.encode(proof=bytes(32))]
)
def test_the_node_s_word_does_not_stand_in_for_the_monitor_s_proof(host, both, sent, answer):
    both.invoke("a", 1)
    host.invoke.side_effect = Unavailable("no")
    honest = host.open_channel
    lie = mock.Mock(side_effect=[answer])
    host.open_channel = lambda message: (lie if messages.CANCEL.describes(message) else honest)(
        message
    )
    with pytest.raises(Unavailable, match=r"^no$"):
        both.invoke("a", 2)
    assert (sent, lie.call_count) == ([(host, True)], 1)


@pytest.mark.parametrize("method", ["place", "attest_monitor", "open_channel", "invoke"])
def test_a_node_that_was_sent_nothing_is_passed_over(host, second_host, both, sent, method):
    setattr(host, method, mock.Mock(side_effect=Unreachable("down")))
    assert both.invoke("a", 1).value == 1
    assert sent == [(second_host, True)]


def test_a_node_with_an_unaccepted_monitor_is_passed_over(host, second_host, both, sent):
    with HostMonitor(measurement=bytes(48)) as rogue:
        host.attest_monitor = rogue.attest_monitor
        assert both.invoke("a", 1).value == 1
    assert sent == [(second_host, True)]


@pytest.mark.parametrize(("keep_state", "asked"), [(False, 2), (True, 1)])
def test_a_gateway_chooses_for_each_call_unless_state_is_kept(host, keep_state, asked):
    tenant, gateway = Tenant(rule("a", keep_state=keep_state)), mock.Mock(wraps=host)
    tenant.deploy(host)
    client = tenant.client([gateway])
    assert [client.invoke("a", n).value for n in range(2)] == [0, 1]
    assert (gateway.place.call_count, gateway.invoke.call_count) == (asked, 0)
