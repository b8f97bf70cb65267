"""`wallet run`, from source to verified results."""

import json
import re
from pathlib import Path

import pytest
from testkit.apps import ECHO, wallet, write
from wallet import Client, Provider, VerificationError
from wallet._formats.manifest import read_manifest
from wallet._provider import builder

EXAMPLES = Path(__file__).parents[2] / "examples"


def results(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def inputs(*events):
    return [part for event in events for part in ("--input", json.dumps(event))]


def test_each_input_gets_a_result_and_a_receipt_and_a_failure_stops_nothing(node, tmp_path):
    source = """
        calls = []
        def handler(event):
            calls.append(print("dividing by", event))
            return {"calls": len(calls), "value": 12 // event, "raw": b"\\xff"}
    """
    write(tmp_path, {"divide.py": source, "events": "0\n4\n", "in.json": "4"})
    arguments = ["divide.py", *inputs(2), "--input-file", "events", "--receipt", "r"]
    done = wallet("run", *arguments, "--name", node.name, status=1, cwd=tmp_path)
    assert results(done) == [{"calls": 1, "value": v, "raw": {"$base64": "/w=="}} for v in (6, 3)]
    assert "dividing by 0\nwallet: request 2 of 3 failed" in done.stderr
    assert '"/function/divide.py", line 5, in handler' in done.stderr
    assert "ZeroDivisionError" in done.stderr
    assert "platform  emulated" in done.stderr
    measurement = builder.build(tmp_path / "divide.py").functions["divide"].measurement
    assert f"function  {measurement.hex()}" in done.stderr

    assert not (tmp_path / "r.2").exists()
    write(tmp_path, {"out.json": done.stdout.splitlines()[1]})
    check = ["--app", "r.app", "--input", "in.json", "--output", "out.json"]
    check += ["--test-root", node.test_root]
    wallet("verify", "r.3", *check, cwd=tmp_path)
    assert "another input" in wallet("verify", "r", *check, status=1, cwd=tmp_path).stderr
    for source in ("monitor", "emulator", "guest", "agent"):
        log = wallet("logs", source, "--name", node.name).stdout
        assert "ZeroDivisionError" not in log
        assert "dividing" not in log


def test_a_timeout_ends_one_request_only(node, tmp_path):
    write(tmp_path, {"function.py": "def handler(event):\n    while event: pass\n    return 7"})
    done = wallet("run", tmp_path, *inputs(1, 0), "--timeout", 3, "--name", node.name, status=1)
    assert results(done) == [7]
    assert re.search("request 1 of 2 failed:\n[|] .* past its deadline", done.stderr)


def test_a_failed_import_reaches_the_caller(node, tmp_path):
    write(tmp_path, {"function.py": "import absent"})
    done = wallet("run", tmp_path, "--name", node.name, status=1)
    assert done.stdout == ""
    assert "ModuleNotFoundError: No module named 'absent'" in done.stderr


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            {"function.py": ECHO, "requirements.txt": "--no-index\nnumpy"},
            "requirements.txt: .*numpy was not found",
        ),
        ({"function.py": "\ndef handler(event)"}, "(?s)line 2.*SyntaxError: expected ':'"),
        ({"function.py": "def main(event): 1"}, r"function.py has no function handler\(event\)"),
        (
            {"function.py": "def handler(event): return {'a': {1}}"},
            r"not serialisable: result\['a'\] has the type set",
        ),
        (
            {"index.js": "", "package.json": '{"dependencies": {"mustache": "0.0.0-none"}}'},
            "package.json: npm says: .*No matching version found for mustache",
        ),
        ({"index.js": "\nexports.handler = (a b) => 1"}, "(?s)index.js:2.*SyntaxError"),
        ({"index.mjs": "\nexport const handler = (a b) => 1"}, "(?s)index.mjs:2.*SyntaxError"),
        ({"index.js": "exports.main = () => 1"}, r"index.js exports no function handler\(event\)"),
        (
            {"index.js": "exports.handler = () => exports.a = exports"},
            "not serialisable: it holds itself",
        ),
    ],
)
def test_a_common_mistake_gets_a_short_message_with_its_cause(node, tmp_path, files, cause):
    path = write(tmp_path, files) / (next(iter(files)) if len(files) == 1 else "")
    done = wallet("run", path, "--name", node.name, status=1)
    message = re.search(r"(?ms)^(Error: |wallet: request 1 of 1 failed:\n)(.*)", done.stderr)[2]
    assert done.stdout == ""
    assert re.search(cause, message)
    assert len(message.splitlines()) <= 6


def test_no_two_requests_or_imports_share_random_numbers(node, tmp_path):
    source = """
        import random, ssl, uuid, numpy.random
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
        def draw():
            key = X25519PrivateKey.generate().private_bytes_raw()
            tokens = [each.hex() for each in (ssl.RAND_bytes(8), key, uuid.uuid4().bytes)]
            normals = [random.gauss(), numpy.random.normal()]  # which draw one ahead
            return [random.random(), numpy.random.random(), *tokens, *normals]
        AT_IMPORT = draw()
        def handler(event):
            return [AT_IMPORT, draw()]
    """
    config = 'version = 1\n[functions.f]\npreload = ["numpy.random", "ssl"]'
    files = {"function.py": source, "wallet.toml": config}
    write(tmp_path, files | {"requirements.txt": "numpy>=2\ncryptography"})
    runs = [results(wallet("run", tmp_path, *inputs(1, 2), "--name", node.name)) for _ in range(2)]
    draws = [draw for first, second in runs for draw in (*first, second[1])]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [6] * 7


def test_the_examples_run(node):
    done = wallet("run", EXAMPLES / "hello.py", *inputs({"name": "Ada"}), "--name", node.name)
    assert results(done) == [{"greeting": "Hello, Ada!"}]
    scoring = [EXAMPLES / "scoring", "--name", node.name]
    assert "score, sample" in wallet("run", *scoring, status=2).stderr
    done = wallet("run", *scoring, "--function", "score", *inputs({"income": 80, "debt": 10}))
    assert results(done) == [{"score": 0.858}]
    assert set(results(wallet("run", *scoring, "--function", "sample"))[0]) == {"income", "debt"}


def test_a_debian_package_brings_its_program(node, tmp_path):
    source = """
        import subprocess
        def handler(event):
            return subprocess.check_output(["sed", "s/a/b/"], input=event, text=True)
    """
    config = 'version = 1\n[functions.f]\ndebian = ["sed"]'
    write(tmp_path, {"function.py": source, "wallet.toml": config})
    assert results(wallet("run", tmp_path, *inputs("cat"), "--name", node.name)) == ["cbt"]


@pytest.mark.parametrize("part", ["manifest", "chunk"])
def test_one_changed_byte_of_the_zygote_is_refused(node, tmp_path, part):
    # A zygote of its own, so that the node does not hold a good copy already.
    config = f'version = 1\n[functions.f]\npreload = ["{"csv" if part == "chunk" else "cmd"}"]'
    folder = write(tmp_path / "app", {"function.py": ECHO, "wallet.toml": config})
    provider = Provider(folder, test_root=node.test_root, keys=tmp_path / "key")
    good = provider.build().zygotes["f"]
    with good.open("rb") as file:
        manifest = read_manifest(file)
    image = bytearray(good.read_bytes())
    image[len(manifest.data) - 1 if part == "manifest" else manifest.offset(0) + 9999] ^= 1
    bad = write(tmp_path, {"bad": bytes(image)}) / "bad"

    with node.remote() as remote:
        with pytest.raises(VerificationError, match="zygote"):
            remote.add_zygote(bad, manifest.measurement)
            Client(remote, provider.deploy(remote), node.test_root).invoke("f", 1)
        assert Client(remote, provider.deploy(remote), node.test_root).invoke("f", 1).value == 1
        provider.withdraw(remote)
