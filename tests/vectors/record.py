"""Records session.txt anew: `PYTHONPATH=tests python tests/vectors/record.py`.

Only a new format calls for that. The files in tests/released must keep opening as they are.
"""

from dataclasses import replace
from pathlib import Path
from unittest import mock

import cbor2
from testkit.stand_ins.host_monitor import (
    MANIFEST,
    RETURNED,
    ZYGOTE,
    HostMonitor,
    Tenant,
    appraiser,
    archive,
    chain,
    chip,
    rule,
)
from wallet._client import request as requests
from wallet._client.channel import Channel
from wallet._client.request import Draft
from wallet._formats import crypto, messages
from wallet._formats.policy import AppLimits
from wallet._formats.records import unframe

HEADER = """\
# One session of docs/protocol.md, as NAME = HEX. Every key here is public: use none of them.
# Byte n of the monitor's randomness is the first of SHA-384(n as 8 big-endian bytes).
# The app is private, its provider reads its logs, and its roster revokes `revoked_credential`.
# The guest's clock says 1000 ms, as does each request. Each record is of a run that took 0 ms.
# The reply to bare_call has an output of 150,000 times "x", and is given by its hash.
# The chain_* vectors start again with the same monitor, from its evidence. Their policy gives logs
# to callers, and has the chain a, [b, c], d. After a has returned `input` and b `output`, and
# 400 ms, it is handed on.
# The secrets_* vectors go on from there. Their policy gives score secrets, and the app 1 MiB.
"""
NOW_MS = 1000


def record(node, twin):
    listed = rule("score", network=("example.com:443", "*.example.org:*"), storage=True)
    tenant = Tenant(listed, public=False, logs="provider")
    caller, tenant.revoked = tenant.caller("alice"), [tenant.caller("mallory")]
    nonce, event = bytes(range(32)), {"b": 1, "a": b"\0"}
    policy, output, logs = tenant.policy, cbor2.dumps([0.5, "ok"]), b"printed\n"
    yield "test_root", chip().root
    yield "intermediate", chip().intermediate
    yield "vcek", chip().signer
    yield "nonce", nonce
    yield "report_data", node.ask("report_data", nonce)[0]
    evidence = node.attest_monitor(nonce)
    yield "report", messages.EVIDENCE.decode(evidence, "evidence")["report"]
    yield "evidence", evidence
    monitor = appraiser(node).appraise(evidence)

    yield "signer", crypto.private_bytes(tenant.signer)
    yield "app_key", crypto.private_bytes(tenant.key)
    yield "log_key", crypto.private_bytes(tenant.log_key)
    yield "storage_keys", tenant.storage_keys
    yield "state_keys", tenant.state_keys
    yield "credential", bytes(caller)
    yield "revoked_credential", bytes(tenant.revoked[0])
    yield "app_id", policy.app
    yield "manifest", MANIFEST
    yield "zygote", ZYGOTE
    yield "archive", archive("score")
    yield "policy", policy.record
    yield "app_file", bytes(tenant.app)
    provision = tenant.provision(node, monitor)
    yield "provision", provision
    yield "provision_acknowledgement", node.load_policy(provision)
    yield "roster", (roster := tenant.roster())
    yield "roster_acknowledgement", node.load_policy(roster)
    bundle = tenant.bundle(policy.rules[0])
    yield "bundle", bundle
    node.add_function(bundle)
    yield "zygote_statement", node.ask("attest_zygote", nonce, ZYGOTE)[0]
    yield (
        "function_statement",
        node.ask("attest_function", nonce, node.handle(policy.app, "score"))[0],
    )

    ephemeral = crypto.generate_key()
    with mock.patch.object(crypto, "generate_key", return_value=ephemeral):
        spy = mock.Mock(wraps=node)
        answers = []
        spy.open_channel.side_effect = lambda m: answers.append(node.open_channel(m)) or answers[0]
        channel = Channel(spy, monitor, policy.app, caller)
    yield "ephemeral_key", crypto.private_bytes(ephemeral)
    yield "hello", spy.open_channel.call_args.args[0]
    yield "welcome", answers[0]
    yield "channel_secret", channel.secret
    probe = messages.PROBE.encode(channel=channel.id)
    yield "probe", probe
    yield "close", messages.CLOSE.encode(channel=channel.id)
    yield "state_open", node.open_channel(probe)

    yield "input", cbor2.dumps(event)
    yield "output", output
    yield "logs", logs
    node.handler = lambda _: (RETURNED, output, logs)
    draft, timed = (Draft(policy, policy.plan("score"), event, limit) for limit in (None, 1.5))
    for name, request in (
        ("one_shot", timed.one_shot(appraiser(node), caller)),
        ("call", draft.call(appraiser(node), channel, 0, True)),
    ):
        reply = node.invoke(request.data)
        yield name, request.data
        yield f"{name}_record", node.records(policy.app, 0)[-1]
        yield f"{name}_reply", reply
        yield f"{name}_receipt", bytes(request.open(reply).receipt)
    node.handler = lambda _: (RETURNED, b"x" * 150_000, logs)
    request = draft.call(appraiser(node), channel, 1, False)
    reply = node.invoke(request.data)
    yield "bare_call", request.data
    yield "bare_call_record", node.records(policy.app, 0)[-1]
    yield "bare_call_reply_head", unframe(reply, "reply")[0]
    yield "bare_call_reply_digest", crypto.digest(reply)
    yield "revoked_one_shot", draft.one_shot(appraiser(node), tenant.revoked[0]).data
    yield "anonymous_one_shot", draft.one_shot(appraiser(node), None).data
    yield "cancel", (cancel := messages.CANCEL.encode(channel=channel.id, sequence=2))
    yield "cancelled", node.open_channel(cancel)
    yield "query", (query := messages.QUERY.encode(app=policy.app, nonce=nonce))
    yield "journal", node.journal(query)

    tenant.version = 2
    yield "update", tenant.provision(node, monitor)
    yield "update_roster", tenant.roster()
    yield "withdrawal", (withdrawal := tenant.withdrawal())
    yield "withdrawal_acknowledgement", node.load_policy(withdrawal)
    yield "state_lost", node.open_channel(probe)

    tenant.rules = tuple(rule(name, entry=False) for name in "abcd")
    tenant.chains = (chain("diamond", "a", ["b", "c"], "d"),)
    tenant.access = replace(tenant.access, logs="caller")
    twin.ask("attest", nonce, messages.EVIDENCE.decode(evidence, "evidence")["report"])
    provision = tenant.provision(twin, monitor)
    twin.load_policy(provision)
    yield "chain_app_file", bytes(tenant.app)
    yield "chain_provision", provision
    yield "chain_roster", (roster := tenant.roster())
    twin.load_policy(roster)
    draft = Draft(tenant.policy, tenant.policy.plan("diamond"), event, 1.5)
    request = draft.one_shot(appraiser(twin), caller)
    yield "chain_one_shot", request.data
    results = {"a": (cbor2.dumps(event), b""), "b": (output, logs)}
    twin.stage = lambda name, _: (RETURNED, *results.get(name, (output, b"")))
    twin.spent_ms, message = 400, request.data
    for answer, rules in (("intermediate", tenant.rules[:2]), ("reply", tenant.rules[2:])):
        for each in rules:
            yield f"chain_bundle_{each.name}", (bundle := tenant.bundle(each))
            twin.add_function(bundle)
        yield f"chain_{answer}", (message := twin.invoke(message))
    yield "chain_receipt", bytes(request.open(message).receipt)

    io = rule(messages.IO_FUNCTION, entry=False)
    tenant.rules, tenant.chains = (replace(listed, secrets=True), io), ()
    tenant.version, tenant.limits, tenant.authority = 4, AppLimits(1 << 20), b"a certificate"
    yield "secrets_provision", (provision := tenant.provision(twin, monitor))
    twin.load_policy(provision)
    tenant.secrets = {
        "token": {"value": "hunter2", "hosts": ["example.com"], "operations": [], "headers": []}
    }
    yield "secrets_roster", (roster := tenant.roster())
    twin.load_policy(roster)
    yield "secrets_io_bundle", tenant.bundle(io)
    twin.add_function(tenant.bundle(tenant.rules[0]))
    handle = twin.handle(policy.app, "score")
    yield "secrets_handles", twin.ask("handles", handle)[0]
    draft = Draft(tenant.policy, tenant.policy.plan("score"), event, None)
    request = draft.one_shot(appraiser(twin), caller)
    yield "secrets_one_shot", request.data
    twin.open(request.data, handle)
    yield "secrets_briefing", twin.ask("briefing", handle)[0]


if __name__ == "__main__":
    clock = mock.patch.object(requests, "time", mock.Mock(time_ns=lambda: NOW_MS * 10**6))
    with HostMonitor(seed=0) as node, HostMonitor(seed=0) as twin, clock:
        node.now_ms = twin.now_ms = lambda: NOW_MS
        lines = [f"{name} = {value.hex()}\n" for name, value in record(node, twin)]
    Path(__file__).with_name("session.txt").write_text(HEADER + "".join(lines))
