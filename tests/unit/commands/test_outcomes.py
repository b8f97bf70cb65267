"""What `wallet invoke` says of a call that went wrong, and `wallet verify` of a receipt."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from testkit.stand_ins.host_monitor import MONITOR, ZYGOTE, chip, rule
from wallet import Unavailable, VerificationError, _node
from wallet._artifacts.built import BuiltApp, BuiltFunction, Zygote
from wallet._attestation import Tcb
from wallet._client.remote import RemoteNode
from wallet._provider import builder

VERIFY = "verify", "r", "--app", "wallet.app", "--test-root", "root"


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("ending", ["dies", "garbles"])
def test_a_request_whose_answer_is_lost_may_have_run(site, wallet, nodes, ending):
    run = site.host.invoke

    def invoke(request):
        reply = run(request)
        if ending == "dies":
            raise ConnectionResetError  # the server hangs up
        return reply[:-1]

    site.host.invoke = invoke
    options = *site.options, *["--node", site.url] * (nodes - 1)
    said = wallet("invoke", "score", *options, status=1).stderr
    assert said.startswith("wallet: request 1 of 1 may have run: ")
    assert len(site.host.inputs) == 1


def test_run_says_so_too_when_its_node_dies(site, wallet, monkeypatch):
    def gone(_):
        raise ConnectionResetError

    def die(request):
        site.host.attest_monitor = site.host.load_policy = site.host.open_channel = gone
        gone(request)

    function = BuiltFunction("f", Zygote(Path("image"), ZYGOTE), b"code", True, 1 << 20, 1, 99, 99)
    node = mock.Mock(test_root=Path("root"), remote=lambda: RemoteNode(site.url))
    monkeypatch.setattr(
        builder, "build", lambda _, **__: BuiltApp({"f": function}, (MONITOR,), Tcb(), None)
    )
    monkeypatch.setattr(_node, "session", lambda *_: nullcontext(node))
    site.host.invoke = die
    last = wallet("run", ".", status=1).stderr.splitlines()[-1]
    assert last.startswith("wallet: request 1 of 1 may have run: no answer from the node")


def test_a_request_that_was_turned_away_is_not_said_to_have_run(site, wallet):
    def invoke(_):
        raise Unavailable("draining")

    site.host.invoke = invoke
    said = wallet("invoke", "score", *site.options, status=1).stderr
    assert said == "wallet: request 1 of 1 failed: draining\n"


def test_a_request_whose_receipt_cannot_be_saved_is_said_to_have_run(site, wallet, tmp_path):
    (tmp_path / "r.2").mkdir()
    inputs = "--input", "1", "--input", "2", "--receipt", "r"
    said = wallet("invoke", "score", *site.options, *inputs, status=1).stderr
    assert "request 2 of 2 ran, but then: cannot write the receipt" in said


@pytest.mark.parametrize("called", ["score", "both"])
def test_a_receipt_of_another_function_or_chain_is_refused(site, wallet, called):
    (receipt := site.client.invoke(called, 1).receipt).save("r")
    assert receipt.verify(site.tenant.app, function=called, test_root=chip().root).name == called
    assert "NOT CHECKED: pass --function" in wallet(*VERIFY).stdout
    assert "pass --function" not in wallet(*VERIFY, "--function", called).stdout
    for other in {"score", "other", "both", ""} - {called}:
        why = f"it is of '{called}', not of '{other}'"
        with pytest.raises(VerificationError, match=why):
            receipt.verify(site.tenant.app, function=other, test_root=chip().root)
        refused = wallet(*VERIFY, "--function", other, status=1)
        assert why in refused.stderr and not refused.stdout


def test_retired_code_is_named_first(site, wallet):
    tenant = site.tenant
    (receipt := site.client.invoke("score", 1).receipt).save("r")
    tenant.previous, tenant.version = tenant.app, 2
    tenant.app.save("wallet.app")
    with warnings.catch_warnings(action="error"):
        assert not receipt.verify(tenant.app, test_root=chip().root).retired
        assert "RETIRED" not in wallet(*VERIFY).stdout
        tenant.rules = replace(rule("score"), function=bytes(48)), rule("other")
        tenant.app.save("wallet.app")
        assert wallet(*VERIFY).stdout.startswith("RETIRED: the provider has since replaced")
    with pytest.warns(UserWarning, match="RETIRED.* score"):
        assert receipt.verify(tenant.app, test_root=chip().root).retired
