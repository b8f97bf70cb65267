"""What the host of an emulated node sees: its memory, its logs, and how it ended."""

import re
import time

from wallet._emulator import Control
from wallet._node import logs

MIB, GIB = 1 << 20, 1 << 30
# The sets and codes of `Reason` in monitor/snp/src/msr_protocol.rs.
PANIC, REFUSED, UNUSABLE, PAGE_TAKEN, DISTURBED = (0, 0), (7, 1), (7, 2), (7, 3), (7, 4)
WRONG_VERSION, LACKS_FEATURES = (0, 1), (0, 2)
# emulator/core/src/config.rs. Below SPARE the emulator keeps what silicon would, such as registers.
LOW_MEMORY, RESERVED, SPARE = 256 * MIB, 4 * GIB, 8 * GIB - 512 * MIB


def termination(folder):
    """The VMPL that asked the host to end the VM, and its reason."""
    log = (folder / "emulator.log").read_text()
    found = re.search(r"asked for termination \(set (\d+), reason (\d+)\): cpu=\d+ vmpl=(.)", log)
    assert found, log
    assert "panic" not in (folder / "monitor.log").read_text(errors="replace")
    return int(found[3]), (int(found[1]), int(found[2]))


def wait_for_log(node, source, text):
    deadline = time.monotonic() + 120
    while text not in logs.read(node, source):
        assert time.monotonic() < deadline, logs.read(node, source)
        time.sleep(0.05)


def find(node, marker):
    """The host addresses of `marker`, wherever no 2 MiB boundary splits it.

    The emulator does not encrypt. For the guest's RAM they are also the guest's addresses.
    """
    with open(f"/proc/{node.pid}/maps") as maps:
        spans = [[int(bound, 16) for bound in line.split()[0].split("-")] for line in maps]
    ram = next(start for start, end in spans if end - start == node.memory + RESERVED)
    found, piece = [], 2 * MIB
    with (
        open(f"/proc/{node.pid}/mem", "rb") as memory,
        open(f"/proc/{node.pid}/pagemap", "rb") as pagemap,
    ):
        # QEMU's memory lies at address 0, and the rest of it from 4 GiB on.
        end = 4 * GIB + RESERVED + node.memory - LOW_MEMORY
        for address in [*range(0, LOW_MEMORY, piece), *range(SPARE, end, piece)]:
            offset = address if address < LOW_MEMORY else address - 4 * GIB + LOW_MEMORY
            pagemap.seek((ram + offset) // 4096 * 8)
            if not any(flags & 0xC0 for flags in pagemap.read(piece // 4096 * 8)[7::8]):
                continue  # neither in memory nor swapped out, so never touched
            memory.seek(ram + offset)
            hits = re.finditer(re.escape(marker), memory.read(piece))
            found += [address + hit.start() for hit in hits]
    return found


def readers(node, address):
    """Who besides the monitor and VMPL-1 could read the host page at `address` on silicon."""
    entry = Control(node.folder).command("host-page", address - address % 4096)
    if not entry["private"]:
        return {"host", "guest"}
    return {"guest"} if entry["vmpl2"] or entry["vmpl3"] else set()
