//! Builds the monitor's page tables. They map no page of their own, so they cannot change.

use std::ops::Range;

use wallet_abi::PAGE_SIZE;
use wallet_svsm::layout::{BOOT_TABLES, C_BITS, ENTRY_SHARED_BIT, MONITOR, PAGE_TABLES};

const PRESENT: u64 = 1 << 0;
const WRITABLE: u64 = 1 << 1;
const ACCESSED: u64 = 1 << 5;
const DIRTY: u64 = 1 << 6;
const LARGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;
const ADDRESS: u64 = 0x000F_FFFF_FFFF_F000;
const ROOT_LEVEL: u32 = 3;

pub type Table = [u64; 512];

/// What a mapping allows. None is both writable and executable.
#[derive(Clone, Copy)]
pub enum Access {
    Code,
    ReadOnly,
    Data,
    Shared,
}

impl Access {
    fn flags(self) -> u64 {
        match self {
            Self::Code => ACCESSED,
            Self::ReadOnly => ACCESSED | NO_EXECUTE,
            Self::Data => ACCESSED | NO_EXECUTE | WRITABLE | DIRTY,
            Self::Shared => Self::Data.flags() | 1 << ENTRY_SHARED_BIT,
        }
    }
}

/// Tables for [`PAGE_TABLES`]. No entry is present or has the C-bit: the entry code adds both.
pub struct PageTables(Vec<Table>);

impl PageTables {
    pub fn new() -> Self {
        Self(vec![[0; 512]])
    }

    /// Maps monitor memory at its own address.
    pub fn map_in_place(&mut self, range: Range<u64>, access: Access) {
        self.map(range.start, range, access);
    }

    /// Maps `physical` at the virtual address `start`, with the largest pages that fit.
    pub fn map(&mut self, start: u64, physical: Range<u64>, access: Access) {
        let mut frame = physical.start;
        while frame < physical.end {
            let address = start + (frame - physical.start);
            let fits =
                |size| (address | frame).is_multiple_of(size) && physical.end - frame >= size;
            let level = (1..ROOT_LEVEL)
                .rfind(|&level| fits(span(level)))
                .unwrap_or(0);
            let entry = self.entry(address, level);
            assert_eq!(*entry, 0, "{address:#x} is mapped twice");
            *entry = frame | access.flags() | if level > 0 { LARGE } else { 0 };
            frame += span(level);
        }
    }

    /// All of [`PAGE_TABLES`].
    pub fn finish(mut self) -> Vec<Table> {
        let room = ((PAGE_TABLES.end - PAGE_TABLES.start) / PAGE_SIZE) as usize;
        assert!(
            self.0.len() <= room,
            "the layout has too little room for page tables"
        );
        self.0.resize(room, [0; 512]);
        self.0
    }

    fn entry(&mut self, address: u64, level: u32) -> &mut u64 {
        let mut table = 0;
        for above in (level + 1..=ROOT_LEVEL).rev() {
            let slot = index(address, above);
            if self.0[table][slot] == 0 {
                let next = PAGE_TABLES.start + self.0.len() as u64 * PAGE_SIZE;
                self.0[table][slot] = next | WRITABLE | ACCESSED;
                self.0.push([0; 512]);
            }
            table = (((self.0[table][slot] & ADDRESS) - PAGE_TABLES.start) / PAGE_SIZE) as usize;
        }
        &mut self.0[table][index(address, level)]
    }
}

/// The tables at [`BOOT_TABLES`], which the monitor's `entry.s` explains.
pub fn boot_tables() -> [Table; 2] {
    let [mut root, mut windows] = [[0; 512]; 2];
    root[index(MONITOR.start, ROOT_LEVEL)] =
        (BOOT_TABLES + PAGE_SIZE) | PRESENT | WRITABLE | ACCESSED;
    windows[0] = MONITOR.start | PRESENT | LARGE | Access::Code.flags();
    for position in C_BITS {
        windows[position as usize] =
            MONITOR.start | 1 << position | PRESENT | LARGE | Access::Data.flags();
    }
    [root, windows]
}

/// The bytes that one entry at `level` maps.
fn span(level: u32) -> u64 {
    PAGE_SIZE << (9 * level)
}

fn index(address: u64, level: u32) -> usize {
    (address / span(level) % 512) as usize
}
