//! Reads and checks the SEV metadata of an OVMF image (edk2, OvmfPkg/ResetVector).
//!
//! OVMF is untrusted, so the monitor never parses it. It gets the result, measured.

use anyhow::{Context, Result, bail, ensure};
use uuid::{Uuid, uuid};
use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::vmsa::Vmsa;
use wallet_svsm::parameters::{Firmware, Region};
use wallet_svsm::vmsa;
use zerocopy::{FromBytes, FromZeros};

const TABLE: Uuid = uuid!("96b582de-1fb2-45f7-baea-a366c55a082d");
const SEV_METADATA: Uuid = uuid!("dc886566-984a-4798-a75e-5585a7bf67cc");
/// The reset vector's code follows the table.
const AFTER_TABLE: usize = 32;
/// The image ends here, so that it holds the reset vector.
const END: u64 = 1 << 32;
const MAX_SIZE: u64 = 16 << 20;

/// `mov eax, cr0`, with which OVMF tells real mode from TDX's protected mode.
const FIRST_INSTRUCTION: [u8; 3] = [0x0F, 0x20, 0xC0];
/// `hlt`, and a jump back to it.
const HALT_LOOP: [u8; 3] = [0xF4, 0xEB, 0xFD];
/// The bytes from the reset vector to the end of the image.
const RESET_VECTOR: usize = 16;

const MEMORY: u32 = 1;
const SECRETS: u32 = 2;
const CPUID: u32 = 3;
const CALLING_AREA: u32 = 4;
const KERNEL_HASHES: u32 = 0x10;

#[derive(FromBytes)]
#[repr(C)]
struct MetadataHeader {
    signature: [u8; 4],
    _length: u32,
    version: u32,
    count: u32,
}

#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
struct Section {
    start: u32,
    size: u32,
    kind: u32,
}

impl Section {
    fn region(self) -> Region {
        let start = u64::from(self.start);
        Region {
            start,
            end: start + u64::from(self.size),
        }
    }
}

pub fn describe(image: &[u8]) -> Result<Firmware> {
    let size = image.len() as u64;
    ensure!(
        size.is_multiple_of(PAGE_SIZE) && (PAGE_SIZE..=MAX_SIZE).contains(&size),
        "its size, {size} bytes, is not whole pages up to {} MiB",
        MAX_SIZE >> 20
    );
    let mut firmware = Firmware::new_zeroed();
    firmware.image = Region {
        start: END - size,
        end: END,
    };

    let sections = sections(image, firmware.memory.len())?;
    let mut taken = vec![firmware.image];
    for (slot, section) in firmware.memory.iter_mut().zip(&sections) {
        let Region { start, end } = section.region();
        ensure!(
            [MEMORY, SECRETS, CPUID, CALLING_AREA, KERNEL_HASHES].contains(&section.kind),
            "the section at {start:#x} is of the unknown kind {:#x}",
            section.kind
        );
        ensure!(
            (start | end).is_multiple_of(PAGE_SIZE),
            "the section at {start:#x} is not whole pages"
        );
        ensure!(
            taken
                .iter()
                .all(|other| end <= other.start || other.end <= start),
            "the section at {start:#x} overlaps another or the image"
        );
        *slot = section.region();
        taken.push(*slot);
    }
    firmware.secrets_page = only_page(&sections, SECRETS, "secrets page")?;
    firmware.cpuid_page = only_page(&sections, CPUID, "CPUID page")?;
    firmware.calling_area = only_page(&sections, CALLING_AREA, "SVSM calling area")?;
    Ok(firmware)
}

/// The image with a loop at its reset vector, and the VMSA that starts it all the same.
///
/// KVM gives each vCPU but the first a VMSA that starts there at VMPL-0, and the host can run those
/// at any time. The image must have passed [`describe`].
pub fn park_reset_vector(image: &[u8]) -> Result<(Vec<u8>, Vmsa)> {
    let mut parked = image.to_vec();
    let first = &mut parked[image.len() - RESET_VECTOR..][..HALT_LOOP.len()];
    ensure!(
        *first == FIRST_INSTRUCTION,
        "its reset vector does not start with `mov eax, cr0`"
    );
    first.copy_from_slice(&HALT_LOOP);
    let mut start = vmsa::reset();
    (start.rax, start.rip) = (start.cr0, start.rip + FIRST_INSTRUCTION.len() as u64);
    Ok((parked, start))
}

fn only_page(sections: &[Section], kind: u32, name: &str) -> Result<u64> {
    let found: Vec<_> = sections
        .iter()
        .filter(|section| section.kind == kind)
        .collect();
    match found[..] {
        [section] if u64::from(section.size) == PAGE_SIZE => Ok(section.start.into()),
        _ => bail!("it does not name exactly one {name}; OVMF 2024.05 and later do"),
    }
}

fn sections(image: &[u8], limit: usize) -> Result<Vec<Section>> {
    let metadata = metadata(image).context("it has no SEV metadata")?;
    let (header, rest) = MetadataHeader::read_from_prefix(metadata)
        .ok()
        .filter(|(header, _)| &header.signature == b"ASEV" && header.version == 1)
        .context("its SEV metadata is not of version 1")?;
    let count = header.count as usize;
    ensure!(
        count <= limit,
        "it has {count} sections; the limit is {limit}"
    );
    let read = |index| Section::read_from_prefix(rest.get(index * size_of::<Section>()..)?).ok();
    let sections = (0..count).map(|index| Some(read(index)?.0));
    sections
        .collect::<Option<_>>()
        .context("its SEV metadata is cut short")
}

/// The image from the start of the metadata on.
fn metadata(image: &[u8]) -> Option<&[u8]> {
    let (_, guid, mut entries) = last_entry(&image[..image.len() - AFTER_TABLE])?;
    if guid != TABLE {
        return None;
    }
    loop {
        let (before, guid, body) = last_entry(entries)?;
        if guid == SEV_METADATA {
            let from_end = u32::read_from_bytes(body).ok()? as usize;
            return image.get(image.len().checked_sub(from_end)?..);
        }
        entries = before;
    }
}

/// Splits off an entry, which is a body, the entry's whole length and a GUID, in that order.
fn last_entry(bytes: &[u8]) -> Option<(&[u8], Uuid, &[u8])> {
    let (rest, guid) = bytes.split_last_chunk()?;
    let (rest, length) = rest.split_last_chunk()?;
    let start = bytes
        .len()
        .checked_sub(u16::from_le_bytes(*length).into())?;
    let (before, body) = rest.split_at_checked(start)?;
    Some((before, Uuid::from_bytes_le(*guid), body))
}
