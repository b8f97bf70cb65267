//! Copy-on-write address spaces, for the monitor and the gate.
//!
//! The page tables are the only record. Each frame in use is *owned* by exactly one entry of one
//! process; any other entry that points to it has *borrowed* it from a sealed ancestor or from the
//! zygote's image, which outlive the borrower. A borrowed entry is never writable, at any level,
//! so a child starts as a copy of its parent's roots and nothing is counted or walked to seal or
//! to fork. Rolling back visits the owned entries, and so costs what the process has dirtied.
//!
//! Between two owners a frame is a [`Frame`], whose type says what it holds. At rest it is only a
//! number in memory, so these functions, and no others, make the type from an address:
//!
//! | Function | Makes | From |
//! |---|---|---|
//! | [`Block::conjure_donated`] | A [`Block`] | A donation that the platform has taken and zeroed |
//! | [`FrameList::push_block`], [`Block::gather`] | Zeroed frames, or a block | Each other |
//! | [`FrameList::pop`] | A [`Zeroed`] frame | The link that it takes off the list |
//! | `Entry::take_frame` | A [`Dirty`] frame | The page table entry that it empties |
//!
//! The types do not follow a frame while an entry holds it. An entry is a word that the processor
//! reads too, and the code that loads one must store it back or move it, never both.
//!
//! Nothing here touches a TLB. The caller flushes before ring 3 runs again.

#![no_std]
#![forbid(unsafe_code)]

mod entry;
mod frame;
mod free;
mod memory;
#[cfg(feature = "mock")]
pub mod mock;
mod parcel;
mod restore;
mod tree;

pub use entry::{Access, Protection};
pub use frame::{Dirty, FRAME_LIMIT, Filled, Frame, FrameAddress, Ram, Words, Zeroed};
pub use free::{Block, FrameList};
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
