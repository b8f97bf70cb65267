"""Python reads and writes the same bytes as the Rust tests do."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

import cbor2
import pytest
from testkit.formats.intermediates import Opened
from testkit.stand_ins.host_monitor import rule
from wallet import App, Caller, Receipt, WalletError
from wallet._attestation.platform import WAIVERS
from wallet._client.app import issue
from wallet._client.channel import Channel
from wallet._client.evidence import Appraiser
from wallet._client.request import Draft, Request
from wallet._client.statement import verify_statement
from wallet._formats import crypto, messages
from wallet._formats.policy import Access, Policy
from wallet._formats.records import frame, unframe
from wallet._formats.routing import Route, bundle_id, route
from wallet._provider import journal, provisioning, roster
from wallet._provider.keys import Keys

LINES = (Path(__file__).parents[2] / "vectors/session.txt").read_text().splitlines()
V = {k: bytes.fromhex(v) for k, v in (x.split(" = ") for x in LINES if not x.startswith("#"))}
APP = App(V["app_file"])
SIGNER, APP_KEY = crypto.private_key(V["signer"]), crypto.private_key(V["app_key"])
EVENT, VALUE = cbor2.loads(V["input"]), cbor2.loads(V["output"])
RULE = rule("score", network=("example.com:443", "*.example.org:*"), storage=True)
CALLER = Caller(V["credential"])
WRAPPED = 145


@pytest.fixture
def appraiser():
    node = mock.Mock()
    node.certificates.return_value = [V["vcek"], V["intermediate"]]
    # The floor rises, and a recorded report cannot follow it.
    return Appraiser(node, replace(APP._platform, waive=WAIVERS), V["test_root"])


def remade(name, policy, entry, appraiser, monkeypatch):
    """The request with the secret of the vector `name`."""
    head, rest = unframe(V[name], "vector")
    secret, wrapped = V["channel_secret"], bytes(rest[:WRAPPED])
    monitor = appraiser.appraise(V["evidence"]) if name == "call" else None
    if not monitor:
        secret = crypto.unwrap(APP_KEY, crypto.digest(head), wrapped, "vector")
    monkeypatch.setattr(crypto, "wrap", lambda *_: wrapped)
    draft, schedule = Draft(policy, policy.plan(entry), EVENT, None), crypto.Schedule(secret, head)
    return Request(draft, schedule, appraiser, CALLER, monitor=monitor, receipt=True)


def test_key_file(tmp_path):
    vector = (Path(__file__).parents[2] / "vectors/keys.txt").read_text().splitlines()[-1]
    (file := tmp_path / "keys").touch(0o600)
    file.write_bytes(bytes.fromhex(vector))
    for _ in ("as released", "as saved again"):
        keys = Keys(file)
        assert crypto.private_bytes(keys.signer) == b"\1" * 48
        assert crypto.private_bytes(keys.app_key) == b"\2" * 48
        assert keys.storage_key == b"\3" * 32
        assert keys._version == 7
        keys.save()
    assert b"wallet/keys/2" in file.read_bytes()


def test_policy_and_app_file():
    keys = crypto.public_bytes(SIGNER), 1, crypto.public_bytes(APP_KEY)
    policy = Policy(*keys, (RULE,), access=Access(logs="provider"))
    assert (policy.record, policy.app) == (V["policy"], V["app_id"])
    assert bytes(issue(SIGNER, policy, APP._platform)) == V["app_file"]


@pytest.mark.parametrize(
    ("name", "version", "releases"),
    [
        ("roster", 1, (roster.Listed(APP._policy.digest, 1, (), APP._policy.access),)),
        ("withdrawal", 3, ()),
    ],
)
def test_rosters(name, version, releases, monkeypatch):
    signer, lineup = crypto.public_bytes(SIGNER), roster.Lineup(releases)
    found = roster.Roster.verify(V[name], signer)
    revoked = (bytes.fromhex(Caller(V["revoked_credential"]).id),)
    assert (found.version, found.revoked, found.open(APP_KEY)[0]) == (version, revoked, lineup)
    monkeypatch.setattr(roster, "os", mock.Mock(urandom=lambda _: found._keys["nonce"]))
    keys = APP_KEY, V["storage_keys"], V["state_keys"]
    assert (
        crypto.sign(SIGNER, roster.encode(signer, (version, version), lineup, revoked, *keys))
        == V[name]
    )


@pytest.mark.parametrize("name", ["provision", "roster", "withdrawal"])
def test_acknowledgements(appraiser, name):
    assert crypto.Signed(V[name], name).verify(crypto.public_bytes(SIGNER))
    monitor = appraiser.appraise(V["evidence"])
    assert monitor.verified.report.report_data == V["report_data"]
    serving = provisioning.confirm(V[f"{name}_acknowledgement"], monitor, V[name])
    assert serving == ((APP._policy.digest,) if name == "roster" else ())


def test_journal(appraiser):
    proof = messages.JOURNAL.decode(appraiser.open_proof(V["journal"], "journal")[1], "journal")
    assert (proof["nonce"], proof["app"], proof["count"]) == (V["nonce"], V["app_id"], 3)
    log_key = crypto.private_key(V["log_key"])
    keys = journal._Keys(crypto.unwrap(log_key, V["app_id"], proof["secret"], "journal"))
    for number, name in enumerate(["one_shot", "call", "bare_call"]):
        head, sealed = unframe(V[f"{name}_record"], "record")
        assert head == messages.RECORD.encode(app=V["app_id"], number=number.to_bytes(8))
        id = crypto.digest(unframe(V[name], name)[0])[:16].hex()
        entry = 1000, id, 0, "alice", CALLER.id, "score", 1, "ok", 0, "", V["logs"].decode()
        assert journal._open(keys.key(number), sealed) == entry


def test_bundle():
    head, body = unframe(V["bundle"], "bundle")
    assert crypto.open_stream(provisioning.body_key(APP_KEY, head), body, "bundle") == V["archive"]
    measurement = crypto.digest(V["archive"])
    stage, key = ("score", V["zygote"], measurement), crypto.digest(APP._policy.app_key)
    assert route(V["bundle"]) == Route(V["app_id"], *stage, bundle_id(key, *stage))


def test_statements(appraiser):
    zygote = verify_statement(V["zygote_statement"], V["nonce"], appraiser)
    function = verify_statement(V["function_statement"], V["nonce"], appraiser)
    assert (zygote.zygote, zygote.function) == (V["zygote"], None)
    assert (function.app, function.name, function.zygote) == (V["app_id"], "score", V["zygote"])
    assert function.function == crypto.digest(V["archive"])


def test_channel(appraiser, monkeypatch):
    monkeypatch.setattr(crypto, "generate_key", lambda: crypto.private_key(V["ephemeral_key"]))
    wrapped = messages.HELLO.decode(V["hello"], "hello")["pass"]
    monkeypatch.setattr(crypto, "wrap", lambda *_: wrapped)
    answers = {V["hello"]: V["welcome"], V["probe"]: V["state_open"], V["cancel"]: V["cancelled"]}
    node = mock.Mock(open_channel=answers.get)
    channel = Channel(node, appraiser.appraise(V["evidence"]), V["app_id"], CALLER)
    assert channel.cancel(2)
    assert (channel.secret, channel.is_open()) == (V["channel_secret"], True)
    answers[V["probe"]] = V["state_lost"]
    assert not channel.is_open()
    node.open_channel = mock.Mock()
    channel.close()
    node.open_channel.assert_called_once_with(V["close"])


@pytest.mark.parametrize("name", ["one_shot", "call"])
def test_request_reply_and_receipt(appraiser, name, monkeypatch):
    request = remade(name, APP._policy, "score", appraiser, monkeypatch)
    assert request.data == V[name]
    timeout = 1500 if name == "one_shot" else None
    channel = messages.PROBE.decode(V["probe"], "probe")["channel"] if name == "call" else None
    assert route(V[name]) == Route(
        V["app_id"], "score", policy=APP._policy.digest, timeout_ms=timeout, channel=channel
    )

    result = request.open(V[f"{name}_reply"])
    assert (result.value, result.logs.encode()) == (VALUE, b"")
    assert bytes(result.receipt) == V[f"{name}_receipt"]
    saved = Receipt(V[f"{name}_receipt"])
    proved = saved.verify(APP, input=EVENT, output=VALUE, test_root=V["test_root"])
    assert (proved.stages, proved.caller, proved.rosters) == ((RULE,), "alice", (1,))


def test_a_chain_across_monitors(appraiser, monkeypatch):
    app = App(V["chain_app_file"])
    request = remade("chain_one_shot", app._policy, "diamond", appraiser, monkeypatch)
    assert request.data == V["chain_one_shot"]
    assert route(V["chain_intermediate"]) == Route(
        V["app_id"], "diamond", policy=app._policy.digest, timeout_ms=1100, position=2
    )
    opened = Opened.of(V["chain_intermediate"], APP_KEY)
    assert (opened.values, opened.logs) == ([V["input"], V["output"]], V["logs"])
    assert opened.seal(APP_KEY) == V["chain_intermediate"]
    assert bytes(request.open(V["chain_reply"]).receipt) == V["chain_receipt"]
    proved = Receipt(V["chain_receipt"]).verify(
        app, input=EVENT, output=VALUE, test_root=V["test_root"]
    )
    assert [stage.name for stage in proved.stages] == list("abcd")


def test_a_reply_of_several_chunks():
    schedule = crypto.Schedule(V["channel_secret"], unframe(V["bare_call"], "call")[0])
    head = V["bare_call_reply_head"]
    outcome = messages.OUTCOME.encode(status=0, ran=1, public=150_000, output=150_000, logs=0)
    body = frame(outcome) + b"x" * 150_000
    reply = crypto.seal_stream(schedule.derive(b"reply" + crypto.digest(head)), body, frame(head))
    assert crypto.digest(reply) == V["bare_call_reply_digest"]


def test_network_patterns():
    lines = (Path(__file__).parents[2] / "vectors/patterns.txt").read_text("utf-8").splitlines()
    for verdict, pattern in (line.split("|") for line in lines if not line.startswith("#")):
        if verdict == "good":
            assert rule("score", network=(pattern,)).network == (pattern,)
        else:
            with pytest.raises(WalletError, match="is not HOST:PORT"):
                rule("score", network=(pattern,))
