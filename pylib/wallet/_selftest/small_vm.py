"""Boots selftest.igvm as a VM of its own, which has no kernel and holds no secret."""

import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wallet._build.firmware import CHECKOUT, locate
from wallet._errors import WalletError
from wallet._node import Settings, machine
from wallet._node.logs import printable
from wallet._node.qemu import escaped
from wallet._node.settings import MEMORY_RANGE
from wallet._selftest.transcript import DONE, Transcript

SILENCE_SECONDS = 30.0
_LIMIT_SECONDS = 300
_POLL_SECONDS = 0.05


def boot(settings: Settings, silence: float = SILENCE_SECONDS) -> Transcript:
    """Run it as `settings` would launch a node, until it ends or says nothing for `silence` s."""
    machine.check(settings)
    igvm = locate().folder / "selftest.igvm"
    if not igvm.is_file():
        raise WalletError(f"{igvm} is not built: run `make` in {CHECKOUT}")
    with tempfile.TemporaryDirectory(prefix="wallet-selftest-") as name:
        folder = Path(name)
        command = [
            *machine.command(replace(settings, cpus=2, memory=MEMORY_RANGE.start), igvm, folder),
            *("-display", "none", "-no-reboot", "-no-user-config"),
            *("-chardev", f"file,id=firmware,path={escaped(folder)}/firmware.log"),
            *("-serial", "null", "-serial", "chardev:firmware"),
        ]
        with machine.start(command, folder) as process:
            try:
                ending = _watch(process, folder, silence)
                status = process.poll()
            finally:
                process.kill()
        return Transcript(
            firmware=_read(folder, "firmware"),
            qemu=_read(folder, "qemu"),
            emulator=_read(folder, "emulator") if settings.emulated else None,
            status=status,
            ending=ending,
        )


def _watch(process: subprocess.Popen[bytes], folder: Path, silence: float) -> str:
    """Wait until there is no more to learn, and say why."""
    started = heard = time.monotonic()
    seen = ""
    while True:
        with suppress(subprocess.TimeoutExpired):
            return f"QEMU ended with status {process.wait(_POLL_SECONDS)}"
        log, now = _read(folder, "firmware"), time.monotonic()
        if log != seen:
            seen, heard = log, now
        # QEMU may only pause a VM that asks to be ended.
        if DONE in log:
            return "the VM finished"
        if now - heard > silence:
            return f"the VM was silent for {silence:g} s"
        if now - started > _LIMIT_SECONDS:
            return f"the VM had not finished after {_LIMIT_SECONDS} s"


def _read(folder: Path, source: str) -> str:
    path = folder / f"{source}.log"
    return printable(path.read_text(errors="replace")) if path.exists() else ""
