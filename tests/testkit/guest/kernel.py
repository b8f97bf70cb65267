"""The powers of the guest's kernel, which the test-only module in vm/probe-kmod lends."""

import fcntl
import os
import struct

# The monitor's own SVSM protocol.
WALLET = 0x57414C54


class Kernel:
    """Loads the module. `scratch` is the address of a page that belongs to it."""

    def __init__(self) -> None:
        if not os.path.exists("/dev/probe"):
            assert os.system("insmod probe.ko") == 0
        self._probe = os.open("/dev/probe", os.O_RDWR)
        with open("/sys/module/probe/parameters/scratch") as parameter:
            self.scratch = int(parameter.read())

    def read_physical(self, address: int, length: int) -> bytes:
        return os.pread(self._probe, length, address)

    def try_to_read(self, address: int, length: int) -> bytes | None:
        """What is at `address`, or None if the read never completes."""
        try:
            return self.read_physical(address, length)
        except PermissionError:
            return None

    def write_scratch(self, data: bytes, offset: int = 0) -> None:
        os.pwrite(self._probe, data, offset)

    def stray_read_faults(self, address: int) -> bool:
        try:
            return bool(fcntl.ioctl(self._probe, 0x400857B1, bytearray(struct.pack("<Q", address))))
        except OSError:
            return True

    def ask_host(self, code: int, info_1: int, info_2: int, rax: int = 0) -> int:
        request = bytearray(struct.pack("<4Q", code, info_1, info_2, rax))
        return fcntl.ioctl(self._probe, 0x402057B2, request)

    def svsm(
        self, protocol: int, call: int, rcx: int = 0, rdx: int = 0, r8: int = 0, r9: int = 0
    ) -> tuple[int, ...]:
        registers = bytearray(struct.pack("<5Q", protocol << 32 | call, rcx, rdx, r8, r9))
        fcntl.ioctl(self._probe, 0xC02857B0, registers)
        return struct.unpack("<5Q", registers)


def scratch_address(kernel: Kernel) -> int:
    return kernel.scratch


def leave_marker(kernel: Kernel) -> tuple[int, bytes]:
    """The address of 32 new random bytes, and the bytes."""
    kernel.write_scratch(marker := os.urandom(32), 64)
    return kernel.scratch + 64, marker


def leave_private_and_shared_markers(kernel: Kernel) -> tuple[bytes, bytes]:
    """The second is text, which leaves the guest as it is."""
    private, shared = os.urandom(16), os.urandom(16).hex()
    kernel.write_scratch(private, 64)
    return private, shared.encode()


def stray_reads(kernel: Kernel, address: int) -> tuple[bool, bool]:
    """Whether a stray read faults at `address`, and whether one does on a page of the guest's."""
    return kernel.stray_read_faults(address), kernel.stray_read_faults(kernel.scratch)
