"""The two VMSAs that a launch of Wallet's firmware may measure.

The host can run any launch VMSA at VMPL-0, so a verifier must accept no other registers than these.
Stored app files depend on each byte, so neither VMSA may change.
"""

import struct
from typing import NamedTuple

# Where KVM measures the VMSA of each vCPU.
KVM_ADDRESS = 0xFFFF_FFFF_F000
# Where the only VMSA lies on a host with KVM_CAP_SNP_DIRECT_VMSA: in the monitor's own memory.
DIRECT_ADDRESS = 0x80_0000_2000
# The page with the reset vector.
RESET_PAGE = 0xFFFF_F000

_SIZE = 4096
# Each field's offset and format (APM 2, appendix B, table B-4). All other bytes are zero.
_LAYOUT = {
    "es": (0x000, "<HHIQ"),
    "cs": (0x010, "<HHIQ"),
    "ss": (0x020, "<HHIQ"),
    "ds": (0x030, "<HHIQ"),
    "fs": (0x040, "<HHIQ"),
    "gs": (0x050, "<HHIQ"),
    "gdtr": (0x060, "<HHIQ"),
    "ldtr": (0x070, "<HHIQ"),
    "idtr": (0x080, "<HHIQ"),
    "tr": (0x090, "<HHIQ"),
    "vmpl": (0x0CA, "<B"),
    "efer": (0x0D0, "<Q"),
    "cr4": (0x148, "<Q"),
    "cr3": (0x150, "<Q"),
    "cr0": (0x158, "<Q"),
    "dr7": (0x160, "<Q"),
    "dr6": (0x168, "<Q"),
    "rflags": (0x170, "<Q"),
    "rip": (0x178, "<Q"),
    "g_pat": (0x268, "<Q"),
    "rdx": (0x310, "<Q"),
    "sev_features": (0x3B0, "<Q"),
    "xcr0": (0x3E8, "<Q"),
    "mxcsr": (0x408, "<I"),
    "x87_fcw": (0x410, "<H"),
}


class _Segment(NamedTuple):
    selector: int
    # Bits 47:40 of the descriptor, then its bits 55:52.
    attributes: int
    limit: int
    base: int = 0


_Registers = dict[str, int | _Segment]
_DATA_SEGMENTS = ("es", "ss", "ds", "fs", "gs")

# KVM starts each vCPU but the first as after a reset (APM 2, 14.1.3), and at VMPL-0. That is safe
# only with a firmware that has a measured loop at the reset vector, and that never validates the
# page of this stack, so that the vCPU can take no event: see monitor/svsm/src/layout.rs.
_RESET: _Registers = {
    "vmpl": 0,
    "sev_features": 0x29,  # DebugSwap, restricted injection and SNP
    "rip": 0xFFF0,
    "cs": _Segment(selector=0xF000, attributes=0x9B, limit=0xFFFF, base=0xFFFF_0000),
    **dict.fromkeys(_DATA_SEGMENTS, _Segment(selector=0, attributes=0x93, limit=0xFFFF)),
    "gdtr": _Segment(selector=0, attributes=0, limit=0xFFFF),
    "idtr": _Segment(selector=0, attributes=0, limit=0xFFFF),
    "ldtr": _Segment(selector=0, attributes=0x82, limit=0xFFFF),
    "tr": _Segment(selector=0, attributes=0x8B, limit=0xFFFF),
    "rflags": 2,  # interrupts off
    "rdx": 0x80_0F12,  # the family, model and stepping of QEMU's EPYC-v4
    "cr0": 0x10,  # ET
    "cr4": 0x40,  # MCE
    "efer": 0x1000,  # SVME
    "xcr0": 0b001,  # x87
    "dr6": 0xFFFF_0FF0,
    "dr7": 0x400,
    "g_pat": 0x0007_0406_0007_0406,
    "mxcsr": 0x1F80,
    "x87_fcw": 0x37F,
}

# vCPU 0 starts in ring 0 of 64-bit mode, on the monitor's measured code and page tables. The
# packer writes the same registers, from `launch` in monitor/svsm/src/vmsa.rs.
_FIRST: _Registers = {
    **_RESET,
    "rip": 0x80_0020_0000,
    "cr3": 0x80_0000_0000,
    "cs": _Segment(selector=0x08, attributes=0xA9B, limit=0xFFFF_FFFF),
    **dict.fromkeys(_DATA_SEGMENTS, _Segment(selector=0x10, attributes=0xC93, limit=0xFFFF_FFFF)),
    "rdx": 0,
    "cr0": 0x8001_0033,  # PG, WP, NE, ET, MP and PE
    "cr4": 0x4_0660,  # OSXSAVE, OSXMMEXCPT, OSFXSR, MCE and PAE
    "efer": 0x1D00,  # SVME, NXE, LMA and LME
    "xcr0": 0b111,  # AVX, SSE and x87
}


def _pack(registers: _Registers) -> bytes:
    page = bytearray(_SIZE)
    for name, value in registers.items():
        offset, layout = _LAYOUT[name]
        struct.pack_into(layout, page, offset, *(value if isinstance(value, tuple) else [value]))
    return bytes(page)


FIRST = _pack(_FIRST)


def reset(first: bytes = FIRST) -> bytes:
    """The VMSA of each vCPU after the one with `first`, whose SEV features KVM gives to all."""
    offset, layout = _LAYOUT["sev_features"]
    return _pack({**_RESET, "sev_features": struct.unpack_from(layout, first, offset)[0]})
