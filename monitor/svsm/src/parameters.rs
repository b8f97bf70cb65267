//! What the IGVM packer tells the monitor, in a page that the launch digest covers.

use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Parameters {
    pub firmware: Firmware,
    pub gate: Gate,
}

/// Where the guest's firmware lies, and what its SEV metadata asks for.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Firmware {
    /// Validated at launch. Only its last page is measured.
    pub image: Region,
    /// To be validated before the firmware starts, the three pages below included. Unused
    /// entries are empty.
    pub memory: [Region; 16],
    pub secrets_page: u64,
    /// The launch fills in and validates this one.
    pub cpuid_page: u64,
    pub calling_area: u64,
}

/// Whole pages of guest physical memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Region {
    pub start: u64,
    pub end: u64,
}

impl Region {
    pub const fn range(self) -> Range<u64> {
        self.start..self.end
    }
}

/// The gate's image, which lies in [`crate::layout::GATE`]. All zeros if there is none.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Gate {
    pub entry: u64,
    /// Unused entries are empty.
    pub segments: [Segment; 4],
}

impl Gate {
    /// The virtual address at which the gate is linked.
    pub const BASE: u64 = 0xFFFF_FFFF_8000_0000;
}

/// Whole pages of the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Segment {
    pub physical_address: u64,
    pub virtual_address: u64,
    pub size: u64,
    /// As in ELF. No segment is both writable and executable.
    pub flags: u64,
}

impl Segment {
    pub const EXECUTABLE: u64 = 1;
    pub const WRITABLE: u64 = 2;
}
