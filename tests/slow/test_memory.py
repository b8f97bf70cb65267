"""The largest messages, and a node whose memory is full."""

import hashlib
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from testkit.apps import write
from wallet import Client, OutcomeUnknown, Provider, Unavailable, WalletError, _node
from wallet._formats.api import MAX_ARCHIVE

LARGEST = (256 << 20) - 5  # CBOR adds five bytes
HOARDER = """import time
held = b"x" * (400 << 20)
def handler(seconds):
    time.sleep(seconds)
    return len(held) >> 20
"""


def deployed(node, folder, files):
    provider = Provider(write(folder / "app", files), test_root=node.test_root, keys=folder / "key")
    return Client(node.url, provider.deploy(node.url), node.test_root)


@pytest.mark.timeout(3600)
def test_a_request_and_a_reply_of_256_mib(node, tmp_path):
    files = {
        "wallet.toml": 'version = 1\n[functions.echo]\npath = "echo.py"\ntimeout = 900\n',
        "echo.py": "def handler(event):\n    return event\n",
    }
    data = (random.Random(0).randbytes((1 << 20) + 1) * 256)[:LARGEST]
    with deployed(node, tmp_path, files) as client:
        value = client.invoke("echo", data).value
        assert hashlib.sha256(value).digest() == hashlib.sha256(data).digest()
        with pytest.raises(WalletError, match="echo accepts 268435456"):
            client.invoke("echo", data + b".")


@pytest.mark.timeout(3600)
def test_a_function_at_the_size_limit_is_deployed_and_a_larger_one_is_not_built(node, tmp_path):
    files = {
        "wallet.toml": "version = 1\n[functions.f]\ntimeout = 900\n",
        "function.py": "import os\nhandler = lambda _: os.path.getsize('/function/model')",
    }
    model = write(tmp_path / "app", {"model": b""}) / "model"
    os.truncate(model, size := MAX_ARCHIVE - (64 << 10))
    with deployed(node, tmp_path, files) as client:
        os.truncate(model, MAX_ARCHIVE - 200)
        with pytest.raises(WalletError, match="over a function's limit of 512 MiB"):
            deployed(node, tmp_path, files)
        assert client.invoke("f", None).value == size
    Provider(tmp_path / "app", test_root=node.test_root, keys=tmp_path / "key").withdraw(node.url)


def test_a_full_node_evicts_idle_functions_and_then_is_busy(tmp_path):
    names = "abcde"
    tables = "".join(f'[functions.{name}]\npath = "hoarder.py"\n' for name in names)
    files = {"wallet.toml": f"version = 1\n{tables}", "hoarder.py": HOARDER}

    def outcome(name):
        try:
            return client.invoke(name, 60).value
        except (Unavailable, OutcomeUnknown) as error:
            return error

    with (
        _node.booted(_node.Settings(memory=2 << 30)) as node,
        deployed(node, tmp_path, files) as client,
    ):
        assert [client.invoke(name, 0).value for name in names] == [400] * 5
        with ThreadPoolExecutor(5) as pool:
            outcomes = list(pool.map(outcome, names))
        refused = [each for each in outcomes if each != 400]
        assert 0 < len(refused) < 5
        assert all(isinstance(each, Unavailable) and "busy" in str(each) for each in refused)
        assert client.invoke("a", 0).value == 400
