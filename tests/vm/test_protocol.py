"""The protocol end to end, with the monitor at VMPL-0 and functions in trustlets."""

import asyncio
import os
import random
from unittest import mock

import pytest
from testkit.apps import wallet, write
from testkit.calls import sealed_call
from testkit.formats.amd_evidence import changed
from wallet import (
    AsyncClient,
    Client,
    FunctionError,
    Provider,
    Receipt,
    VerificationError,
    WalletError,
    _node,
)
from wallet._formats.manifest import read_manifest
from wallet._node import logs

FILES = {
    "wallet.toml": """version = 1
logs = "caller"
[functions.echo]
path = "echo.py"
[functions.small]
path = "echo.py"
max_reply = "1K"
""",
    "echo.py": """def handler(event):
    print("handling", str(event)[:40])
    if isinstance(event, dict) and "fail" in event:
        raise KeyError(event["fail"])
    while event == "spin":
        pass
    return event
""",
}


def provider_of(folder, node):
    return Provider(write(folder / "app", FILES), test_root=node.test_root, keys=folder / "a.key")


@pytest.fixture(scope="module")
def remote(node):
    with node.remote() as remote:
        yield remote


@pytest.fixture(scope="module")
def provider(node, tmp_path_factory):
    return provider_of(tmp_path_factory.mktemp("protocol"), node)


@pytest.fixture(scope="module")
def app(provider, remote):
    yield provider.deploy(remote)
    provider.withdraw(remote)


@pytest.fixture
def client(node, app):
    with Client(node.url, app, node.test_root) as client:
        yield client


def sample(data, count):
    """Copies of `data` with one byte changed: the first, the last, and `count` others."""
    places = [0, len(data) - 1, *random.Random(0).sample(range(len(data)), count)]
    return [changed(data, place) for place in places]


def test_values_logs_and_receipts_by_channel_and_one_shot(node, remote, app, client):
    event = {"z": b"\0\xff", "a": [None, 0.1, -(2**70), "é"], "big": os.urandom(200_000)}
    request = client.seal("echo", event)
    for result in (client.invoke("echo", event), request.open(remote.invoke(request.data))):
        assert list(result.value.items()) == list(event.items())
        assert result.logs.startswith("handling {'z'")
        proved = result.receipt.verify(app, input=event, output=event, test_root=node.test_root)
        assert proved.monitor.emulated
    bare = client.invoke("echo", 1, receipt=False)
    assert (bare.value, bare.receipt) == (1, None)


def test_concurrent_calls_share_a_channel(node, app):
    async def gather():
        async with AsyncClient(node.url, app, node.test_root, concurrency=4) as client:
            return await asyncio.gather(*(client.invoke("echo", n) for n in range(12)))

    assert [result.value for result in asyncio.run(gather())] == list(range(12))


def test_an_exception_reaches_only_the_caller(node, remote, client):
    marker = os.urandom(8).hex()
    request = client.seal("echo", {"fail": marker})
    reply = remote.invoke(request.data)
    with pytest.raises(
        FunctionError, match=rf"(?s)Traceback.*line 4.*KeyError: '{marker}'"
    ) as caught:
        request.open(reply)
    assert marker in caught.value.logs
    seen = [request.data.decode("latin-1"), reply.decode("latin-1")]
    seen += [logs.read(node, source) for source in logs.SOURCES]
    assert not [text for text in seen if marker in text or "KeyError" in text]


def test_the_caller_s_timeout_and_the_reply_limit_hold(client):
    with pytest.raises(FunctionError, match="the monitor stopped echo"):
        client.invoke("echo", "spin", timeout=0.5)
    with pytest.raises(FunctionError, match=r"the monitor stopped small.*limit"):
        client.invoke("small", bytes(1024))
    assert client.invoke("small", bytes(1021)).value == bytes(1021)


def test_a_changed_request_or_reply_is_refused_and_a_request_runs_once(remote, client):
    call = sealed_call(client, "echo", 1)
    for request in (client.seal("echo", 1), call):
        for data in [*sample(request.data, 12), request.data[:-1]]:
            with pytest.raises(WalletError, match="request"):
                remote.invoke(data)
        reply = remote.invoke(request.data)
        for data in sample(reply, 12):
            with pytest.raises(VerificationError, match=r"^reply refused"):
                request.open(data)
        assert request.open(reply).value == 1
        with pytest.raises(VerificationError, match="replay"):
            remote.invoke(request.data)


def test_a_changed_bundle_is_refused(remote, provider, client):
    bundle = provider.build().functions["small"]
    head = 2 + int.from_bytes(bundle[:2])
    for place in (head - 1, head, len(bundle) - 1):
        remote.add_function(changed(bundle, place))
        with pytest.raises(VerificationError, match="function bundle refused"):
            client.invoke("small", 1)
    remote.add_function(bundle)
    assert client.invoke("small", 1).value == 1


def test_a_changed_or_withdrawn_policy_is_refused(node, remote, tmp_path):
    provider, spy = provider_of(tmp_path, node), mock.Mock(wraps=remote)
    provider.deploy(spy)
    provision, roster = (call.args[0] for call in spy.load_policy.call_args_list)
    for data in (*sample(provision, 6), *sample(roster, 6)):
        with pytest.raises(VerificationError, match="policy refused"):
            remote.load_policy(data)
    provider.withdraw(remote)
    for message in (provision, roster):
        with pytest.raises(VerificationError, match="its withdrawal"):
            remote.load_policy(message)


def test_a_receipt_outlives_its_monitor_and_its_code(node, remote, tmp_path):
    provider, receipt = provider_of(tmp_path, node), tmp_path / "receipt"
    root = write(tmp_path, {"root.pem": node.test_root.read_bytes()}) / "root.pem"
    with _node.booted() as other, other.remote() as doomed:
        spy = mock.Mock(wraps=doomed)
        build = provider.build()
        # This node has no zygote yet, so it also shows that a changed one is refused.
        with build.zygotes["echo"].open("rb") as file:
            manifest = read_manifest(file)
        image = changed(build.zygotes["echo"].read_bytes(), manifest.offset(0))
        doomed.add_zygote(write(tmp_path, {"image": image}) / "image", manifest.measurement)
        with pytest.raises(VerificationError, match="zygote"):
            provider.deploy(spy)
        client = Client(doomed, provider.deploy(spy), root)
        client.invoke("echo", {"n": 1}).receipt.save(receipt)

    with pytest.raises(VerificationError, match="another monitor"):
        remote.load_policy(*spy.load_policy.call_args_list[0].args)
    write(tmp_path / "app", {"echo.py": "def handler(event):\n    return 2\n"})
    app = provider.deploy(remote, rotate_key=True)
    assert Client(remote, app, root).invoke("echo", 1).value == 2
    provider.withdraw(remote)

    value = write(tmp_path, {"value.json": '{"n": 1}'}) / "value.json"
    options = ["--app", provider.app_file, "--test-root", root, "--input", value, "--output", value]
    assert "lists as RETIRED" in wallet("verify", receipt, *options).stdout
    for data in sample(receipt.read_bytes(), 12):
        with pytest.raises(VerificationError, match=r"^receipt refused"):
            Receipt(data).verify(app, test_root=root)
