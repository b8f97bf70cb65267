"""Connects to the host, mounts its disk and runs the experiments that it orders."""

import ctypes
import fcntl
import gc
import importlib
import socket
import struct
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wallet._lab.bench.guest.lab import Lab
from wallet._lab.bench.link import Link
from wallet._network import HOST_ADDRESS
from wallet.guest import Monitor

_SHELF = "/dev/vdb"
_BLKPG, _ADD_PARTITION, _DELETE_PARTITION = 0x1269, 1, 2  # linux/blkpg.h


def main(port: str, token: str) -> None:
    connection = socket.create_connection((str(HOST_ADDRESS), int(port)))
    connection.sendall(token.encode())
    host = Link(connection)
    order = host.receive()
    disk = _mount(*order["disk"])
    # A collection in the middle of a measurement would count against whoever is being timed.
    gc.disable()
    with _huge_pages(), Monitor() as monitor:
        lab = Lab(monitor, host, disk, order["quick"])
        for name in order["experiments"]:
            try:
                samples = importlib.import_module(f"{__package__}.{name}").measure(lab)
                host.send(["done", samples])
            except Exception:
                host.send(["failed", traceback.format_exc()])
            gc.collect()


@contextmanager
def _huge_pages() -> Iterator[None]:
    """The baselines have them, as on a stock Linux, though an emulated node boots without."""
    switch = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    before = switch.read_text().partition("[")[2].partition("]")[0]
    switch.write_text("always")
    try:
        yield
    finally:
        switch.write_text(before)


def _mount(offset: int, length: int) -> Path:
    """Make that part of the shelf a partition, and mount it in this process's own namespace."""
    partition = ctypes.create_string_buffer(struct.pack("qqi132x", offset, length, 1))

    def change(operation: int) -> None:
        call = struct.pack("iiiP", operation, 0, len(partition), ctypes.addressof(partition))
        with open(_SHELF, "rb") as shelf:
            fcntl.ioctl(shelf, _BLKPG, call)

    with suppress(OSError):  # an earlier run's
        change(_DELETE_PARTITION)
    change(_ADD_PARTITION)
    disk = Path(tempfile.mkdtemp(dir="."))
    subprocess.run(["mount", "-t", "ext4", "-o", "ro", f"{_SHELF}1", disk], check=True)
    return disk.absolute()


main(*sys.argv[1:])
