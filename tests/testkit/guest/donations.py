"""Gives the monitor a block of memory behind the back of Wallet's driver."""

import mmap
import struct

from wallet.guest._device import VERSION

from testkit.guest.kernel import WALLET, Kernel
from testkit.guest.linux import physical_pages

MAP_HUGETLB = 0x40000


def donate_twice(kernel: Kernel, other: int) -> tuple[int, list[bool]]:
    """A block, and whether the monitor took it, took it again, and took the block `other`."""
    with _huge_page() as area:
        address = physical_pages(area)[0]
        return address, [_donate(kernel, block) for block in (address, address, other)]


def can_read_a_donation(kernel: Kernel) -> bool:
    with _huge_page() as area:
        address = physical_pages(area)[0]
        assert _donate(kernel, address)
        data = kernel.try_to_read(address, 8)
        return data is not None and len(data) == 8


def _huge_page() -> mmap.mmap:
    """Linux leaves such a page alone once it is back in its reserve."""
    with open("/proc/sys/vm/nr_hugepages", "w") as reserve:
        reserve.write("1")
    return mmap.mmap(-1, 2 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE | MAP_HUGETLB)


def _donate(kernel: Kernel, address: int) -> bool:
    kernel.write_scratch(struct.pack("<IIQQ72x", VERSION, 1, 0, address))
    assert kernel.svsm(WALLET, 0, kernel.scratch)[0] == 0
    return kernel.read_physical(kernel.scratch + 0x100, 4) == bytes(4)
