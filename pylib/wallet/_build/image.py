"""Writes a zygote image (abi/src/image.rs) from a root file system and the LibOS."""

import hashlib
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from wallet._artifacts.archive import MAPPABLE_SIZE, PAGE_SIZE, File, Member, pack
from wallet._errors import WalletError
from wallet._formats import manifest
from wallet._formats.manifest import CHUNK_SIZE, IMAGE_ADDRESS, MAX_CHUNKS, SEGMENT, SEGMENTS, ZEROS

# From abi/src/pal.rs.
START_ENTRY = 1 << 39
EVENT_ADDRESS = START_ENTRY + (16 << 20)
READ, WRITE, EXECUTE = 1, 2, 4

LIBOS_PAGES = "usr/lib/wallet/libos"

_PROTECTIONS = {P_FLAGS.PF_R: READ, P_FLAGS.PF_W: WRITE, P_FLAGS.PF_X: EXECUTE}


class _Segment(NamedTuple):
    address: int
    length: int
    protection: int
    offset: int


def write_image(
    root: Mapping[str, Member], libos: Path, target: Path, start: Sequence[str] = ()
) -> None:
    """Write to `target` the image that starts the ELF file `libos` over the files `root`.

    `start` lists the files that every start reads. They go first, and the LibOS marks their end.
    """
    pages, loads = _load_libos(libos)
    with tempfile.TemporaryFile(dir=target.parent) as temporary:
        body = cast(BinaryIO, temporary)
        base = pack({**root, LIBOS_PAGES: File(pages)}, body, [*start, LIBOS_PAGES])[LIBOS_PAGES]
        segments = [s if s.offset == ZEROS else s._replace(offset=base + s.offset) for s in loads]
        _pad(body, CHUNK_SIZE)
        chunks = body.tell() // CHUNK_SIZE
        if chunks > MAX_CHUNKS:
            raise WalletError(f"a zygote image holds at most {MAX_CHUNKS * CHUNK_SIZE >> 30} GiB")
        if not any(0 <= EVENT_ADDRESS - s.address < s.length for s in segments):
            segments.append(_Segment(EVENT_ADDRESS, PAGE_SIZE, READ | WRITE, ZEROS))
        segments.append(_Segment(IMAGE_ADDRESS, body.tell(), READ, 0))
        if len(segments) > SEGMENTS:
            raise WalletError(f"{libos} needs {len(segments)} segments; an image has {SEGMENTS}")

        with target.open("wb") as image:
            image.write(manifest.PREFIX.pack(manifest.MAGIC, manifest.VERSION, chunks))
            image.writelines(SEGMENT.pack(*segment) for segment in segments)
            image.write(bytes(SEGMENT.size * (SEGMENTS - len(segments))))
            body.seek(0)
            image.writelines(hashlib.sha384(body.read(CHUNK_SIZE)).digest() for _ in range(chunks))
            _pad(image, CHUNK_SIZE)
            body.seek(0)
            shutil.copyfileobj(body, image)


def _load_libos(libos: Path) -> tuple[bytes, list[_Segment]]:
    """The pages that the LibOS loads, and their mappings.

    Symbols and debugging information stay behind, so they do not change the measurement.
    """
    try:
        with libos.open("rb") as file:
            loads = [(s.header, s.data()) for s in ELFFile(file).iter_segments("PT_LOAD")]
    except (OSError, ELFError) as error:
        raise WalletError(f"cannot read the LibOS {libos}: {error}") from error
    if not loads or loads[0][0].p_vaddr != START_ENTRY:
        raise WalletError(f"the LibOS {libos} is not linked at {START_ENTRY:#x}")

    pages, segments, free = b"", [], START_ENTRY
    for header, data in loads:
        start = header.p_vaddr - header.p_vaddr % PAGE_SIZE
        if start < free:
            raise WalletError(f"two segments of the LibOS {libos} share the page at {start:#x}")
        protection = sum(bit for flag, bit in _PROTECTIONS.items() if header.p_flags & flag)
        free = _page_up(header.p_vaddr + header.p_memsz)
        zeros = _page_up(header.p_vaddr + len(data)) if data else start
        if data:
            segments.append(_Segment(start, zeros - start, protection, len(pages)))
            pages += (bytes(header.p_vaddr - start) + data).ljust(zeros - start, b"\0")
        if zeros < free:
            segments.append(_Segment(zeros, free - zeros, protection, ZEROS))
    return pages.ljust(MAPPABLE_SIZE, b"\0"), segments


def _page_up(address: int) -> int:
    return address + -address % PAGE_SIZE


def _pad(file: BinaryIO, unit: int) -> None:
    file.write(bytes(-file.tell() % unit))
