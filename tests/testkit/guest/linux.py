"""What any process in the guest can learn from Linux, or ask of it."""

import ctypes
import fcntl
import mmap
import os
import struct
import time

SNP_GET_EXT_REPORT = 0xC0205302


def address_of(area: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(area))


def physical_pages(area: mmap.mmap) -> list[int]:
    """The guest-physical address of each page of `area`."""
    pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)
    entries = os.pread(pagemap, len(area) // 4096 * 8, address_of(area) // 4096 * 8)
    os.close(pagemap)
    return [entry % (1 << 55) * 4096 for (entry,) in struct.iter_unpack("<Q", entries)]


def usable_cpus() -> set[int]:
    return os.sched_getaffinity(0)


def cpus_and_gib() -> tuple[int | None, int]:
    return os.cpu_count(), os.sysconf("SC_PHYS_PAGES") >> 18


def try_memory() -> tuple[bool, int, int, int]:
    """Whether 64 MiB kept a pattern, the vCPUs, the bytes of memory, and the highest page tried."""
    size = 64 << 20
    pattern = os.urandom(4096) * (size // 4096)
    area = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    area[:] = pattern
    highest = max(physical_pages(area))
    total = os.sysconf("SC_PHYS_PAGES") * 4096
    return area[:] == pattern, len(usable_cpus()), total, highest


def extended_report(report_data: bytes, vmpl: int) -> tuple[int, bytes, bytes]:
    """The status, report and certificate table that the sev-guest driver gets."""
    buffer, at = ctypes.create_string_buffer, ctypes.addressof
    table, response = buffer(16384), buffer(4000)
    request = buffer(struct.pack("<64sI28xQI4x", report_data, vmpl, at(table), len(table)))
    with open("/dev/sev-guest") as device:
        call = struct.pack("BQQQ", 1, at(request), at(response), 0)
        fcntl.ioctl(device, SNP_GET_EXT_REPORT, call)
    status, size = struct.unpack_from("<II", response)
    return status, response.raw[32 : 32 + size], table.raw


def x87_loads_beside_exits() -> int:
    """The wait status of a child that loads x87 state on vCPU 1, while vCPU 0 keeps exiting."""
    if not os.fork():
        _repeat(1, "d97424c0 d96424c0")  # fnstenv [rsp - 64]; fldenv [rsp - 64]
        os._exit(0)
    _repeat(0, "53 31c0 0fa2 5b 90 90")  # push rbx; xor eax, eax; cpuid; pop rbx; nop; nop
    return os.wait()[1]


def _repeat(cpu: int, code: str) -> None:
    os.sched_setaffinity(0, [cpu])
    page = mmap.mmap(-1, 4096, prot=7)
    page.write(bytes.fromhex(code + "ffcf 75f4 c3"))  # dec edi; jnz to the start; ret
    run = ctypes.CFUNCTYPE(None, ctypes.c_int)(address_of(page))
    end = time.monotonic() + 3
    while time.monotonic() < end:
        run(1000)
