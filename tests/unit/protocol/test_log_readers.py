"""What a policy withholds from callers is in no reply, no digest and no intermediate."""

import pytest
from testkit.formats.intermediates import Opened
from testkit.stand_ins.host_monitor import FAILED, RETURNED, STOPPED, Tenant, chain, rule
from testkit.stand_ins.sender import Sender
from wallet import AsyncClient, FunctionError, VerificationError
from wallet._formats import crypto, messages
from wallet._formats.outlines import unverified

MARK = b"a line of the source"
withheld = pytest.mark.parametrize("logs", ["nobody", "provider"])


def deployed(host, logs, only=None):
    tenant = Tenant(
        rule("score"), rule("other"), chains=(chain("both", "score", "other"),), logs=logs
    )
    tenant.deploy(host, only)
    return tenant


def claims(proof):
    signed = messages.PROOF.decode(bytes(proof), "proof")["signed"]
    return messages.RECEIPT.decode(unverified(signed, "proof"), "proof")


@withheld
@pytest.mark.parametrize("way", ["call", "one_shot"])
@pytest.mark.parametrize(
    ("status", "public", "private"),
    [
        (RETURNED, b"\1", b""),
        (FAILED, b"KeyError\0", MARK),
        (FAILED, b"", MARK),
        (STOPPED, b"why", b""),
    ],
)
def test_a_reply_and_its_digests_have_only_the_public_part(
    host, logs, way, status, public, private
):
    sender, lengths = Sender(host, deployed(host, logs)), set()
    for times in (1, 5000):
        host.handler = lambda _, times=times: (status, public + private * times, MARK * times)
        request = sender.one_shot() if way == "one_shot" else sender.call(receipt=True)
        lengths.add(len(reply := sender.send(request.data)))
        *_, output, printed, proofs = request._unseal(reply)
        assert (bytes(output), bytes(printed), MARK in bytes(proofs)) == (public, b"", False)
        signed = claims(proofs[2:])
        assert signed["output"] == crypto.digest(request._schedule.derive(b"output salt"), public)
        assert signed["logs"] == crypto.digest(request._schedule.derive(b"logs salt"))
    assert len(lengths) == 1


@pytest.mark.parametrize("logs", ["nobody", "provider", "caller"])
def test_a_caller_gets_an_error_s_type_and_id_and_what_is_meant_for_it(host, logs):
    host.handler = lambda _: (FAILED, b"NoCredit\ntop up\nfirst\0" + MARK, MARK)
    with pytest.raises(FunctionError) as caught:
        deployed(host, logs).client(host).invoke("score", 1)
    error, [(id, _)] = caught.value, host.contexts
    assert (error.type, error.id, error.detail) == ("NoCredit", id, "top up\nfirst")
    told = f"score failed with NoCredit in request {id}: top up\nfirst", ""
    assert (str(error), error.logs) == ((MARK.decode(),) * 2 if logs == "caller" else told)


@withheld
def test_a_public_part_cannot_reach_past_the_output(host, logs):
    sender = Sender(host, deployed(host, logs))
    host.open((request := sender.call()).data, sender.handles["score"])
    [reply] = host.ask("seal_reply", FAILED, 1 << 40, 1, b"KeyError\0", MARK)
    assert request._unseal(reply)[2:] == (9, b"KeyError\0", b"", b"")


@withheld
def test_an_intermediate_and_its_link_have_no_logs(host, second_host, logs):
    tenant = deployed(host, logs, only=["score"])
    tenant.deploy(second_host)
    host.stage = second_host.stage = lambda *_: (RETURNED, b"\1", MARK)
    request = tenant.client(host).seal("both", 1)
    handed = host.invoke(request.data)
    opened = Opened.of(handed, tenant.key)
    assert (opened.values, opened.logs) == ([b"\1"], b"")
    # The next monitor hashes what it is given, and the two links agree.
    assert request.open(second_host.invoke(handed)).logs == ""


def test_the_readers_are_those_of_the_release_that_the_request_pins(host):
    tenant = deployed(host, "nobody")
    quiet, tenant.earlier = tenant.client(host), [tenant.policy]
    tenant.version, tenant.access = 2, Tenant(logs="caller").access
    open_ = tenant.deploy(host)
    assert [each.invoke("score", 1).logs for each in (quiet, open_)] == ["", "printed\n"]


@withheld
def test_a_trial_sees_all_whatever_the_limit_of_replies(host, logs):
    tenant = Tenant(rule("score", reply=1), logs=logs)
    tenant.stage(host)
    sender = Sender(host, tenant, tenant.caller(trial=True))
    host.importer = lambda _: (FAILED, b"ImportError\0" + MARK, MARK)
    with pytest.raises(FunctionError, match=MARK.decode()) as caught:
        sender.run(sender.call())
    assert caught.value.logs == MARK.decode()


@pytest.mark.parametrize("logs", ["nobody", "caller"])
def test_a_client_can_refuse_an_app_whose_provider_reads_logs(host, logs):
    assert deployed(host, logs).client(host, refuse_provider_logs=True).invoke("score", 1)
    tenant = deployed(host, "provider")
    with pytest.raises(VerificationError, match="its provider reads"):
        tenant.client(host, refuse_provider_logs=True)
    with pytest.raises(VerificationError, match="its provider reads"):
        AsyncClient(host, tenant.app, refuse_provider_logs=True)
