"""The machine's part of QEMU's command line, on either platform, and how that QEMU is started."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from wallet._build.firmware import locate
from wallet._node import snp
from wallet._node.settings import Settings
from wallet._system.tools import require


def check(settings: Settings) -> None:
    """Raise unless this machine has what the platform needs."""
    if not settings.emulated:
        snp.check(settings.qemu)
    require(settings.qemu)


def program(qemu: str) -> str:
    """A name for `qemu` that holds in any folder and with any PATH."""
    found = shutil.which(qemu)
    return os.path.abspath(found) if found else qemu


def command(settings: Settings, igvm: Path, folder: Path) -> list[str]:
    """Launches `igvm`, with its files in `folder`. Add serial ports, disks and a kernel."""
    # Imported here, so that a client of a node does not load what only a boot needs.
    from wallet._attestation.launch import for_host
    from wallet._emulator import machine_arguments

    cpus, memory, commands = settings.cpus, settings.memory, settings.emulator_commands
    if settings.direct_vmsa:
        contents = for_host(igvm.read_bytes(), cpus, direct_vmsa=True)
        (igvm := folder / "direct-vmsa.igvm").write_bytes(contents)
        commands = ("option direct-vmsa", *commands)
    if not settings.emulated:
        return [
            settings.qemu,
            *snp.machine_arguments(settings.qemu, igvm, cpus=cpus, memory=memory),
        ]
    arguments = machine_arguments(
        locate().emulator, igvm, cpus=cpus, memory=memory, folder=folder, commands=commands
    )
    return [settings.qemu, *arguments]


def start(
    command: Sequence[str], folder: Path, *, outlive: bool = False, inherit: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    """Run QEMU, which logs to `folder`. It ends with this thread, unless it is to `outlive` it."""
    if not outlive:
        # The kernel does this, so it holds even if we are killed with no chance to clean up.
        command = [require("setpriv"), "--pdeathsig", "KILL", *command]
    with (folder / "qemu.log").open("w") as log:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=inherit,
            start_new_session=True,  # or Ctrl-C would end it before it is drained
        )
