"""Not even the provider can forge a result, and a saved receipt proves one offline."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import cbor2
import pytest
from click.testing import CliRunner
from testkit.stand_ins.host_monitor import (
    FAILED,
    RETURNED,
    HostMonitor,
    Tenant,
    appraiser,
    chip,
    reply_with,
    rule,
)
from testkit.stand_ins.sender import Sender
from wallet import App, Receipt, VerificationError
from wallet._attestation.platform import Platform
from wallet._cli import main
from wallet._client.request import Request
from wallet._formats import crypto, messages
from wallet._formats.records import frame

EVENT = {"b": 1.5, "a": ["é", None]}


def refused(why):
    return pytest.raises(VerificationError, match=f"^receipt refused: .*{why}")


class Forgery:
    """All that the app key's holder can do with a one-shot request: it learns its secret.

    A monitor runs a request once, so it starts a new one for each try.
    """

    def __init__(self, host, request):
        self.host, self.request, self.schedule = host, request, request._schedule

    def run(self, tenant, event=EVENT, caller=None, secret=None, **head):
        """The parts of the genuine reply to a request with the same head and secret."""
        self.host.restart()
        tenant.deploy(self.host)
        keys = messages.REQUEST.decode(self.schedule.head, "request")
        head = messages.REQUEST.encode(**{**keys, **head})
        schedule = crypto.Schedule(secret or self.schedule.secret, head)
        sender = Sender(self.host, tenant)
        draft = sender.draft("score", event)
        request = Request(draft, schedule, sender.appraiser, caller, monitor=None, receipt=True)
        parts = request._unseal(self.host.invoke(request.data))
        return dict(
            zip(("status", "ran", "public", "output", "logs", "proofs"), parts, strict=True)
        )


def test_the_app_key_s_holder_cannot_forge_a_reply(host, tenant, client):
    request = client.seal("score", EVENT)
    forgery = Forgery(host, request)
    genuine = forgery.run(tenant)
    assert request.open(reply_with(request, **genuine)).value == EVENT

    proof = messages.PROOF.decode(bytes(genuine["proofs"][2:]), "proof")
    claims = crypto.Signed(proof["signed"], "receipt").unverified
    self_signed = messages.PROOF.encode(**{**proof, "signed": crypto.sign(tenant.signer, claims)})
    for forged, why in (
        ({"output": b"\1"}, "'output'"),
        ({"logs": b"lies"}, "'logs'"),
        ({"status": FAILED}, "'status'"),
        ({"proofs": b""}, "malformed"),
        ({"proofs": frame(self_signed)}, "another key"),
        (forgery.run(tenant, event="another"), "'input'"),
        (forgery.run(tenant, timeout=1), "'request'"),
        (forgery.run(tenant, name="other"), "'request'"),
        (forgery.run(tenant, secret=bytes(32)), "'salts'"),
        (forgery.run(tenant, caller=tenant.caller()), "'caller'"),
    ):
        with refused(why):
            request.open(reply_with(request, **{**genuine, **forged}))


def test_nor_pass_a_request_off_as_that_of_a_namesake(host, tenant):
    request = tenant.deploy(host, caller=tenant.caller("alice")).seal("score", EVENT)
    parts = Forgery(host, request).run(tenant, caller=tenant.caller("alice"))
    with refused("'caller_id'"):
        request.open(reply_with(request, **parts))


def test_the_provider_cannot_answer_under_another_policy(host, tenant, client):
    request = client.seal("score", EVENT)
    tenant.version = 2
    parts = Forgery(host, request).run(tenant, policy=tenant.policy.digest)
    with refused("'policy'"):
        request.open(reply_with(request, **parts))


def test_the_provider_cannot_answer_from_a_monitor_of_its_own(tenant, client):
    app, request = tenant.app, client.seal("score", EVENT)
    tenant.platform = Platform((bytes(48),))
    with HostMonitor(measurement=bytes(48)) as rogue:
        tenant.deploy(rogue)
        with refused("measurement"):
            request.open(rogue.invoke(request.data))
        receipt = tenant.client(rogue).invoke("score", EVENT).receipt
    with refused("measurement"):
        receipt.verify(app, test_root=chip().root)


def test_a_call_s_receipt_is_from_the_channel_s_monitor(host, second_host, tenant, client):
    sender = Sender(host, tenant)
    sender.channel.monitor = appraiser(second_host).attest()
    request = sender.call(receipt=True)
    with refused("channel's monitor"):
        request.open(host.invoke(request.data))


def test_equal_inputs_have_unrelated_digests(client):
    def claims():
        file = messages.RECEIPT_FILE.decode(bytes(client.invoke("score", 1).receipt), "receipt")
        signed = messages.PROOF.decode(file["proofs"][0]["proof"], "receipt")["signed"]
        return messages.RECEIPT.decode(crypto.Signed(signed, "receipt").unverified, "receipt")

    assert len({c[key] for c in (claims(), claims()) for key in ("input", "output")}) == 4


@pytest.fixture
def receipt(host, client):
    host.handler = lambda _: (RETURNED, cbor2.dumps(None), b"")
    return client.invoke("score", EVENT).receipt


def test_a_receipt_binds_input_output_app_root_and_time(tenant, receipt):
    def verify(app=tenant.app, **more):
        return receipt.verify(app, test_root=chip().root, **more)

    proved = verify(input=EVENT, output=None)
    assert (proved.stages, proved.monitor.emulated) == ((rule("score"),), True)
    for wrong, why in (
        ({"input": None}, "another input"),
        ({"input": dict(reversed(EVENT.items()))}, "another input"),
        ({"output": False}, "another output"),
        ({"app": Tenant().app}, "another app"),
        ({"at": datetime(3000, 1, 1, tzinfo=UTC)}, "valid"),
    ):
        with refused(why):
            verify(**wrong)
    with refused("root"):
        receipt.verify(tenant.app)


def test_a_receipt_outlives_its_policy_but_not_the_other_way_round(host, tenant, receipt):
    first, root = tenant.app, chip().root
    tenant.rules = (rule("score", memory=1),)
    with refused("another policy"):
        receipt.verify(tenant.app, test_root=root)
    tenant.key, tenant.version = crypto.generate_key(), 2
    host.restart()
    later = tenant.deploy(host).invoke("score", EVENT).receipt
    assert receipt.verify(tenant.app, test_root=root).policy.version == 1
    with refused("another policy"):
        receipt.verify(tenant.app, test_root=root, exact=True)
    with refused("another policy"):
        later.verify(first, test_root=root)


def test_the_provider_cannot_backdate_code_that_the_app_file_never_listed(tenant, receipt):
    tenant.rules, tenant.version = (replace(rule("score"), function=bytes(48)),), 2
    with refused("neither as current nor retired"):
        receipt.verify(tenant.app, test_root=chip().root)


@pytest.mark.parametrize(
    "narrower",
    [
        {"network": ("a.com:443",)},
        {"storage": False},
        *({key: False} for key in ("entry", "keep_state", "secrets")),
    ],
)
def test_the_provider_cannot_backdate_rights_but_can_narrow_them(host, narrower):
    wide = rule("score", network=("a.com:443", "b.com:443"), storage=True, keep_state=True)
    wide, io = replace(wide, secrets=True), rule(messages.IO_FUNCTION, entry=False)
    tenant = Tenant(wide, io)
    tenant.authority = b"a certificate"
    first, receipt = tenant.app, tenant.deploy(host).invoke("score", EVENT).receipt
    tenant.rules, tenant.version = (replace(wide, **narrower), io), 2
    with refused("wider network, storage, state, secret or entry rights"):
        receipt.verify(tenant.app, test_root=chip().root)
    tenant.previous = first
    for _ in range(2):
        assert receipt.verify(tenant.app, test_root=chip().root).stages == (wide,)
        tenant.previous, tenant.version = tenant.app, tenant.version + 1


def test_retired_rights_leave_the_app_file_readable(tmp_path):
    tenant = Tenant()
    for version in range(1, 75):
        hosts = tuple(f"{'.'.join(['a' * 60] * 4)}.v{version}:{port}" for port in range(1, 64))
        tenant.rules, tenant.version = (rule("score", network=hosts),), version
        tenant.previous = tenant.app
    tenant.previous.save(tmp_path / "app")
    assert App.load(tmp_path / "app")._retired[0].network[0].endswith(".v73:1")


def test_a_failure_s_receipt_proves_no_result(host, tenant, client):
    host.handler = lambda data: (FAILED, data, b"")
    request = client.seal("score", 1)
    status, ran, _, output, logs, proofs = request._unseal(host.invoke(request.data))
    with refused("function failed"):
        request._check_receipts(proofs, status, ran, output, logs).verify(
            tenant.app, test_root=chip().root
        )


def test_a_later_format_is_named(receipt):
    with refused("its format is 'wallet/receipt-file/2'"):
        Receipt(bytes(receipt).replace(b"receipt-file/1", b"receipt-file/2"))


@pytest.fixture
def verify(tenant, receipt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    receipt.save("r")
    tenant.app.save("a")
    (tmp_path / "root").write_bytes(chip().root)

    def run(*options, **files):
        for option, data in files.items():
            name = f"{option}.cbor" if option == "output" else f"{option}.json"
            (tmp_path / name).write_bytes(data)
            options += (f"--{option}", name)
        return CliRunner().invoke(main, ["verify", "r", "--app", "a", *options])

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_command_says_what_was_proved(verify, tenant, encoding):
    text = json.dumps(EVENT, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    options = "--test-root", "root", "--function", "score"
    result = verify(*options, input=text.encode(encoding), output=b"\xf6")
    assert result.exit_code == 0, result.output
    for fact in (
        "EMULATED",
        "ran score",
        "in input.json",
        tenant.app.id,
        rule("score").function.hex(),
    ):
        assert fact in result.output
    assert "NOT CHECKED" not in result.output


def test_the_command_says_what_was_not_proved(verify, tenant):
    assert verify("--test-root", "root").output.count("NOT CHECKED") == 3
    tenant.version = 2
    tenant.app.save("a")
    assert "EARLIER than the app file's 2; the same code" in verify("--test-root", "root").output
    tenant.previous, tenant.rules = tenant.app, (replace(rule("score"), function=bytes(48)),)
    tenant.app.save("a")
    assert "lists as RETIRED" in verify("--test-root", "root").output
    assert verify("--test-root", "root", "--exact").exit_code == 1


def test_the_command_names_the_io_trustlet(host, verify):
    io = rule(messages.IO_FUNCTION, entry=False)
    tenant = Tenant(rule("score", secrets=True), io)
    tenant.authority = b"a certificate"
    tenant.deploy(host).invoke("score", 1).receipt.save("r")
    tenant.app.save("a")
    assert f"wallet.io {io.zygote.hex()}" in verify("--test-root", "root").output


def test_the_command_refuses(verify):
    for result, why in (
        (verify(), "root"),
        (verify("--test-root", "root", input=b"2"), "another input"),
        (verify("--test-root", "root", input=b"{"), "input.json is not JSON"),
        (verify("--test-root", "root", input=b"[" * 100_000), "nested too deeply"),
        (verify("--test-root", "root", "--app", "r"), "app file refused"),
    ):
        assert (result.exit_code, why in result.output) == (1, True), result.output
