"""Runs test code inside a node's guest."""

import ast
import textwrap

from wallet._build import guest_kernel

from testkit import TESTS

# What a script gets from `probe`.
_PROBE = """
import fcntl, os, struct
if not os.path.exists("/dev/probe"):
    assert os.system("insmod probe.ko") == 0
_probe = os.open("/dev/probe", os.O_RDWR)
SCRATCH = int(open("/sys/module/probe/parameters/scratch").read())
def read_physical(address, length): return os.pread(_probe, length, address)
def write_scratch(data, offset=0): os.pwrite(_probe, data, offset)
def stray_read_faults(address):
    try:
        return bool(fcntl.ioctl(_probe, 0x400857B1, bytearray(struct.pack("<Q", address))))
    except OSError:
        return True
def ask_host(code, info_1, info_2, rax=0):
    request = bytearray(struct.pack("<4Q", code, info_1, info_2, rax))
    return fcntl.ioctl(_probe, 0x402057B2, request)
def svsm(protocol, call, rcx=0, rdx=0, r8=0, r9=0):
    registers = bytearray(struct.pack("<5Q", protocol << 32 | call, rcx, rdx, r8, r9))
    fcntl.ioctl(_probe, 0xC02857B0, registers)
    return struct.unpack("<5Q", registers)
"""


def python(node, script, copy=None):
    """The Python literal that `script` prints in the guest, in a copy of the folder `copy`."""
    done = node.run(["python3", "-c", textwrap.dedent(script)], copy)
    assert done.returncode == 0, done.stderr.decode()
    return ast.literal_eval(done.stdout.decode())


def probe(node, script):
    """As `python`, with the test-only kernel module loaded and the functions of _PROBE defined."""
    module = guest_kernel.module(TESTS / "vm/probe-kmod")
    return python(node, _PROBE + textwrap.dedent(script), module.parent)
