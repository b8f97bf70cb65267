"""wallet.toml, wallet.lock, prebuilt apps and zygote images open as commit 06ebe3b wrote them.

Never write these files again. init/ has what `wallet init` wrote. `wallet build --output` made the
lock file in project/ and prebuilt.tar.gz from project/, with made-up packages, and with zygotes of
three files over a LibOS of one instruction.
"""

import hashlib
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from testkit.apps import ECHO, read_archive, write
from wallet._artifacts import prebuilt
from wallet._artifacts.built import Declared
from wallet._attestation import Tcb
from wallet._build import debian, project
from wallet._build.lock import Lock
from wallet._formats.manifest import CHUNK_SIZE, read_manifest

RELEASED = Path(__file__).parents[2] / "released"
MONITOR = b"\xab" * 48
NETWORK = ["*.example.org:443", "api.example.com:443"]
SECRET = Declared("API_KEY", "EXAMPLE_KEY", None, ("api.example.com:443",), ("header",), ("x-key",))
STEPS = [("score", 0), ("greet", 1), ("score", 1), ("greet", 2, 3)]
# The first digits of the function's and the zygote's measurements, as that build printed them.
MEASURED = {
    "score": ("47a24c1ea3b4aa66", "f9c1fab5cb218540"),
    "greet": ("e3c918f71f0209ae", "dcc06d215295cb65"),
    "kept": ("f7597ba7c331ee82", "f9c1fab5cb218540"),
}


def steps(app):
    (chain,) = app.chains
    return [(step.function, *step.inputs) for step in chain.steps]


def test_the_wallet_toml_of_init(tmp_path):
    shutil.copy(RELEASED / "init/wallet.toml", write(tmp_path, {"function.py": ECHO}))
    (source,) = project.load(tmp_path).functions
    assert (source.name, source.handler) == ("hello", "function.handler")
    assert (source.settings.memory, source.settings.timeout) == (1 << 30, 300)


def test_a_wallet_toml_keeps_its_settings():
    app = project.load(RELEASED / "project")
    score, greet, kept = (source.settings for source in app.functions)
    expected = {
        "debian": ["libgomp1"],
        "preload": ["json"],
        "include": ["a.key"],
        "exclude": ["*.md"],
        "network": NETWORK,
        "storage": True,
        "secrets": ["API_KEY"],
        "memory": 512 << 20,
        "timeout": 2.5,
        "max_request": 1 << 20,
        "max_reply": 2 << 20,
        "max_object": 3 << 20,
        "processes": 4,
        "warmup": {"name": "Ada", "sizes": [1, 2]},
    }
    assert {key: getattr(score, key) for key in expected} == expected
    assert (greet.entry, greet.max_request) == (False, 16 << 20)
    assert kept.keep_state and kept.secret_input
    assert (steps(app), app.secrets) == (STEPS, (SECRET,))
    assert (app.limits.memory, app.limits.requests) == (2 << 30, 8)
    assert (app.platform.measurements, app.platform.product) == ((MONITOR,), "Genoa")
    assert app.platform.min_tcb == Tcb(snp=22, microcode=72)


def test_a_lock_file_still_pins_each_zygote_and_is_left_as_it_is(tmp_path, monkeypatch):
    folder = shutil.copytree(RELEASED / "project", tmp_path / "app")
    monkeypatch.setattr(debian, "resolve", lambda *_: pytest.fail("a zygote is resolved anew"))
    monkeypatch.setattr(debian, "updates", lambda *_: [])
    lock = Lock(folder / "wallet.lock", write=True, update=False)
    sources = project.load(folder).functions
    assert [source.runtime.name for source in sources] == ["python3.11", "nodejs18", "python3.11"]
    score, greet, kept = (lock.pins(source.recipe) for source in sources)
    assert [wheel.name for wheel in score.wheels] == ["example-one", "example-two"]
    assert [package.release for package in greet.npm] == ["@example/three@3.0.0"]
    assert [asdict(package) for package in kept.debian] == [
        {
            "name": "example-python",
            "version": "1:1.0-1+deb12u1",
            "sha256": hashlib.sha256(b"example-python").hexdigest(),
            "path": "pool/main/e/example-python/example-python_1.0-1+deb12u1_amd64.deb",
        }
    ]
    lock.save({source.name: source.runtime for source in sources})
    assert (folder / "wallet.lock").read_bytes() == (RELEASED / "project/wallet.lock").read_bytes()


def test_a_prebuilt_app_is_whole(old):
    with pytest.raises(prebuilt.Outdated) as refusal:
        prebuilt.load(old)
    app = refusal.value.app
    found = {n: (f.measurement, f.zygote.measurement) for n, f in app.functions.items()}
    assert {name: tuple(m.hex()[:16] for m in both) for name, both in found.items()} == MEASURED
    score, greet, kept = app.functions.values()
    assert (score.memory, score.timeout, score.processes) == (512 << 20, 2.5, 4)
    assert (score.request, score.reply, score.object) == (1 << 20, 2 << 20, 3 << 20)
    assert (list(score.network), score.storage, score.secrets) == (NETWORK, True, ("API_KEY",))
    assert (greet.entry, greet.secrets, kept.keep_state, kept.secrets) == (False, None, True, ())
    assert read_archive(score.archive)["function.py"][1] == ECHO.encode()
    assert (steps(app), app.secrets.declared) == (STEPS, (SECRET,))
    assert (app.limits.memory, app.limits.requests) == (2 << 30, 8)
    platform = app.platform
    assert (platform.monitors, platform.min_tcb) == ((MONITOR,), Tcb(snp=22, microcode=72))
    assert (platform.product, platform.chips, platform.waive) == ("Genoa", (), ())


def test_a_zygote_image_is_whole(old):
    (file,) = old.glob(f"{MEASURED['greet'][1]}*.zygote")
    with file.open("rb") as image:
        manifest = read_manifest(image)
    assert (manifest.measurement.hex(), manifest.image_size) == (file.stem, file.stat().st_size)
    body = file.read_bytes()[manifest.offset(0) :]
    assert all(
        manifest.matches(n, body[n * CHUNK_SIZE :][:CHUNK_SIZE]) for n in range(manifest.chunks)
    )
    files = read_archive(body)
    assert files.pop("usr/lib/wallet/libos")[1].rstrip(b"\0") == b"\x0f\x0b"
    assert files == {
        "bin/run": (0o100755, b"#!/bin/sh\n"),
        "etc/name": (0o100644, b"node"),
        "link": (0o120777, b"etc/name"),
    }
