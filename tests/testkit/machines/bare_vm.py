"""An emulated VM with a firmware and nothing else, which boots in about a second."""

import re
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wallet._build import firmware
from wallet._emulator import machine_arguments

_SECONDS = 120


@dataclass
class BareVm:
    folder: Path
    process: subprocess.Popen

    def log(self, source):
        path = self.folder / f"{source}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def wait_for(self, source, pattern):
        """The match of `pattern` in a log, or None if the VM ends without one."""
        while True:
            ended = self.process.poll() is not None
            if (found := re.search(pattern, self.log(source))) or ended:
                return found
            time.sleep(0.02)

    def digest(self):
        return bytes.fromhex(self.wait_for("emulator", r"digest=(\w{96})")[1])


@contextmanager
def bare_vm(folder, igvm=None, cpus=2, commands=()):
    built = firmware.locate()
    machine = machine_arguments(
        built.emulator,
        igvm or built.igvm,
        cpus=cpus,
        memory=2 << 30,
        folder=folder,
        commands=commands,
    )
    serial = ["-serial", "null", "-serial", f"file:{folder}/monitor.log"]
    qemu = ["qemu-system-x86_64", *machine, *serial, "-display", "none", "-no-reboot"]
    with subprocess.Popen(["timeout", str(_SECONDS), *qemu], stdin=subprocess.DEVNULL) as process:
        try:
            yield BareVm(folder, process)
        finally:
            process.terminate()
