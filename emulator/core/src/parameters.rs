//! What QEMU tells a guest about its machine, in the parameter areas of an IGVM file.

use alloc::vec::Vec;
use core::ops::Range;

use igvm_defs::{IGVM_VHS_MEMORY_MAP_ENTRY, MemoryMapEntryType};
use wallet_abi::PAGE_SIZE;
use zerocopy::IntoBytes;

/// The environment's only flag: memory that the file does not name starts out shared.
pub const MEMORY_IS_SHARED: u32 = 1;

pub fn memory_map(ram: &[Range<u64>]) -> Vec<u8> {
    let ram = ram.iter().filter(|range| !range.is_empty());
    let entries = ram.map(|range| IGVM_VHS_MEMORY_MAP_ENTRY {
        starting_gpa_page_number: range.start / PAGE_SIZE,
        number_of_pages: (range.end - range.start) / PAGE_SIZE,
        entry_type: MemoryMapEntryType::MEMORY,
        flags: 0,
        reserved: 0,
    });
    entries.collect::<Vec<_>>().as_bytes().to_vec()
}

/// An MADT that lists the vCPUs' local APICs (ACPI 6.5, 5.2.12).
pub fn madt(cpus: u32) -> Vec<u8> {
    const LENGTH: Range<usize> = 4..8;
    const CHECKSUM: usize = 9;
    const HEADER_SIZE: usize = 36;
    const LOCAL_APIC_ADDRESS: u32 = 0xFEE0_0000;
    const HAS_PICS: u32 = 1;
    let mut table = b"APIC\0\0\0\0\x03\0WALLETEMULATOR".to_vec();
    table.resize(HEADER_SIZE, 0);
    table.extend([LOCAL_APIC_ADDRESS, HAS_PICS].as_bytes());
    for id in 0..cpus as u8 {
        // The type, the length, the processor's id, the APIC's, and a flag for "enabled".
        table.extend([0, 8, id, id, 1, 0, 0, 0]);
    }
    let length = table.len() as u32;
    table[LENGTH].copy_from_slice(length.as_bytes());
    table[CHECKSUM] = table.iter().fold(0u8, |sum, byte| sum.wrapping_sub(*byte));
    table
}
