"""The emulator on a newer QEMU than this machine's: Debian trixie's, unpacked into the cache.

WALLET_TEST_QEMU_SUITE names another suite of Debian's to take it from, such as sid.
"""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
from testkit.apps import wallet, write
from wallet import _node
from wallet._build import debian, firmware, guest_kernel
from wallet._build.cache import cached, content_key, prune
from wallet._node import machine
from wallet._system.tools import run

SUITE = os.environ.get("WALLET_TEST_QEMU_SUITE", "trixie")
HELLO = Path(__file__).parents[2] / "examples/hello.py"
SELFTEST_SECONDS = 300


@pytest.fixture(scope="module")
def root():
    packages = debian.resolve(SUITE, ["qemu-system-x86"])
    key = content_key(*(package.sha256 for package in packages))
    folder = cached("qemu", key, lambda folder: debian.unpack(packages, folder))
    prune(keep=folder)
    return folder


@pytest.fixture(scope="module")
def qemu(root, tmp_path_factory):
    """A program that runs that QEMU with its own libraries and ROMs, and not this machine's."""
    command = [*guest_kernel.loader(root), str(root / "usr/bin/qemu-system-x86_64")]
    command += ["-L", str(root / "usr/share/qemu")]
    program = tmp_path_factory.mktemp("qemu") / "qemu-system-x86_64"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    program.chmod(0o755)
    return str(program)


def test_it_is_qemu_10_0(qemu):
    version = re.match(r"QEMU emulator version (\d+)\.(\d+)", run(qemu, "--version"))
    found = int(version[1]), int(version[2])
    assert found == (10, 0) if SUITE == "trixie" else found >= (10, 0)


def test_a_function_runs_and_its_receipt_verifies(root, qemu, tmp_path):
    event = json.dumps({"name": "Ada"})
    with _node.booted(_node.Settings(qemu=qemu)) as node:
        assert f"{root.resolve()}/usr/bin/qemu" in Path(f"/proc/{node.pid}/maps").read_text()
        done = wallet(
            "run", HELLO, "--input", event, "--receipt", "r", "--name", node.name, cwd=tmp_path
        )
        assert json.loads(done.stdout) == {"greeting": "Hello, Ada!"}
        write(tmp_path, {"in.json": event, "out.json": done.stdout})
        check = ["--app", "r.app", "--input", "in.json", "--output", "out.json"]
        wallet("verify", "r", *check, "--test-root", node.test_root, cwd=tmp_path)


def test_every_check_of_the_selftest_firmware_passes(qemu, tmp_path):
    igvm = firmware.locate().igvm.with_name("selftest.igvm")
    command = [
        *machine.command(_node.Settings(qemu=qemu, memory=2 << 30), igvm, tmp_path),
        *("-display", "none", "-no-reboot", "-no-user-config"),
        *("-serial", "null", "-serial", f"file:{tmp_path}/monitor.log"),
    ]
    with machine.start(command, tmp_path) as process:
        try:
            process.wait(SELFTEST_SECONDS)
        finally:
            process.kill()
    log = "\n".join(path.read_text(errors="replace") for path in tmp_path.glob("*.log"))
    started = re.findall(r"selftest: start (\S+)", log)
    assert "selftest: done" in log, log
    assert started and re.findall(r"selftest: pass (\S+):", log) == started, log
