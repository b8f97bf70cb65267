"""IGVM files made by hand, and launches of them as two outside programs compute those."""

import struct
import subprocess
import zlib
from hashlib import sha384

from sevsnpmeasure.gctx import GCTX
from sevsnpmeasure.vcpu_types import CPU_SIGS
from sevsnpmeasure.vmsa import VMSA as ResetState
from sevsnpmeasure.vmsa import SevEsSaveArea, VmcbSeg
from wallet._build.firmware import CHECKOUT

DATA = 0x1000
SNP, OTHER = 1, 2
PLATFORMS = [(1, struct.pack("<IBBHQ", m, 0, kind, 1, 0)) for m, kind in ((OTHER, 0), (SNP, 2))]
POLICY = 0x101, struct.pack("<QII", 0x30000, SNP, 0)
COUNTING = bytes(range(256)) * 16


def page(address, offset=DATA, flags=0, data_type=0, mask=SNP):
    return 0x302, struct.pack("<QIIIHH", address, mask, offset, flags, data_type, 0)


def context(vcpu=0, offset=DATA, address=0xFFFF_FFFF_F000):
    return 0x304, struct.pack("<QIIHH", address, SNP, offset, vcpu, 0)


def parameters(size):
    return (0x301, struct.pack("<QII", size, 7, 0)), (0x303, struct.pack("<QII", 1 << 20, SNP, 7))


def igvm(*directives, platforms=PLATFORMS, version=1, data=COUNTING):
    """A file with these headers, and `data` at the offset DATA."""
    headers = b"".join(
        struct.pack("<II", kind, len(body)) + body + bytes(-len(body) % 8)
        for kind, body in [*platforms, POLICY, *directives]
    )
    extra = struct.pack("<II", 0, 4096) if version == 2 else b""
    start = struct.pack("<4s4I", b"IGVM", version, 24 + len(extra), len(headers), DATA + len(data))
    checksum = struct.pack("<I", zlib.crc32(start + bytes(4) + extra + headers))
    return (start + checksum + extra + headers).ljust(DATA, b"\0") + data


def packer(*arguments):
    """Runs the Rust program, whose `measure` is the igvm crate's own computation."""
    path = CHECKOUT / "target/release/wallet-igvm"
    assert path.is_file(), "run `make firmware` first"
    return subprocess.check_output([path, *arguments], text=True).strip()


def reset_vmsa(start=0xFFFF_FFF0, features=0x29, model="EPYC-v4"):
    """What KVM measures for a vCPU that has no VP context."""
    return bytes(ResetState.build_save_area(start, features, CPU_SIGS[model]))


def first_vmsa():
    """Wallet's first VMSA, in sev-snp-measure's structure."""
    area = SevEsSaveArea.from_buffer_copy(reset_vmsa())
    area.cs = VmcbSeg(0x08, 0xA9B, 0xFFFF_FFFF, 0)
    area.es = area.ss = area.ds = area.fs = area.gs = VmcbSeg(0x10, 0xC93, 0xFFFF_FFFF, 0)
    area.rip, area.cr3, area.rdx = 0x80_0020_0000, 0x80_0000_0000, 0
    area.cr0, area.cr4, area.efer, area.xcr0 = 0x8001_0033, 0x4_0660, 0x1D00, 7
    return bytes(area)


def small_firmware(vmsa=None, reset_flags=0):
    """A file of five pages that starts as Wallet's does, unless `vmsa` is given."""
    return igvm(
        page(0xFFFF_F000, flags=reset_flags),
        page(0x6000, offset=0, data_type=1),
        page(0x7000, offset=0, data_type=2),
        *parameters(0x2000),
        context(offset=DATA + 4096),
        data=COUNTING + (vmsa or first_vmsa()),
    )


def small_launch(*vmsas, code=COUNTING):
    """sev-snp-measure's digest of the pages of `small_firmware`, and then of `vmsas`."""
    guest = GCTX()
    guest.update_normal_pages(0xFFFF_F000, code)
    guest.update_secrets_page(0x6000)
    guest.update_cpuid_page(0x7000)
    guest.update_unmeasured_pages(1 << 20, 0x2000)
    for vmsa in vmsas:
        guest.update_vmsa_page(vmsa)
    return guest.ld()


def entry_for(digest):
    """The measurement of the firmware that has `digest` before its VMSAs."""
    mask = int.from_bytes(sha384(b"wallet/firmware/1").digest())
    return (int.from_bytes(digest) ^ mask).to_bytes(48)


def vmsas(cpus):
    """Those of a safe launch."""
    return [first_vmsa(), *[reset_vmsa()] * (cpus - 1)]
