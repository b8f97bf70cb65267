"""Cuts debugging data off a program. binutils' `strip` would make each version's own bytes."""

import struct
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

_X86_64 = b"\x7fELF\x02\x01"
_SECTIONS_OFFSET = 0x28  # of e_shoff in the file's header
_CONTENT_OFFSET = 0x18  # of sh_offset in a section's header


def strip(file: Path) -> None:
    """Drop what `file` has after its last segment, if it is a program or a shared library.

    The sections that are loaded keep their headers, so a linker can still read it.
    """
    with file.open("r+b") as stream:
        if stream.read(len(_X86_64)) != _X86_64:
            return
        elf = ELFFile(stream)
        if not (elf.num_segments() and elf.num_sections()):
            return
        end = max(segment["p_offset"] + segment["p_filesz"] for segment in elf.iter_segments())
        names = elf.get_section(elf["e_shstrndx"]).data()
        headers = bytearray()
        for index, section in enumerate(elf.iter_sections()):
            stream.seek(elf["e_shoff"] + index * elf["e_shentsize"])
            header = bytearray(stream.read(elf["e_shentsize"]))
            if index == elf["e_shstrndx"]:
                struct.pack_into("<Q", header, _CONTENT_OFFSET, end)
            elif not section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                header = bytearray(len(header))
            headers += header
        names += bytes(-(end + len(names)) % 8)
        stream.seek(end)
        stream.write(names + headers)
        stream.truncate()
        stream.seek(_SECTIONS_OFFSET)
        stream.write(struct.pack("<Q", end + len(names)))
