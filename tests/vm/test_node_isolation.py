"""The RMP stops the guest's kernel from reading the monitor, a zygote or a trustlet.

The test plays the host to find the pages: the emulator does not encrypt memory, so a page is
known by a marker that only its owner can hold.
"""

import hashlib
import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from elftools.elf.elffile import ELFFile
from testkit.guest import kernel
from testkit.machines.hostile_host import find, readers
from testkit.machines.in_guest import probe
from wallet import Client, Provider, VerificationError
from wallet._build.firmware import locate
from wallet._emulator import Control
from wallet._node import logs

READ, WRITE = 1, 2
# Python puts this path together as it starts. No file holds it, and the guest's is elsewhere.
ZYGOTE_MARKER = b"/var/lang/lib/python3.13/encodings/__pycache__/utf_8.cpython-313.pyc"
HANDLER = """
import hashlib, time
def handler(event):
    secret, seconds = event
    marker = hashlib.sha384(secret).digest()
    time.sleep(seconds)
    return marker
"""


@pytest.fixture(scope="module")
def remote(node):
    with node.remote() as opened:
        yield opened


@pytest.fixture
def deployed(node, remote, tmp_path):
    """The provider and a client of an app."""
    (tmp_path / "hold.py").write_text(HANDLER)
    provider = Provider(tmp_path / "hold.py", keys=tmp_path / "app.key", test_root=node.test_root)
    app = provider.deploy(remote)
    with Client(remote, app, test_root=node.test_root) as client:
        yield provider, client


def read(node, address, length=8):
    """What the guest's kernel reads at `address`, or None if the read never completes."""
    return probe(node, kernel.Kernel.try_to_read, address, length)


def assert_stopped(node, address):
    """Returns VMPL-1's permissions on the page."""
    page = address - address % 4096
    entry = Control(node.folder).command("page", page)
    assert entry["private"] and entry["validated"] and entry["vmpl2"] == 0
    assert read(node, address) is None
    logged = rf"violation: no permission: cpu=. vmpl=2 access=read address={page:#x} rip=0x"
    assert re.search(logged, logs.read(node, "emulator"))
    return entry["vmpl1"]


def test_a_guest_page_is_found_and_read_in_the_same_way(node):
    address, marker = probe(node, kernel.leave_marker)
    assert address in find(node, marker)
    assert read(node, address, 32) == marker


def test_a_monitor_page_cannot_be_read(node):
    with locate().monitor.open("rb") as file:
        entry_point = ELFFile(file)["e_entry"]
    assert assert_stopped(node, entry_point) == 0


def test_a_zygote_page_cannot_be_read(node, remote, deployed):
    provider, client = deployed
    remote.evict("zygotes")
    assert not find(node, ZYGOTE_MARKER)
    # A bundle that the monitor refuses leaves the zygote loaded and nothing else.
    remote.add_function(provider.build().functions["hold"][:-1])
    with pytest.raises(VerificationError, match="bundle"):
        client.invoke("hold", b"")
    assert [remote.status()[kind] for kind in ("zygotes", "functions")] == [1, 0]

    address = find(node, ZYGOTE_MARKER)[0]
    assert assert_stopped(node, address) & READ
    # Linux's own reads past the end of a page must fault, which it survives, rather than hang.
    assert probe(node, kernel.stray_reads, address) == (True, False)


def test_a_trustlet_page_cannot_be_read(node, deployed):
    secret = secrets.token_bytes(32)
    marker = hashlib.sha384(secret).digest()
    began = time.monotonic()
    assert not find(node, marker)
    probe(node, kernel.scratch_address)
    # The trustlet must live through a few such steps, however slow this machine is.
    seconds = 3 + 4 * (time.monotonic() - began)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(deployed[1].invoke, "hold", [secret, seconds])
        while not (addresses := find(node, marker)):
            assert not reply.done(), reply.result()
            time.sleep(1)
        assert assert_stopped(node, addresses[0]) & WRITE
        assert addresses[0] in find(node, marker), "the trustlet ended before it was read"
    assert reply.result().value == marker


def test_the_monitor_wipes_what_it_frees(node):
    marker = secrets.token_bytes(32)
    with node.remote() as remote, pytest.raises(VerificationError):
        # The monitor copies it to its heap, and refuses it without reading that far.
        remote.load_policy(bytes(100_000) + marker + bytes(100_000))
    # Any copy that is left is the guest's own.
    assert all(readers(node, address) for address in find(node, marker))
