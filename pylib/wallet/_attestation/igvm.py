"""Reads the SEV-SNP launch that an IGVM file describes, and moves its VMSA.

This is independent of the code that packs the file, and needs neither Rust nor QEMU.
"""

import struct
import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from wallet._attestation.vmsa import KVM_ADDRESS
from wallet._errors import WalletError

MAGIC = b"IGVM"
PAGE_SIZE = 4096
MAX_FILE_SIZE = 256 << 20
MAX_PAGES = 1 << 18

# The IGVM specification's structures, as the igvm_defs crate gives them.
_FIXED_HEADER = struct.Struct("<4s5I")
_CHECKSUM_OFFSET = 20
_VARIABLE_HEADER = struct.Struct("<II")
# Address, compatibility mask, file offset and vCPU.
_CONTEXT = struct.Struct("<QIIH2x")
_SUPPORTED_PLATFORM, _GUEST_POLICY = 0x001, 0x101
_PARAMETER_AREA, _PAGE_DATA, _PARAMETER_INSERT, _VP_CONTEXT = 0x301, 0x302, 0x303, 0x304
# A version string and CoRIM documents; required memory, the id block and parameters' contents.
_NOT_MEASURED = {0x104, 0x105, 0x107, 0x305, *range(0x307, 0x30D), *range(0x30E, 0x314)}
_PLATFORM_SEV_SNP = 2
_FLAG_UNMEASURED, _FLAG_SHARED = 1 << 1, 1 << 2


class PageType(IntEnum):
    NORMAL = 1
    VMSA = 2
    UNMEASURED = 4
    SECRETS = 5
    CPUID = 6


_DATA_TYPES = {0: PageType.NORMAL, 1: PageType.SECRETS, 2: PageType.CPUID, 3: PageType.CPUID}


class Page(NamedTuple):
    """A page that the host hands to the security processor at launch."""

    type: PageType
    address: int
    # Where the file holds its contents; 0 for a page of zeros.
    offset: int = 0
    # Of a VMSA.
    vcpu: int = 0

    @property
    def is_kvm_vmsa(self) -> bool:
        return self.type is PageType.VMSA and self.address == KVM_ADDRESS

    def contents(self, igvm: bytes) -> bytes:
        return igvm[self.offset : self.offset + PAGE_SIZE] if self.offset else bytes(PAGE_SIZE)


def launch_pages(igvm: bytes) -> list[Page]:
    """The pages of the file's SEV-SNP launch, in the order in which they are measured."""
    pages: list[Page] = []
    try:
        for page in _pages(igvm):
            if page.address % PAGE_SIZE or page.address >> 52:
                raise _invalid(f"{page.address:#x} is not the address of a page")
            if page.offset and page.offset + PAGE_SIZE > len(igvm):
                raise _invalid(f"the contents of page {page.address:#x} lie outside it")
            if len(pages) == MAX_PAGES:
                raise _invalid(f"it launches more than {MAX_PAGES} pages")
            pages.append(page)
    except struct.error:
        raise _invalid("a header is cut short") from None
    vcpus = sorted(page.vcpu for page in pages if page.type is PageType.VMSA)
    if not vcpus:
        raise _invalid("it starts no SEV-SNP processor")
    # KVM would make up the VMSA of a vCPU that is left out.
    if vcpus != list(range(len(vcpus))):
        raise _invalid(f"its {len(vcpus)} VP contexts are not one for each vCPU from 0 on")
    # KVM measures its own VMSAs last, wherever the file has them. A direct one stays in place.
    return sorted(pages, key=lambda page: (page.is_kvm_vmsa, page.vcpu))


def with_vmsa_at(igvm: bytes, old: Page, address: int) -> bytes:
    """The file, with the VMSA that `launch_pages` gave as `old` at another address."""
    moved = bytearray(igvm)
    for position, kind, body in _headers(igvm):
        if kind == _VP_CONTEXT and _CONTEXT.unpack_from(body)[2] == old.offset:
            struct.pack_into("<Q", moved, position, address)
    struct.pack_into("<I", moved, _CHECKSUM_OFFSET, _checksum(moved))
    return bytes(moved)


def _pages(igvm: bytes) -> Iterator[Page]:
    snp = 0  # The bit that marks a header as meant for SEV-SNP.
    area_sizes: dict[int, int] = {}
    for _, kind, body in _headers(igvm):
        if kind == _SUPPORTED_PLATFORM:
            mask, _, platform = struct.unpack_from("<IBB", body)
            if platform == _PLATFORM_SEV_SNP:
                snp = mask
        elif kind == _PAGE_DATA:
            address, mask, offset, flags, data_type = struct.unpack_from("<QIIIH", body)
            if not mask & snp or flags & _FLAG_SHARED:
                continue
            if flags & ~_FLAG_UNMEASURED or data_type not in _DATA_TYPES:
                raise _invalid(f"page {address:#x} has flags {flags:#x} and type {data_type}")
            page_type = _DATA_TYPES[data_type]
            if page_type is PageType.NORMAL and flags & _FLAG_UNMEASURED:
                page_type = PageType.UNMEASURED
            yield Page(page_type, address, offset)
        elif kind == _VP_CONTEXT:
            address, mask, offset, vcpu = _CONTEXT.unpack_from(body)
            if mask & snp:
                yield Page(PageType.VMSA, address, offset, vcpu)
        elif kind == _PARAMETER_AREA:
            size, index = struct.unpack_from("<QI", body)
            area_sizes[index] = size
        elif kind == _PARAMETER_INSERT:
            address, mask, index = struct.unpack_from("<QII", body)
            if index not in area_sizes:
                raise _invalid(f"parameter area {index} is not declared")
            if mask & snp:
                for start in range(address, address + area_sizes[index], PAGE_SIZE):
                    yield Page(PageType.UNMEASURED, start)
        elif kind != _GUEST_POLICY and kind not in _NOT_MEASURED:
            # To skip a header that may add or move pages would give a wrong digest in silence.
            raise _invalid(f"it has a header of the unsupported type {kind:#x}")


def _headers(igvm: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Of each header: where its body is in the file, its type and its body."""
    if not igvm.startswith(MAGIC):
        raise _invalid(f"it starts with {igvm[:4]!r}, not {MAGIC!r}")
    if len(igvm) > MAX_FILE_SIZE:
        raise _invalid(f"it is larger than {MAX_FILE_SIZE >> 20} MiB")
    _, version, start, size, total, checksum = _FIXED_HEADER.unpack_from(igvm)
    if version not in (1, 2):
        raise _invalid(f"its format has version {version}, not 1 or 2")
    if total != len(igvm) or start + size > total:
        raise _invalid(f"it has {len(igvm)} bytes and declares {max(total, start + size)}")
    headers = igvm[start : start + size]
    if _checksum(igvm) != checksum:
        raise _invalid("the checksum of its headers is wrong")
    position = 0
    while position < size:
        kind, length = _VARIABLE_HEADER.unpack_from(headers, position)
        position += _VARIABLE_HEADER.size
        yield start + position, kind, headers[position : position + length]
        position += length + -length % 8


def _checksum(igvm: bytes | bytearray) -> int:
    _, version, start, size, _, _ = _FIXED_HEADER.unpack_from(igvm)
    # Version 2 adds the architecture and the page size to the fixed header.
    fixed = bytearray(igvm[: _FIXED_HEADER.size + (8 if version == 2 else 0)])
    fixed[_CHECKSUM_OFFSET : _CHECKSUM_OFFSET + 4] = bytes(4)
    return zlib.crc32(fixed + igvm[start : start + size])


def _invalid(cause: str) -> WalletError:
    return WalletError(f"cannot measure the IGVM file: {cause}")
