"""`wallet doctor`: whether this machine can build and boot a node."""

import os
import re
import shutil
import sys
from collections.abc import Callable
from functools import partial

import click

from wallet import _node
from wallet._build import debian, gramine_install
from wallet._build.firmware import locate
from wallet._client.evidence import EMULATED
from wallet._errors import WalletError
from wallet._node import qemu, snp, state
from wallet._system.home import home
from wallet._system.tools import run

# A program or a file, and the Debian package that has it.
_NEEDS = {
    "addr2line": "binutils",
    "/etc/ssl/certs/ca-certificates.crt": "ca-certificates",
    "/usr/share/keyrings/debian-archive-keyring.gpg": "debian-archive-keyring",
    "/sbin/mke2fs": "e2fsprogs",
    "gcc": "gcc",
    "make": "make",
    "setpriv": "util-linux",
}
_INSTALL = "sudo apt-get install --no-install-recommends"
_OLDEST_QEMU = (7, 2)
_LEAST_DISK_GIB = 3


def _emulator(program: str) -> str:
    if not shutil.which(program):
        raise WalletError(f"{program} not found: run `{_INSTALL} qemu-system-x86`")
    banner = run(program, "--version").splitlines()[0]
    if tuple(map(int, re.findall("[0-9]+", banner)[:2])) < _OLDEST_QEMU:
        raise WalletError(f"{banner} is older than {_OLDEST_QEMU[0]}.{_OLDEST_QEMU[1]}")
    return f"{banner}, for {EMULATED}"


def _hardware(program: str) -> str:
    snp.check(program)
    return state.HARDWARE


def _packages() -> str:
    if missing := [name for need, name in _NEEDS.items() if not shutil.which(need, os.F_OK)]:
        raise WalletError(f"some are missing: run `{_INSTALL} {' '.join(missing)}`")
    return "all found"


def _debian() -> str:
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise WalletError("guests and zygotes are built with apt and dpkg: use Debian 12 or later")
    return debian.mirror()


def _firmware() -> str:
    firmware = locate()
    files = (firmware.igvm, firmware.emulator, firmware.libos)
    return f"{', '.join(file.name for file in files)} in {firmware.folder}"


def _gramine() -> str:
    try:
        installed = gramine_install.find()
    except gramine_install.NotInstalled:
        return 'not installed, and needed only for `libos = "gramine"`'
    glibc = "with" if installed.glibc else "without"
    return f"{gramine_install.VERSION} in {installed.folder}, {glibc} its glibc"


def _disk() -> str:
    free = shutil.disk_usage(home("cache")).free >> 30
    if free < _LEAST_DISK_GIB:
        raise WalletError(f"{home()} has under {_LEAST_DISK_GIB} GiB free: WALLET_HOME moves it")
    return f"{free} GiB free in {home()}"


def _memory() -> str:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if total < _node.Settings().memory:
        raise WalletError(
            f"{total >> 20} MiB is less than a node's default: see `wallet up --help`"
        )
    return f"{total >> 30} GiB"


def _nodes() -> str:
    nodes = _node.running()
    if stale := [node.name for node in nodes if not node.is_current()]:
        raise WalletError(f"{', '.join(stale)} booted before the firmware was last built: restart")
    return ", ".join(node.name for node in nodes) or "none up"


@click.command()
@click.option("--platform", type=click.Choice(["emulator", "snp"]), default="emulator")
@click.option("--qemu", "program", default=qemu.PROGRAM, metavar="PROGRAM", help="As for `up`.")
def doctor(platform: str, program: str) -> None:
    """Check what a node needs from this machine, and say how to mend what is missing."""
    checks: dict[str, Callable[[], str]] = {
        "platform": partial(_hardware if platform == "snp" else _emulator, program),
        "packages": _packages,
        "Debian": _debian,
        "firmware": _firmware,
        "Gramine": _gramine,
        "disk": _disk,
        "memory": _memory,
        "nodes": _nodes,
    }
    healthy = True
    for name, check in checks.items():
        try:
            click.echo(f"{name:<9} ok   {check()}")
        except (WalletError, OSError) as error:
            click.echo(f"{name:<9} FAIL {error}")
            healthy = False
    sys.exit(0 if healthy else 1)
