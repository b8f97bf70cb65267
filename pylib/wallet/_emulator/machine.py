"""QEMU's arguments for a machine that runs an IGVM file under the emulator.

The addresses and the launch file are those of emulator/core/src/config.rs.
"""

import os
import struct
from collections.abc import Sequence
from pathlib import Path

from wallet._emulator.chain import test_chain, write_secret
from wallet._emulator.control import FIFO_NAME
from wallet._errors import WalletError

_MIB = 1 << 20
_GIB = 1 << 30
_MAX_CPUS = 64
_MAX_MEMORY = 256 * _GIB
_HPET_TIMERS = 24
# OVMF has all RAM below 4 GiB validated and zeroed at boot; Linux accepts the rest as it needs it.
_LOW_MEMORY = 256 * _MIB
_RESERVED_MEMORY = 4 * _GIB
_LAUNCH_FILE_ADDRESS = 4 * _GIB + 31 * _MIB
_IGVM_ADDRESS = 4 * _GIB + 32 * _MIB
_MAX_IGVM_SIZE = 96 * _MIB
_LAUNCH_HEADER = struct.Struct("<8s7Q64s48s")
# 64 KiB that end in the reset vector: a far jump to the emulator's trampoline at 0x8000.
_BIOS = bytes(0xFFF0) + bytes.fromhex("ea 0080 0000").ljust(16, b"\0")
_CPU = [
    "max",
    "phys-bits=48",  # must exceed the C-bit's position
    "-vaes",  # QEMU 7.2's 256-bit VAESENC reads the low lane for both
    "-x2apic",  # the emulator sends its kicks through the memory-mapped APIC
    "-la57,-pku,-pks,-mpx,-monitor",  # state and instructions that the emulator does not switch
    "-erms,-fsrm",  # QEMU runs REP MOVSB a byte at a time
]


def machine_arguments(
    emulator: Path,
    igvm: Path,
    *,
    cpus: int,
    memory: int,
    folder: Path,
    commands: Sequence[str] = (),
    low_memory: int = _LOW_MEMORY,
) -> list[str]:
    """The arguments, for a guest of `memory` bytes. Add serial ports, disks and a kernel.

    `folder` gets the files that they name, the control channel and emulator.log. `commands` are
    options, and control commands to carry out before the guest starts. `low_memory` of the guest's
    memory, at most half of it, lies at address 0.
    """
    if not 1 <= cpus <= _MAX_CPUS:
        raise WalletError(f"the emulator runs 1 to {_MAX_CPUS} vCPUs, not {cpus}")
    if not 2 * low_memory <= memory <= _MAX_MEMORY or memory % (2 * _MIB):
        raise WalletError(
            f"the emulator takes {2 * low_memory // _MIB} MiB to 256 GiB of memory "
            f"in steps of 2 MiB, not {memory / _MIB:g} MiB"
        )
    igvm_size = igvm.stat().st_size
    if not 0 < igvm_size <= _MAX_IGVM_SIZE:
        raise WalletError(f"{igvm} is empty or larger than {_MAX_IGVM_SIZE // _MIB} MiB")

    bios, launch_file = folder / "emulator.bios", folder / "emulator.launch"
    bios.write_bytes(_BIOS)
    write_secret(
        launch_file, _launch_file(cpus, low_memory, memory - low_memory, igvm_size, commands)
    )
    for end in ("in", "out"):
        fifo = folder / f"{FIFO_NAME}.{end}"
        fifo.unlink(missing_ok=True)
        os.mkfifo(fifo, 0o600)

    options = [
        ("-accel", "tcg,thread=multi"),
        ("-M", f"q35,smm=off,max-ram-below-4g={low_memory},memory-backend=ram"),
        ("-cpu", ",".join(_CPU)),
        ("-smp", str(cpus + 1)),  # the emulator parks the first
        # Unreserved, since the guest and the emulator touch only a part of it.
        ("-object", f"memory-backend-ram,id=ram,size={memory + _RESERVED_MEMORY},reserve=off"),
        ("-bios", str(bios)),
        ("-global", "hpet.msi=on"),
        ("-global", f"hpet.timers={_HPET_TIMERS}"),
        ("-device", f"loader,file={_value(emulator)}"),
        ("-device", f"loader,file={_value(launch_file)},addr={_LAUNCH_FILE_ADDRESS},force-raw=on"),
        ("-device", f"loader,file={_value(igvm)},addr={_IGVM_ADDRESS},force-raw=on"),
        ("-chardev", f"file,id=emulator-log,path={_value(folder / 'emulator.log')}"),
        ("-device", "isa-debugcon,iobase=0xe9,chardev=emulator-log"),
        ("-device", "isa-debug-exit,iobase=0xf4,iosize=1"),
        ("-chardev", f"pipe,id=emulator-control,path={_value(folder / FIFO_NAME)}"),
        ("-device", "isa-serial,index=3,chardev=emulator-control"),
    ]
    return ["-nodefaults", *(word for option in options for word in option)]


def _launch_file(cpus: int, low: int, high: int, igvm_size: int, commands: Sequence[str]) -> bytes:
    chain = test_chain()
    certificates = chain.certificate_table()
    script = "\n".join(commands).encode()
    sizes = low, high, igvm_size, len(certificates), len(script)
    header = _LAUNCH_HEADER.pack(
        b"SNPEMUL3", cpus, *sizes, chain.tcb(), chain.chip_id(), chain.vcek_scalar()
    )
    return header + certificates + script


def _value(path: Path) -> str:
    """A path inside one of QEMU's comma-separated options."""
    return str(path).replace(",", ",,")
