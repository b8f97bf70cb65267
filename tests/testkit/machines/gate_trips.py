"""Has a hostile host interrupt the real gate at chosen instructions.

The gate runs under the self-test's firmware, whose program in ring 3 takes each way into the gate
and checks its registers afterwards (selftest/src/trustlet.s).
"""

import functools
import re

from wallet._build import firmware
from wallet._system.tools import run

from testkit.machines.bare_vm import bare_vm
from testkit.machines.hostile_host import DISTURBED, termination

# abi/src/pal.rs. There RAX holds a value of the program's.
IN_RING_3 = (1 << 39) + 0x10


@functools.cache
def functions():
    """The addresses of the gate's instructions, and their text, by the name of their function."""
    listing = run("objdump", "-d", "-Mintel", "--no-show-raw-insn", firmware.locate().gate)
    parts = re.split(r"^\w+ <(.+)>:$", listing, flags=re.MULTILINE)[1:]
    instruction = re.compile(r"^(\w{16}):\t(?!.*nop|int3|xchg +ax,ax)(.+)$", re.MULTILINE)
    return {
        name: {
            int(address, 16): " ".join(text.split()) for address, text in instruction.findall(body)
        }
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }


def addresses(*names):
    return [address for name in names for address in functions()[name]]


def disturb(folder, commands):
    """Whether the program passed, and the addresses at which the host struck.

    The only other outcome is that the gate ends the VM, and tells the host nothing but why.
    """
    selftest = firmware.locate().folder / "selftest.igvm"
    with bare_vm(folder, selftest, cpus=1, commands=commands) as vm:
        verdict = vm.wait_for("monitor", r"(pass|fail) traps: .*\n")
    tripped = re.findall(r"tripped: vmpl=1 rip=(\w+)\n", vm.log("emulator"))
    if verdict:
        assert verdict[1] == "pass", verdict[0]
    else:
        assert termination(folder) == (1, DISTURBED)
        assert vm.log("monitor").endswith("selftest: start traps\n")
    return bool(verdict), [int(address, 16) for address in tripped]
