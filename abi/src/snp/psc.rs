//! Page state changes: a [`Header`], then 64-bit entries (GHCB 4.1.6).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The most entries that fit the GHCB's shared buffer.
pub const MAX_ENTRIES: usize = 253;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Header {
    /// The next entry to process. The list is done when it exceeds `end_entry`.
    pub current_entry: u16,
    /// The last entry, inclusive.
    pub end_entry: u16,
    pub reserved: u32,
}

/// The fields of an entry.
pub mod entry {
    /// How many small pages of the entry are done.
    pub const CURRENT_PAGE_MASK: u64 = 0xFFF;
    pub const ADDRESS_MASK: u64 = 0x000F_FFFF_FFFF_F000;
    /// Four bits that hold an [`super::operation`].
    pub const OPERATION_SHIFT: u32 = 52;
    pub const LARGE: u64 = 1 << 56;
}

pub mod operation {
    pub const PRIVATE: u64 = 1;
    pub const SHARED: u64 = 2;
    pub const SMASH_HINT: u64 = 3;
    pub const UNSMASH_HINT: u64 = 4;
}

/// Info 2 on return.
pub mod error {
    pub const INVALID_HEADER: u64 = 1 << 32 | 1;
    pub const INVALID_ENTRY: u64 = 1 << 32 | 2;
    pub const GENERIC: u64 = 0x100 << 32;
}
