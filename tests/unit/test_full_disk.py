"""A command that cannot write says so, and leaves nothing half-written."""

import os
import resource
import subprocess

import pytest
from testkit.apps import WALLET, wallet, write
from testkit.homes import own_home
from wallet._build import guest_image
from wallet._node import tenants


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    return own_home(tmp_path / "home", monkeypatch)


def with_room_for(size, *arguments):
    """The last line of a command which must fail, as no file can grow past `size` bytes."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return wallet(*arguments, status=1, preexec_fn=limit).stderr.splitlines()[-1]


def to_full_output(*arguments, unbuffered=""):
    with open("/dev/full", "w") as full:
        options = {"env": os.environ | {"PYTHONUNBUFFERED": unbuffered}, "text": True}
        done = subprocess.run([WALLET, *arguments], stdout=full, stderr=subprocess.PIPE, **options)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize("size", [20, 500])
def test_init_leaves_whole_files_only_and_can_be_run_again(tmp_path, size):
    whole, app = tmp_path / "whole", tmp_path / "app"
    wallet("init", whole)
    assert "cannot write" in with_room_for(size, "init", app)
    assert all(file.read_text() == (whole / file.name).read_text() for file in app.iterdir())
    wallet("init", app)
    assert (app / "wallet.toml").read_text() == (whole / "wallet.toml").read_text()


def test_tenant_add_keeps_the_tenants(home):
    tenants_before = wallet("tenant", "add", "ada") and tenants.load()
    files_before = set(home.iterdir())
    assert "cannot write the list of tenants" in with_room_for(50, "tenant", "add", "bob")
    assert (tenants.load(), set(home.iterdir())) == (tenants_before, files_before)


def test_a_token_that_cannot_be_shown_does_not_replace_the_old_one():
    before = wallet("tenant", "add", "ada") and tenants.load()
    assert "standard output: No space left" in to_full_output("tenant", "add", "ada")
    assert tenants.load() == before


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("line", ["--help", "--version", "up --help", "measure"])
def test_a_full_standard_output_is_one_line_of_error(line, unbuffered):
    assert to_full_output(*line.split(), unbuffered=unbuffered).endswith("No space left on device")


@pytest.mark.parametrize("size", [0, 100])
def test_up_leaves_no_part_of_a_node(home, size):
    guest_image.build()
    assert "File too large" in with_room_for(size, "up")
    assert {file.name for file in (home / "nodes/default").iterdir()} == {"alive", "claim"}


def test_up_does_not_wait_for_a_log_that_cannot_be_written(home, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk of the test's own needs user namespaces")
    guest_image.build()
    (nodes := home / "nodes").mkdir()
    script = f"#!/bin/sh\nsleep 1; cat /dev/zero >'{nodes}/filler'; exec sleep 60\n"
    (qemu := write(tmp_path, {"qemu": script}) / "qemu").chmod(0o755)
    on_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m x "$0" && exec "$@"']
    command = [*on_small_disk, nodes, WALLET, "up", "--qemu", qemu]
    done = subprocess.run(command, capture_output=True, text=True, timeout=40)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "its logs cannot be written" in done.stderr and "No space left" in done.stderr
