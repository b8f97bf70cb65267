"""A key file, an app file and saved receipts open as commit 06ebe3b wrote them.

Never write these files again. Its provider deployed score as "first" and then as "second", beside
other and the chain of both, to its own protocol code under a made-up root. facts.json has the keys
that this code gave to score, for state by code with the newest first. Every key here is public.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from testkit.stand_ins.host_monitor import MONITOR, ZYGOTE, HostMonitor, chain, chip
from wallet import App, Client, Provider, Receipt, StaleApp, VerificationError
from wallet._artifacts.built import BuiltApp, BuiltFunction, Zygote
from wallet._attestation import Tcb
from wallet._client.app import Epochs
from wallet._formats import crypto
from wallet._formats.records import split
from wallet._provider.keys import Keys

FILES = Path(__file__).parents[2] / "released/deployed"
FACTS = json.loads((FILES / "facts.json").read_text())
OLD_MONITOR = crypto.digest(b"a released monitor")
# Each one's name, input, output, number of monitors, and the code of its first stage.
RECEIPTS = {
    "retired": ("score", {"n": 1}, {"n": 1}, 1, b"first"),
    "single": ("score", {"n": 1}, {"n": 1}, 1, b"second"),
    "chain": ("both", 1, {"other": {"score": 1}}, 2, b"second"),
}


def verify(name, app, **more):
    function, input, output, *_ = RECEIPTS[name]
    facts = {"function": function, "input": input, "output": output} | more
    return Receipt.load(FILES / f"{name}.receipt").verify(
        app, test_root=FILES / "root.der", **facts
    )


@pytest.fixture
def host():
    with HostMonitor() as monitor:
        yield monitor


@pytest.fixture
def provider(tmp_path, monkeypatch):
    monkeypatch.setenv("WALLET_HOME", str(tmp_path / "home"))
    (tmp_path / "wallet.toml").touch()
    shutil.copy(FILES / "wallet.app", tmp_path)
    Path(shutil.copy(FILES / "keys", tmp_path)).chmod(0o600)
    return Provider(tmp_path, test_root=chip().root, keys=tmp_path / "keys")


@pytest.fixture
def built(tmp_path):
    """The app with new code for score, on a new monitor."""
    (tmp_path / "image").touch()
    other = BuiltFunction(
        "other", Zygote(tmp_path / "image", ZYGOTE), b"other", True, 1 << 20, 1, 99, 99
    )
    functions = {
        "score": replace(other, name="score", archive=b"third", storage=True),
        "other": other,
    }
    return BuiltApp(functions, (MONITOR,), Tcb(), None, (chain("both", "score", "other"),))


def test_the_key_file_opens_and_is_not_changed_by_that(provider):
    keys = Keys(provider.keys)
    assert (keys.app.hex(), keys.storage_key.hex()) == (FACTS["id"], FACTS["storage_key"])
    assert crypto.public_bytes(keys.app_key) == App.load(provider.app_file)._policy.app_key
    assert (keys.epochs, keys.state_epochs) == ((0,), (0,))
    assert provider.keys.read_bytes() == (FILES / "keys").read_bytes()


def test_the_app_file_opens_whole():
    app = App.load(FILES / "wallet.app")
    assert (app.id, app.version, app.functions) == (
        FACTS["id"],
        FACTS["version"],
        ["score", "other", "both"],
    )
    assert (app.monitors, app._platform.min_tcb, app._platform.product) == (
        [OLD_MONITOR.hex()],
        Tcb(snp=8),
        "Milan",
    )
    # What every app allowed then.
    assert (app.public, app.logs, app._epochs) == (True, "caller", Epochs())
    for listed, code in ((app._policy.functions["score"], b"second"), (*app._retired, b"first")):
        assert (listed.function, listed.network, listed.storage) == (
            crypto.digest(code),
            ("example.com:443",),
            True,
        )
    assert bytes(app) == (FILES / "wallet.app").read_bytes()


@pytest.mark.parametrize("name", RECEIPTS)
def test_a_receipt_verifies_and_binds_what_it_did(name):
    app, (*_, monitors, code) = App.load(FILES / "wallet.app"), RECEIPTS[name]
    proved = verify(name, app)
    assert (len(proved.monitors), proved.stages[0].function) == (monitors, crypto.digest(code))
    assert (proved.retired, proved.caller, proved.rosters, proved.reads) == (
        name == "retired",
        None,
        (0,) * monitors,
        (),
    )
    for wrong in ("input", "output"):
        with pytest.raises(VerificationError, match=f"another {wrong}"):
            verify(name, app, **{wrong: 2})


def test_deploying_keeps_the_id_and_the_keys_of_what_is_stored(host, provider, built):
    def first_epoch(ring):
        return [each[8:].hex() for each in split(ring, 40, "ring") if not any(each[:8])]

    # Later deploys have only the files of the first to go by.
    for code in (b"third", b"fourth"):
        built.functions["score"] = replace(built.functions["score"], archive=code)
        app = provider.deploy(host, build=built)
        assert (app.id, app.version > FACTS["version"]) == (FACTS["id"], True)
        assert Client(host, app, chip().root).invoke("score", 1).value == 1
        assert [rule.earlier for rule in app._policy.rules] == [
            tuple(ZYGOTE + crypto.digest(old) for old in codes)
            for codes in ((b"second", b"first"), (b"other",))
        ]
        handle = host.handle(app._policy.app, "score")
        [storage] = host.ask("storage_keys", handle)
        assert [storage[:32].hex()] == first_epoch(storage[32:]) == [FACTS["storage_key"]]
        assert first_epoch(*host.ask("state_keys", handle, 1)) == [FACTS["state_by_name"]]
        assert first_epoch(*host.ask("state_keys", handle, 2)) == FACTS["state_by_code"]


@pytest.mark.parametrize("name", RECEIPTS)
def test_a_receipt_verifies_against_the_new_app_file_if_that_lists_its_monitor(
    host, provider, built, name
):
    with pytest.raises(VerificationError, match="measurement"):
        verify(name, provider.deploy(host, build=built))
    proved = verify(
        name, provider.deploy(host, build=replace(built, monitors=(MONITOR, OLD_MONITOR)))
    )
    assert (proved.earlier, proved.retired) == (True, True)


def test_who_follows_the_old_app_file_is_offered_the_new_one(host, provider, built):
    app = provider.deploy(host, build=built)
    client = Client(host, App.load(FILES / "wallet.app"), chip().root, follow=True)
    with pytest.raises(StaleApp, match=f"as it allows the monitor {MONITOR.hex()}"):
        client.invoke("score", 1)
    client.accept(client.offered)
    assert (bytes(client.app), client.invoke("score", 1).value) == (bytes(app), 1)
