"""What a host launches for a firmware, and the launch digests that follow from it.

A launch digest (SEV-SNP firmware ABI, SNP_LAUNCH_UPDATE) ends with a VMSA for each vCPU. A
firmware's measurement holds the digest just before those, so one value serves every VM's size.
"""

import functools
import struct
from collections.abc import Iterable
from hashlib import sha384

from wallet._attestation import vmsa
from wallet._attestation.igvm import Page, PageType, launch_pages, with_vmsa_at
from wallet._errors import WalletError

MAX_CPUS = 64

# PAGE_INFO: the digest so far, the contents' digest, length, type, permissions (none), address.
_PAGE_INFO = struct.Struct("<48s48sHB5xQ")
# Older app files list whole launch digests, of a firmware beside which a vCPU in the reset state
# gives the host VMPL-0. The mask keeps the two kinds of entry apart: from an older one the verifier
# derives only digests that no known launch has.
_MASK = sha384(b"wallet/firmware/1").digest()


def for_host(igvm: bytes, cpus: int, *, direct_vmsa: bool = False) -> bytes:
    """The file to launch for a VM of `cpus` vCPUs. Only a host with direct VMSAs needs a change."""
    if not 1 <= cpus <= MAX_CPUS:
        raise WalletError(f"a VM has from 1 to {MAX_CPUS} vCPUs, not {cpus}")
    if not direct_vmsa:
        return igvm
    pages = launch_pages(igvm)
    if not _is_wallet(igvm, pages):
        raise WalletError(
            "the IGVM file has no place for a direct VMSA: "
            "it does not start as this version of Wallet's firmware does"
        )
    return with_vmsa_at(igvm, pages[-1], vmsa.DIRECT_ADDRESS)


def launch_digest(igvm: bytes, cpus: int = 1) -> bytes:
    """The MEASUREMENT in the reports of a VM with `cpus` vCPUs that was launched from this file."""
    pages = launch_pages(igvm)
    digest = _digest(igvm, pages)
    # With a direct VMSA, KVM makes none of its own.
    if contexts := [page for page in pages if page.is_kvm_vmsa]:
        for _ in range(len(contexts), cpus):
            digest = _add_vmsa(digest, vmsa.reset(contexts[0].contents(igvm)))
    return digest


def firmware_measurement(igvm: bytes) -> bytes:
    """What names this firmware in an app file.

    If the file does not start as Wallet's firmware does, that is its whole launch digest.
    """
    pages = launch_pages(igvm)
    return _masked(_digest(igvm, pages[:-1])) if _is_wallet(igvm, pages) else _digest(igvm, pages)


def launched_firmware(digest: bytes, firmwares: Iterable[bytes]) -> bytes | None:
    """Of these firmwares' measurements, the one of which a safe launch has `digest`."""
    return next((entry for entry in firmwares if digest in _launch_digests(entry)), None)


def _is_wallet(igvm: bytes, pages: list[Page]) -> bool:
    *others, last = pages
    return (
        (last.type, last.contents(igvm)) == (PageType.VMSA, vmsa.FIRST)
        and last.address in (vmsa.KVM_ADDRESS, vmsa.DIRECT_ADDRESS)
        and all(page.type is not PageType.VMSA for page in others)
        # Further vCPUs start there, so the host must not choose what they find.
        and any((page.type, page.address) == (PageType.NORMAL, vmsa.RESET_PAGE) for page in others)
    )


@functools.lru_cache(maxsize=256)
def _launch_digests(entry: bytes) -> frozenset[bytes]:
    digest = _masked(entry)
    # The entry itself counts, in case it is a whole launch digest.
    digests = {entry, _add_vmsa(digest, vmsa.FIRST, vmsa.DIRECT_ADDRESS)}
    for contents in [vmsa.FIRST, *[vmsa.reset()] * (MAX_CPUS - 1)]:
        digest = _add_vmsa(digest, contents)
        digests.add(digest)
    return frozenset(digests)


def _masked(digest: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(digest, _MASK, strict=True))


def _add_vmsa(digest: bytes, contents: bytes, address: int = vmsa.KVM_ADDRESS) -> bytes:
    return _extend(digest, PageType.VMSA, address, contents)


def _digest(igvm: bytes, pages: Iterable[Page]) -> bytes:
    digest = bytes(48)
    for page in pages:
        digest = _extend(digest, page.type, page.address, page.contents(igvm))
    return digest


def _extend(digest: bytes, kind: PageType, address: int, contents: bytes) -> bytes:
    # Of the other types only the address counts.
    measured = sha384(contents).digest() if kind in (PageType.NORMAL, PageType.VMSA) else bytes(48)
    return sha384(_PAGE_INFO.pack(digest, measured, _PAGE_INFO.size, kind, address)).digest()
