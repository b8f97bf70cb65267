"""Bad buffers and calls, for Wallet's driver and for the monitor behind it."""

import fcntl
import os
import struct

from wallet.guest._device import ARGUMENT_SIZE, IOCTL_CALL, VERSION, Op

from testkit.guest.kernel import WALLET, Kernel


def one_good_call_and_five_bad() -> list[int]:
    """The error number of each, or 0."""
    device = os.open("/dev/wallet", os.O_RDWR)

    def error(version: int, op: Op, argument: int = 0, output: int = 0, length: int = 0) -> int:
        request = bytearray(ARGUMENT_SIZE)
        struct.pack_into("<II6Q", request, 0, version, op, 0, argument, 0, 0, output, length)
        try:
            return fcntl.ioctl(device, IOCTL_CALL, request)
        except OSError as raised:
            return raised.errno

    return [
        error(VERSION, Op.ROLLBACK),
        error(VERSION - 1, Op.INFO),
        error(VERSION, Op.DONATE, argument=1 << 40),
        error(VERSION, Op.INFO, output=0xFFFF_8880_0000_0000, length=48),
        error(VERSION, Op.INFO, output=0x1000, length=48),
        error(VERSION, Op.INFO, output=0x1000, length=(1 << 64) - 1),
    ]


def with_a_buffer_on(kernel: Kernel, buffer: str, other: int) -> list[int]:
    """A call's status with its "input" or "output" on a page of the guest's, then on `other`."""
    scratch = kernel.scratch

    def status(page: int) -> int:
        source = scratch + 0x800, 0xA00, 32
        if buffer == "input":
            op, pages, target = Op.ATTEST_MONITOR, (page, scratch), (scratch + 0x808, 0x200, 0xE00)
        else:
            op, pages, target = Op.INFO, (scratch, page), (scratch + 0x808, 0xB00, 0x500)
        kernel.write_scratch(struct.pack("<IIQQ6Q24x", VERSION, op, 0, 0, *source, *target))
        kernel.write_scratch(struct.pack("<QQ", *pages), 0x800)
        assert kernel.svsm(WALLET, 0, scratch)[0] & 0xFFFFFFFF == 0
        return struct.unpack("<I", kernel.read_physical(scratch + 0x100, 4))[0]

    return [status(scratch), status(other)]
