//! The nested page tables, one tree for each VMPL. They are a cache of what the RMP allows.
//!
//! A nested address is a guest address with or without the C-bit, so each page has two aliases.

use core::ops::Range;

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::VMPL_COUNT;

use crate::host::Physical;

/// Present, with the user bit that every nested access needs, and already accessed and dirty.
pub const READABLE: u64 = 0x65;
pub const WRITABLE: u64 = 1 << 1;
pub const LARGE: u64 = 1 << 7;
pub const NO_EXECUTE: u64 = 1 << 63;
pub const ADDRESS_MASK: u64 = 0x000F_FFFF_FFFF_F000;

pub struct Nested {
    roots: [u64; VMPL_COUNT],
    /// Zeroed host memory. A table is never freed, so the size of the guest bounds their number.
    pool: Range<u64>,
}

impl Nested {
    pub fn new(pool: Range<u64>) -> Self {
        let mut nested = Self {
            roots: [0; VMPL_COUNT],
            pool,
        };
        nested.roots = [(); VMPL_COUNT].map(|()| nested.allocate(1));
        nested
    }

    pub fn root(&self, vmpl: usize) -> u64 {
        self.roots[vmpl]
    }

    /// The host address of some zeroed pages.
    pub fn allocate(&mut self, pages: u64) -> u64 {
        let start = self.pool.start;
        self.pool.start += pages * PAGE_SIZE;
        assert!(
            self.pool.start <= self.pool.end,
            "no memory is left for nested page tables"
        );
        start
    }

    /// Where the page directory entry for `address` is, if its directory exists.
    pub fn find(&self, host: &impl Physical, vmpl: usize, address: u64) -> Option<u64> {
        let mut table = self.roots[vmpl];
        for level in [3, 2] {
            table = host.read::<u64>(slot(table, address, level)) & ADDRESS_MASK;
            if table == 0 {
                return None;
            }
        }
        Some(slot(table, address, 1))
    }

    /// Where the page directory entry for `address` is, making its directory if need be.
    pub fn find_or_make(&mut self, host: &impl Physical, vmpl: usize, address: u64) -> u64 {
        let mut table = self.roots[vmpl];
        for level in [3, 2] {
            let slot = slot(table, address, level);
            table = host.read::<u64>(slot) & ADDRESS_MASK;
            if table == 0 {
                table = self.allocate(1);
                host.write(slot, &(table | READABLE | WRITABLE));
            }
        }
        slot(table, address, 1)
    }
}

/// Where the entry for `address` is in a table of the given level, 0 being the last.
pub fn slot(table: u64, address: u64, level: u32) -> u64 {
    table + (address >> (12 + 9 * level) & 511) * 8
}

/// Whether replacing the entry `old` by `new` takes anything away.
pub fn revokes(old: u64, new: u64) -> bool {
    let rights = |entry: u64| (entry ^ NO_EXECUTE) & (READABLE | WRITABLE | NO_EXECUTE);
    old != 0 && ((old ^ new) & ADDRESS_MASK != 0 || rights(old) & !rights(new) != 0)
}
