"""Calls of the SVSM's core protocol that a well-behaved kernel would not make."""

import os
import struct

from testkit.guest.kernel import Kernel

REMAP_CA, PVALIDATE, CREATE_VCPU, DELETE_VCPU, QUERY_PROTOCOL = 0, 1, 2, 3, 6
# Where OVMF has the SVSM put the guest's copy of the secrets page.
GUEST_SECRETS = 0x80_D000


def core(kernel: Kernel, call: int, *arguments: int) -> int:
    return kernel.svsm(0, call, *arguments)[0]


def pvalidate(kernel: Kernel, entry: int) -> int:
    kernel.write_scratch(struct.pack("<HHIQ", 1, 0, 0, entry))
    return core(kernel, PVALIDATE, kernel.scratch)


def create_vcpu(
    kernel: Kernel,
    vmpl: int = 2,
    efer: int = 1 << 12,
    features: int = 1,
    calling_area: int = GUEST_SECRETS,
) -> int:
    kernel.write_scratch(bytes([vmpl]), 0xCA)
    kernel.write_scratch(struct.pack("<Q", efer), 0xD0)
    kernel.write_scratch(struct.pack("<Q", features), 0x3B0)
    return core(kernel, CREATE_VCPU, kernel.scratch, calling_area, 0)


def name_a_page(kernel: Kernel, address: int) -> list[int]:
    """The answer to each way in which a core call can name a page."""
    return [
        pvalidate(kernel, address | 0xC),
        pvalidate(kernel, address | 0x8),
        core(kernel, PVALIDATE, address),
        core(kernel, REMAP_CA, address),
        core(kernel, CREATE_VCPU, address, kernel.scratch, 0),
        create_vcpu(kernel, calling_area=address),
        core(kernel, DELETE_VCPU, address),
    ]


def use_a_replaced_page(kernel: Kernel, page: int) -> list[int]:
    return [core(kernel, PVALIDATE, page), pvalidate(kernel, page), pvalidate(kernel, page | 4)]


def consult_the_page_record(kernel: Kernel) -> None:
    # Each page of the record describes 16 MiB.
    for address in range(48 << 30, 64 << 30, 16 << 20):
        core(kernel, PVALIDATE, address)


def replace_vcpu(kernel: Kernel, cpu: int) -> tuple[tuple[int, ...], bool]:
    """The answer to a query from the new vCPU, and whether Linux complained of a VMSA."""
    for state in "01":
        with open(f"/sys/devices/system/cpu/cpu{cpu}/online", "w") as switch:
            switch.write(state)
    os.sched_setaffinity(0, [cpu])
    return kernel.svsm(0, QUERY_PROTOCOL, 1)[:2], "VMSA" in os.popen("dmesg").read()


def query(kernel: Kernel, times: int) -> None:
    for _ in range(times):
        core(kernel, QUERY_PROTOCOL, 1)


def create_privileged_vcpus(kernel: Kernel) -> list[int]:
    return [
        create_vcpu(kernel, vmpl=0),
        create_vcpu(kernel, vmpl=1),
        create_vcpu(kernel, efer=0),
        create_vcpu(kernel, features=5),
        core(kernel, DELETE_VCPU, kernel.scratch),
    ]


def validate_again(kernel: Kernel) -> list[int | bytes]:
    """Both answers, and what the page holds then."""
    page = kernel.scratch
    kernel.write_scratch(b"kept", 100)
    codes = pvalidate(kernel, page | 4), pvalidate(kernel, page | 0xC)
    return [*codes, kernel.read_physical(page + 100, 4)]


def unknown_calls_and_malformed_lists(kernel: Kernel) -> list[int]:
    codes = [
        kernel.svsm(77, 0)[0],
        core(kernel, 77),
        pvalidate(kernel, kernel.scratch | 2),
        core(kernel, PVALIDATE, kernel.scratch + 1),
    ]
    kernel.write_scratch(struct.pack("<HHI", 512, 0, 0))
    return [*codes, core(kernel, PVALIDATE, kernel.scratch)]
