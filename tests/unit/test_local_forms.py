"""Handlers under the fixture `unprotected_wallet`. tests/vm compares it with a trustlet."""

import datetime
import io
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import wallet
from pytest_wallet import unprotected_wallet  # noqa: F401
from wallet import FunctionError, Secret, WalletError, objects, secrets, state
from wallet._artifacts import secrets as declared
from wallet._local import runtime, vault
from wallet.testing import UnprotectedWallet

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


@pytest.fixture
def local(request):
    return request.getfixturevalue("unprotected_wallet")


def python(folder, *arguments):
    """Runs Python in `folder`, where Wallet's pytest plugin is registered as installing it does."""
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    info = folder / "site/wallet_faas-0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Name: wallet-faas\nVersion: 0\n")
    lines = (f"{name} = {module}\n" for name, module in points["pytest11"].items())
    (info / "entry_points.txt").write_text("[pytest11]\n" + "".join(lines))
    path = os.pathsep.join(map(str, (info.parent, ROOT / "pylib")))
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_examples_chains(local):
    picture = local.load(EXAMPLES / "objects/stages.py")
    stages = [picture.draw, picture.check, picture.measure]
    assert local.chain(stages, {"side": 100}) == {"pixels": 10_000, "brightest": 99, "darkest": 0}
    assert local.call(picture.draw, {"side": 2}) == b"\0\0\1\1"
    with pytest.raises(ValueError, match="the picture is empty"):
        local.chain(stages, {"side": 0})
    with pytest.raises(ValueError, match="0 to 1024 bytes"):
        local.chain(stages, {"side": 33}, max_object=1 << 10)

    essay = local.load(EXAMPLES / "essay/stages.py")
    stages = [essay.split, [essay.count, essay.commonest], essay.report]
    assert local.chain(stages, "To be, or not to be") == {
        "words": 6,
        "commonest": {"to": 2, "be": 2},
    }
    with pytest.raises(WalletError, match="not in a fan-out"):
        local.chain(stages[:2], "")


def test_the_example_shop(local, monkeypatch):
    local.secret("PASSWORD", "open sesame", ["compare"])
    local.secret(
        "SESSION_KEY", "a key for sessions, of 32 bytes or more", ["jwt-sign", "jwt-verify"]
    )
    local.secret("PAYMENT_KEY", "a key for payments")
    shop, sent = local.load(EXAMPLES / "secrets/shop.py"), []
    monkeypatch.setattr(shop, "urlopen", lambda request: sent.append(request) or io.StringIO("1"))

    assert local.call(shop.login, {"password": "guess"}) == {"error": "wrong password"}
    with pytest.raises(secrets.SecretError, match="cannot be what is checked"):
        local.call(shop.login, {"password": os.environ["PASSWORD"]})
    with pytest.raises(secrets.SecretError, match='of the caller lacks the operation "compare"'):
        local.call(shop.login, {"password": Secret("open sesame")})
    event = local.call(shop.login, {"password": Secret("open sesame", operations=["compare"])})

    assert local.call(shop.pay, event | {"cents": 5, "card": Secret("4242 4242")}) == 1
    card = json.loads(sent[0].data)["card"]
    assert card.startswith("wallet-input-") and local.reveal(card) == "4242 4242"
    assert local.reveal(sent[0].headers["Authorization"]) == "Bearer a key for payments"
    with pytest.raises(secrets.SecretError, match="not one of this request's"):
        local.call(shop.login, {"password": card})
    with pytest.raises(secrets.SecretError, match="not signed with this key"):
        local.call(shop.pay, {"token": event["token"][:-4] + "AAAA"})


def test_events_results_and_handlers_follow_a_trustlets_rules(local):
    async def described(event, context):
        return context.function_name, event

    assert local.call(described, (1, b"a")) == ["described", [1, b"a"]]
    with pytest.raises(WalletError, match="found set"):
        local.call(described, {1})
    with pytest.raises(FunctionError, match=r"result\['when'\] has the type datetime.date"):
        local.call(lambda _: {"when": datetime.date.min}, None)
    assert local.call(lambda view: view.readonly, memoryview(b"a")) is True


def test_an_object_is_given_up_at_output(local):
    def handler(event):
        id, _ = objects.input()
        objects.output(id)
        with pytest.raises(LookupError, match="handed over"):
            objects.get(id)

    assert local.call(handler, b"bytes") == b"bytes"
    assert local.call(handler, memoryview(b"object")) == b"object"


def test_state_is_in_clear_says_so_and_opens_only_for_its_function(local):
    sealed = local.call(lambda event: state.seal(event), b"the data", name="a")
    assert b"UNPROTECTED" in sealed and sealed.endswith(b"the data")
    assert local.call(lambda event: state.unseal(event), sealed, name="a") == b"the data"
    for name, given in (("b", sealed), ("a", sealed[:-1] + b"A")):
        with pytest.raises(state.IntegrityError):
            local.call(lambda event: state.unseal(event), given, name=name)


def test_nothing_lasts_from_one_test_to_the_next(tmp_path, monkeypatch):
    (tmp_path / "helper.py").write_text("import nosql\nseen = []\n")
    (tmp_path / "function.py").write_text("import helper\nfrom . import helper as same, storage\n")
    monkeypatch.setenv("KEPT", "the user's own")

    def surroundings():
        lists = (sys.path, sys.meta_path, sys.path_hooks)
        return os.getcwd(), dict(os.environ), *map(list, lists)

    before = surroundings()
    with UnprotectedWallet() as first:
        handle = first.secret("KEPT", "a first value", ["compare"])
        first.secret("NEW", "a second value")
        function = first.load(tmp_path / "function.py")
        assert function.helper is function.same and Path.cwd() == tmp_path
        function.helper.seen.append(1)
        function.storage.storage.get_instance().upload_stream("b", "k", io.BytesIO(b"1"), False)
        assert first.storage.sizes("b") == {"k": 1}
        sealed = state.seal(b"")
    assert surroundings() == before
    assert not {"function", "helper", "storage", "nosql", "_function"} & set(sys.modules)
    with pytest.raises(WalletError, match="only inside"):
        first.call(len, "")

    with UnprotectedWallet() as second:
        assert second.load(tmp_path / "function.py").helper.seen == []
        assert second.storage.sizes("b") == {}
        with pytest.raises(state.IntegrityError):
            state.unseal(sealed)
        with pytest.raises(secrets.SecretError, match="not one of this app's"):
            secrets.equal(handle, "a first value")
        with pytest.raises(WalletError, match="one at a time"), UnprotectedWallet():
            pass


@pytest.mark.parametrize(
    "use",
    [
        lambda: objects.create(1),
        lambda: state.seal(b""),
        lambda: secrets.equal("a", "a"),
        lambda: UnprotectedWallet().storage.sizes("bucket"),
    ],
)
def test_nothing_works_outside_a_test(use):
    with pytest.raises((PermissionError, RuntimeError), match="during a request") as raised:
        use()
    assert "unprotected_wallet" in raised.value.__notes__[0]


def test_the_interfaces_and_limits_are_the_real_ones(local):
    for name in runtime.api.__all__:
        here, real = getattr(wallet, name), getattr(runtime.api, name)
        assert here.__all__ == real.__all__ and "UNPROTECTED" in here.__doc__
        for member in real.__all__:
            own = getattr(here, member)
            assert getattr(own, "__wrapped__", own) is getattr(real, member)
    for limit in ("MAX_SECRETS", "MIN_VALUE", "MAX_VALUE"):
        assert getattr(vault, limit) == getattr(declared, limit)
    with pytest.raises(WalletError, match="8 to 16384 bytes"):
        local.secret("KEY", "short")
    with pytest.raises(WalletError, match="is not one of header"):
        local.secret("KEY", "long enough", ["sign"])


def test_a_trustlet_cannot_import_the_local_forms(tmp_path):
    program = f"""
import sys, pytest
sys.path.append({str(ROOT / "zygotes/python")!r})
import _wallet.bootstrap
_wallet.bootstrap.provide_wallet()
with pytest.raises(ImportError, match="this is a trustlet"):
    from wallet import state
"""
    python(tmp_path, "-c", program)


def test_the_manuals_tests_pass_without_posix(tmp_path):
    blocks = re.findall(
        r"(?s)```python\n# (\S+\.py)\n(.*?)```", (ROOT / "docs/testing.md").read_text()
    )
    for name, text in blocks:
        (tmp_path / name).write_text(text)
    (tmp_path / "examples").symlink_to(EXAMPLES)
    # pytest itself needs some of these on this system, so they go once it has started.
    (tmp_path / "conftest.py").write_text("""
import asyncio, mmap, os, socket, sys, urllib.request
sys.modules |= dict.fromkeys(["fcntl", "grp", "pty", "pwd", "resource", "termios"])
del mmap.MAP_PRIVATE, os.readv, os.writev, os.pread, os.statvfs, socket.AF_UNIX
""")
    tests = [name for name, _ in blocks if name.startswith("test_")]
    count = sum(text.count("def test_") for _, text in blocks)
    assert count and f"{count} passed" in python(tmp_path, "-m", "pytest", *tests)


def test_a_plain_import_gives_a_handler_what_it_has_in_a_trustlet(tmp_path):
    (tmp_path / "test_plain.py").write_text("""
import wallet

def test_plain(unprotected_wallet):
    assert wallet.state.unseal(wallet.state.seal(b"kept")) == b"kept"
    assert wallet.objects.__all__ and wallet.secrets.__all__
""")
    assert "1 passed" in python(tmp_path, "-m", "pytest")


def test_a_run_that_does_not_use_the_fixture_is_undisturbed(tmp_path):
    (tmp_path / "wallet.py").write_text("OWN = True\n")
    (tmp_path / "test_own.py").write_text("""
import importlib.util, sys

def test_own():
    assert [name for name in sys.modules if "wallet" in name] == ["pytest_wallet"]
    assert not importlib.util.find_spec("storage")
    from wallet import OWN
""")
    assert "1 passed" in python(tmp_path, "-m", "pytest")


def test_the_local_form_verifies_an_identity_providers_tokens(local):
    cases = json.loads((Path(__file__).parents[1] / "vectors/signatures.json").read_text())
    local.secret("SHORT", "k" * 31, ["jwt-sign"])

    def handler(event):
        for name, case in cases["public"].items():
            other = cases["public"]["ES384" if name == "ES256" else "ES256"]["token"]
            for key in (case["pem"], case["certificate"], case["jwk"], json.loads(case["set"])):
                assert secrets.verify_jwt(key, case["token"], "shop") == cases["claims"]
                with pytest.raises(secrets.SecretError, match="was not signed"):
                    secrets.verify_jwt(key, other, "shop")
        with pytest.raises(secrets.SecretError, match="too short"):
            secrets.sign_jwt(os.environ["SHORT"], {})
        return "checked"

    assert local.call(handler, None) == "checked"
