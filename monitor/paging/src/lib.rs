//! Copy-on-write address spaces, for the monitor and the gate.
//!
//! The page tables are the only record. Each frame in use is *owned* by exactly one entry of one
//! process; any other entry that points to it has *borrowed* it from a sealed ancestor or from the
//! zygote's image, which outlive the borrower. A borrowed entry is never writable, at any level,
//! so a child starts as a copy of its parent's roots and nothing is counted or walked to seal or
//! to fork. Rolling back visits the owned entries, and so costs what the process has dirtied.
//!
//! Nothing here touches a TLB. The caller flushes before ring 3 runs again.

#![no_std]
#![forbid(unsafe_code)]

mod entry;
mod frame;
mod memory;
#[cfg(feature = "mock")]
pub mod mock;
mod parcel;
mod restore;
mod tree;

pub use entry::{Access, Protection};
pub use frame::{FRAME_LIMIT, Frame, FrameList, Ram, Words};
pub use memory::{Editor, Image, Memory, Pages};
pub use parcel::Parcel;

/// Why an operation on memory stopped. Each may be repeated once the cause is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// An argument is out of range, or the address is not mapped for this access.
    Denied,
    /// The free list must hold this many frames.
    NeedFrames(u64),
    /// This page of the zygote's image has not been loaded.
    NeedImagePage(u64),
    /// The process would exceed its memory limit.
    OverLimit,
}
