"""What a bug report needs to know of a host. None of it is secret, or tells two machines apart."""

import os
import re
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from wallet._attestation import Report, Verified
from wallet._errors import WalletError
from wallet._system.tools import run

_CPU_FIELDS = {
    "name": "model name",
    "family": "cpu family",
    "model": "model",
    "stepping": "stepping",
    "microcode": "microcode",
}
# CURRENT_BUILD, CURRENT_MINOR and CURRENT_MAJOR (SEV-SNP firmware ABI, ATTESTATION_REPORT).
_FIRMWARE_VERSION = slice(0x1E8, 0x1EB)


def of_host(qemu: str, root: Path = Path("/")) -> dict[str, Any]:
    """Of the machine whose files are under `root`. What cannot be found is None."""
    cpu = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", _text(root / "proc/cpuinfo") or ""))
    parameters = sorted(root.glob("sys/module/kvm_amd/parameters/*"))
    return {
        "wallet": version("wallet-faas"),
        "qemu": _banner(qemu),
        "kernel": os.uname().release,
        "cpu": {key: cpu.get(field) for key, field in _CPU_FIELDS.items()},
        "kvm_amd": {path.name: _text(path) for path in parameters} or None,
    }


def of_report(report: Report, verified: Verified | None) -> dict[str, Any]:
    """Only a verified chain names the product, and with it the layout of the TCB."""
    build, minor, major = report.raw[_FIRMWARE_VERSION]
    return {
        "version": report.version,
        "firmware": f"{major}.{minor} build {build}",
        "product": verified and verified.product,
        "tcb": verified and asdict(verified.tcb),
        "raw_tcb": report.reported_tcb.hex(),
    }


def _banner(qemu: str) -> str | None:
    with suppress(WalletError, OSError):
        return run(qemu, "--version").partition("\n")[0]
    return None


def _text(path: Path) -> str | None:
    with suppress(OSError):
        return path.read_text().strip()
    return None
