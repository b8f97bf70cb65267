"""Stored objects, items and sealed state open as the code of commit 06ebe3b wrote them.

Never write these files again. storage.tar.gz is a node's folder for `APP` under `KEY`. Each file in
state/ was sealed by the runtime in its name, with the default binding or by name. state/app/ has a
made-up app's key file and app file after two releases, and what its two functions sealed by default
in each, under the keys that the monitor of that commit gave them.
"""

import shutil
import tarfile
from pathlib import Path

import pytest
from testkit.functions.storage_calls import RUNTIMES, call, run
from testkit.stand_ins.host_monitor import MONITOR, ZYGOTE, HostMonitor, chip
from testkit.stand_ins.storage import direct_store, file_of, for_the_harness, ring
from wallet import Provider
from wallet._artifacts.built import BuiltApp, BuiltFunction, Zygote
from wallet._attestation import Tcb
from wallet._provider import builder
from wallet._sealed_store.objects import Objects
from wallet._sealed_store.sealing import IntegrityError
from wallet._sealed_store.tables import Tables

RELEASED = Path(__file__).parents[2] / "released"
FILES = {"letters/é.txt": b"Dear Ann", "long": bytes(range(256)) * 256}
ITEM = ("t", ("user", "ann"), ("n", 1))
FIELDS = {"user": "ann", "n": 1, "count": 7, "raw": b"\0", "price": 1.5}
CODE_KEY, NAME_KEY = b"c" * 32, b"n" * 32
KEPT = [b"kept by python", b"kept by node"]
both = pytest.mark.parametrize("runtime", RUNTIMES)


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(RELEASED / "storage.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def sealed(name):
    return (RELEASED / "state" / name).read_bytes()


def test_the_provider_reads_objects_and_items(folder):
    objects = Objects(direct_store(folder))
    assert {key: objects.download_stream("b", key) for key in objects.sizes("b")} == FILES
    assert Tables(direct_store(folder)).query(*ITEM[:2]) == [FIELDS]


def test_an_objects_version_is_below_any_new_one_and_cannot_be_changed(folder):
    objects, file = Objects(direct_store(folder)), file_of(folder, "long")
    assert objects.version("b", "long") == "0" * 14 + file.read_bytes()[8:17].hex()
    file.write_bytes(file.read_bytes()[:8] + bytes(9) + file.read_bytes()[17:])
    with pytest.raises(IntegrityError):
        objects.version("b", "long")


@both
def test_a_function_reads_and_changes_them(runtime, folder):
    objects = Objects(direct_store(folder))
    versions = {key: objects.version("b", key) for key in FILES}
    with for_the_harness(folder) as options:
        *results, written = run(
            runtime,
            options,
            *(call("files.read", "b", key) for key in FILES),
            call("files.version", "b", "long"),
            call("tables.query", *ITEM[:2]),
            call("tables.increment", *ITEM, "count"),
            call("files.write", "b", "long", b"new", if_version=versions["long"]),
        )
    assert results == [*([FILES[k], versions[k]] for k in FILES), versions["long"], [FIELDS], 8]
    assert objects.read("b", "long", at_least=versions["long"]) == (b"new", written)
    assert Tables(direct_store(folder)).get(*ITEM) == FIELDS | {"count": 8}


def unsealed(runtime, folder, kind, *bind, code=CODE_KEY, earlier=(), epoch=0):
    """What each runtime had sealed, or why it does not open."""
    keys = {"state-0": ring({9: bytes(32), epoch: code}), "state-1": ring({epoch: NAME_KEY})}
    keys["state-2"] = b"".join(ring({0: key}) for key in earlier)
    calls = [call("state.unseal", sealed(f"{by}-{kind}"), *bind) for by in RUNTIMES]
    with for_the_harness(folder, keys) as options:
        return run(runtime, options, *calls)


@both
def test_sealed_state_opens_in_the_same_code(runtime, tmp_path):
    for case in (["default"], ["default", "code"], ["name"], ["name", "name"]):
        assert unsealed(runtime, tmp_path, *case) == KEPT


@both
def test_sealed_state_opens_in_a_later_release_that_lists_the_earlier_one(runtime, tmp_path):
    others = [bytes([number]) * 32 for number in range(63)]
    later = {"code": b"l" * 32, "earlier": [*others, CODE_KEY]}
    assert unsealed(runtime, tmp_path, "default", **later) == KEPT
    for refused in (
        unsealed(runtime, tmp_path, "default", "code", **later),
        unsealed(runtime, tmp_path, "default", code=b"l" * 32, earlier=others),
        unsealed(runtime, tmp_path, "name", epoch=1),
    ):
        assert all(each.startswith("IntegrityError: this state was changed") for each in refused)


def test_sealed_state_outlasts_an_upgrade_and_the_releases_after_it(tmp_path, monkeypatch):
    def build(*_, **__):
        zygote, code = Zygote(tmp_path / "wallet.toml", ZYGOTE), next(releases)
        functions = {n: BuiltFunction(n, zygote, code, True, 1 << 20, 1.5, 9, 9) for n in RUNTIMES}
        return BuiltApp(functions, (MONITOR,), Tcb(), None)

    shutil.copytree(RELEASED / "state/app", tmp_path, dirs_exist_ok=True)
    (tmp_path / "app.keys").chmod(0o600)
    (tmp_path / "wallet.toml").touch()
    releases = iter([b"third", b"fourth"])
    monkeypatch.setattr(builder, "build", build)
    provider = Provider(tmp_path, test_root=chip().root, keys=tmp_path / "app.keys")
    with HostMonitor() as host:
        provider.deploy(host, rotate_key=True)
        app = provider.deploy(host, retire_earlier=True)
        for own, other in (RUNTIMES, RUNTIMES[::-1]):
            handle = host.handle(app._policy.app, own)
            keys = {
                f"state-{n}": host.ask("state_keys", handle, n.to_bytes(8))[0] for n in range(3)
            }
            cases = (
                [f"{own}-first"],
                [f"{own}-second"],
                [f"{other}-first"],
                [f"{own}-first", "code"],
            )
            calls = [call("state.unseal", sealed(f"app/{name}"), *bind) for name, *bind in cases]
            with for_the_harness(tmp_path, keys) as options:
                first, second, *refused = run(own, options, *calls)
            assert (first, second) == (f"{own}'s first".encode(), f"{own}'s second".encode())
            assert all("a function of another code" in each for each in refused)
