//! Operands and results of the instructions that change the reverse map table (APM 3).
//!
//! Both take a virtual address in RAX and a page size in RCX, and return a result in EAX.
//! PVALIDATE takes 1 in EDX to validate and 0 to rescind, and sets CF if nothing changed.
//! RMPADJUST takes [`adjust`] attributes in RDX.

pub const SIZE_4K: u64 = 0;
pub const SIZE_2M: u64 = 1;

pub const SUCCESS: u32 = 0;
pub const FAIL_INPUT: u32 = 1;
pub const FAIL_PERMISSION: u32 = 2;
pub const FAIL_INUSE: u32 = 3;
/// A 2 MiB operation on memory that the host backs with 4 KiB entries.
pub const FAIL_SIZEMISMATCH: u32 = 6;

/// What a VMPL may do with a page (APM 2, 15.36.7).
pub mod permission {
    pub const NONE: u8 = 0;
    pub const READ: u8 = 1 << 0;
    pub const WRITE: u8 = 1 << 1;
    pub const EXECUTE_USER: u8 = 1 << 2;
    pub const EXECUTE_SUPERVISOR: u8 = 1 << 3;
    pub const ALL: u8 = READ | WRITE | EXECUTE_USER | EXECUTE_SUPERVISOR;
}

/// RMPADJUST's attributes. Bits 7:0 hold the target VMPL.
pub mod adjust {
    pub const PERMISSION_SHIFT: u32 = 8;
    pub const VMSA: u64 = 1 << 16;
}
