"""Records session.txt anew: `PYTHONPATH=tests python tests/vectors/record.py`.

Only a new format calls for that. The released formats' vectors must keep passing as they are.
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
from wallet._client.channel import Channel
from wallet._client.request import Draft
from wallet._formats import crypto, messages
from wallet._formats.policy import AppLimits
from wallet._formats.records import unframe

HEADER = """\
# One session of docs/protocol.md, as NAME = HEX. Every key here is public: use none of them.
# Byte n of the monitor's randomness is the first of SHA-384(n as 8 big-endian bytes).
# The reply to bare_call has an output of 150,000 times "x", and is given by its hash.
# The chain_* vectors start again with the same monitor, from its evidence. Their policy has the
# chain a, [b, c], d. After a has returned `input` and b `output`, and 400 ms, it is handed on.
# The secrets_* vectors go on from there. Their policy gives score secrets, and the app 1 MiB.
"""


def record(node, twin):
    listed = rule("score", network=("example.com:443", "*.example.org:*"), storage=True)
    tenant, nonce, event = Tenant(listed), bytes(range(32)), {"b": 1, "a": b"\0"}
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
    yield "storage_key", tenant.storage_key
    yield "state_key", tenant.state_key
    yield "app_id", policy.app
    yield "manifest", MANIFEST
    yield "zygote", ZYGOTE
    yield "archive", archive("score")
    yield "policy", policy.record
    yield "app_file", bytes(tenant.app)
    provision = tenant.provision(node, monitor)
    yield "provision", provision
    yield "provision_acknowledgement", node.load_policy(provision)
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
        channel = Channel(spy, monitor, policy.app)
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
    draft = Draft(policy, "score", event, None)
    for name, request in (
        ("one_shot", Draft(policy, "score", event, 1.5).one_shot(appraiser(node))),
        ("call", draft.call(appraiser(node), channel, True)),
    ):
        reply = node.invoke(request.data)
        yield name, request.data
        yield f"{name}_reply", reply
        yield f"{name}_receipt", bytes(request.open(reply).receipt)
    node.handler = lambda _: (RETURNED, b"x" * 150_000, logs)
    request = draft.call(appraiser(node), channel, False)
    reply = node.invoke(request.data)
    yield "bare_call", request.data
    yield "bare_call_reply_head", unframe(reply, "reply")[0]
    yield "bare_call_reply_digest", crypto.digest(reply)

    tenant.version = 2
    yield (
        "update",
        tenant.provision(node, monitor),
    )
    yield "withdrawal", tenant.withdrawal(3)
    yield "withdrawal_acknowledgement", node.load_policy(tenant.withdrawal(3))
    yield "state_lost", node.open_channel(probe)

    tenant.rules = tuple(rule(name, entry=False) for name in "abcd")
    tenant.chains = (chain("diamond", "a", ["b", "c"], "d"),)
    twin.ask("attest", nonce, messages.EVIDENCE.decode(evidence, "evidence")["report"])
    provision = tenant.provision(twin, monitor)
    twin.load_policy(provision)
    yield "chain_app_file", bytes(tenant.app)
    yield "chain_provision", provision
    request = Draft(tenant.policy, "diamond", event, 1.5).one_shot(appraiser(twin))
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
    yield "secrets_io_bundle", tenant.bundle(io)
    twin.add_function(tenant.bundle(tenant.rules[0]))
    handle = twin.handle(policy.app, "score")
    yield "secrets_handles", twin.ask("handles", handle)[0]
    request = Draft(tenant.policy, "score", event, None).one_shot(appraiser(twin))
    yield "secrets_one_shot", request.data
    twin.open(request.data, handle)
    yield "secrets_briefing", twin.ask("briefing", handle)[0]


if __name__ == "__main__":
    with HostMonitor(seed=0) as node, HostMonitor(seed=0) as twin:
        lines = [f"{name} = {value.hex()}\n" for name, value in record(node, twin)]
    Path(__file__).with_name("session.txt").write_text(HEADER + "".join(lines))
