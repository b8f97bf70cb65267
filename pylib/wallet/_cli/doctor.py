"""`wallet doctor`: whether this machine can build and boot a node."""

import os
import re
import shutil
import sys
from collections.abc import Callable

import click

from wallet import _node
from wallet._build import debian
from wallet._build.firmware import locate
from wallet._errors import WalletError
from wallet._home import home
from wallet._node import qemu
from wallet._tools import run

_PROGRAMS = ("addr2line", "apt-get", "dpkg-deb", "gcc", "make", "/sbin/mke2fs", "setpriv")
_OLDEST_QEMU = (7, 2)
_LEAST_DISK_GIB = 3


def _qemu() -> str:
    banner = run(qemu.PROGRAM, "--version").splitlines()[0]
    if tuple(map(int, re.findall("[0-9]+", banner)[:2])) < _OLDEST_QEMU:
        raise WalletError(f"{banner} is older than {_OLDEST_QEMU[0]}.{_OLDEST_QEMU[1]}")
    return banner


def _programs() -> str:
    if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
        raise WalletError(f"{', '.join(missing)} not found: run `make` in Wallet's folder")
    return "all found"


def _firmware() -> str:
    firmware = locate()
    files = (firmware.igvm, firmware.emulator, firmware.libos)
    return f"{', '.join(file.name for file in files)} in {firmware.folder}"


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


_CHECKS: dict[str, Callable[[], str]] = {
    "QEMU": _qemu,
    "programs": _programs,
    "Debian": debian.mirror,
    "firmware": _firmware,
    "disk": _disk,
    "memory": _memory,
    "nodes": _nodes,
}


@click.command()
def doctor() -> None:
    """Check what a node needs from this machine, and say how to mend what is missing."""
    click.echo(f"{'platform':<14} {_node.EMULATED}")
    healthy = True
    for name, check in _CHECKS.items():
        try:
            click.echo(f"{name:<9} ok   {check()}")
        except (WalletError, OSError) as error:
            click.echo(f"{name:<9} FAIL {error}")
            healthy = False
    sys.exit(0 if healthy else 1)
