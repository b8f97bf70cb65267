//! The loadable part of a static ELF executable, in whole pages.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use elf::ElfBytes;
use elf::abi::{EM_X86_64, ET_EXEC, PF_W, PF_X, PT_LOAD};
use elf::endian::LittleEndian;
use wallet_abi::PAGE_SIZE;

pub struct Image {
    pub entry: u64,
    pub segments: Vec<Segment>,
}

pub struct Segment {
    pub address: u64,
    pub bytes: Vec<u8>,
    /// As in ELF.
    pub flags: u32,
}

impl Segment {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }
}

/// Reads an executable that must lie within the virtual addresses `room`.
pub fn load(file: &[u8], room: Range<u64>) -> Result<Image> {
    let elf = ElfBytes::<LittleEndian>::minimal_parse(file).context("not an ELF file")?;
    ensure!(
        elf.ehdr.e_type == ET_EXEC && elf.ehdr.e_machine == EM_X86_64,
        "not an x86-64 executable with a fixed address"
    );
    let mut segments: Vec<Segment> = Vec::new();
    let headers = elf.segments().context("no program headers")?;
    for header in headers
        .iter()
        .filter(|header| header.p_type == PT_LOAD && header.p_memsz > 0)
    {
        let (start, end) = (
            header.p_vaddr,
            header.p_vaddr.saturating_add(header.p_memsz),
        );
        let address = start - start % PAGE_SIZE;
        ensure!(
            room.start <= start && end <= room.end,
            "the segment at {start:#x} lies outside {room:#x?}"
        );
        ensure!(
            segments
                .last()
                .is_none_or(|last| last.range().end <= address),
            "the segment at {start:#x} does not start on a page after the one before"
        );
        ensure!(
            header.p_flags & (PF_W | PF_X) != PF_W | PF_X,
            "the segment at {start:#x} is both writable and executable"
        );
        ensure!(
            header.p_filesz <= header.p_memsz,
            "the segment at {start:#x} is smaller than its contents"
        );
        let mut bytes = vec![0; (start - address) as usize];
        bytes.extend(elf.segment_data(&header)?);
        bytes.resize((end.next_multiple_of(PAGE_SIZE) - address) as usize, 0);
        segments.push(Segment {
            address,
            bytes,
            flags: header.p_flags,
        });
    }
    let entry = elf.ehdr.e_entry;
    ensure!(
        segments
            .iter()
            .any(|segment| segment.flags & PF_X != 0 && segment.range().contains(&entry)),
        "the entry point {entry:#x} is not in executable code"
    );
    Ok(Image { entry, segments })
}
