//! Frames of the pool: where each is, who owns it, and what it may hold.

use core::marker::PhantomData;
use core::sync::atomic::AtomicU64;

use wallet_abi::PAGE_SIZE;

/// Every frame lies below this address, and the monitor's own memory does not.
pub const FRAME_LIMIT: u64 = 1 << 39;

/// Where a page of guest-physical memory below [`FRAME_LIMIT`] is. It owns nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FrameAddress(u64);

impl FrameAddress {
    /// Of the frame that holds `address`. Bits from [`FRAME_LIMIT`] up are dropped.
    pub(crate) fn containing(address: u64) -> Self {
        Self(address & (FRAME_LIMIT - PAGE_SIZE))
    }

    pub fn address(self) -> u64 {
        self.0
    }
}

/// A frame seen as a page table.
pub type Words = [AtomicU64; 512];

/// The contents of the pool's frames.
pub trait Ram: Sync {
    /// The C-bit, which marks a page table entry as private.
    fn private_bit(&self) -> u64;
    fn words(&self, frame: FrameAddress) -> &Words;
    /// Panics if the range leaves the frame.
    fn read(&self, frame: FrameAddress, offset: usize, bytes: &mut [u8]);
    /// Panics if the range leaves the frame.
    fn write(&self, frame: FrameAddress, offset: usize, bytes: &[u8]);
    fn copy(&self, from: FrameAddress, to: FrameAddress);
    fn zero(&self, frame: FrameAddress);
}

/// The state of a frame that may hold what its last owner left.
pub enum Dirty {}
/// The state of a frame that holds only zeros.
pub enum Zeroed {}
/// The state of a frame that holds only what was written for its next owner.
pub enum Filled {}

/// The ownership of a frame that is on its way between a free list and a page table entry.
///
/// Each change of its `State` consumes it. A list takes only a [`Zeroed`] one, and an entry only a
/// [`Filled`] one, which a [`Dirty`] one becomes only by being overwritten whole.
///
/// ```
/// # use wallet_paging::{Dirty, Frame, FrameList, Ram};
/// fn free(ram: &dyn Ram, list: &mut FrameList, frame: Frame<Dirty>) {
///     list.push(ram, frame.zero(ram));
/// }
/// ```
///
/// A frame that has not been zeroed cannot be freed:
///
/// ```compile_fail,E0308
/// # use wallet_paging::{Dirty, Frame, FrameList, Ram};
/// fn free(ram: &dyn Ram, list: &mut FrameList, frame: Frame<Dirty>) {
///     list.push(ram, frame);
/// }
/// ```
///
/// Nor can it be prepared for a process, as a zeroed one can:
///
/// ```
/// # use wallet_paging::{Filled, Frame, Zeroed};
/// fn prepare(frame: Frame<Zeroed>) -> Frame<Filled> {
///     frame.fill(|_| ())
/// }
/// ```
///
/// ```compile_fail,E0599
/// # use wallet_paging::{Dirty, Filled, Frame};
/// fn prepare(frame: Frame<Dirty>) -> Frame<Filled> {
///     frame.fill(|_| ())
/// }
/// ```
///
/// A frame cannot have two owners, whether by use or by copy:
///
/// ```compile_fail,E0382
/// # use wallet_paging::{Frame, FrameList, Ram, Zeroed};
/// fn free(ram: &dyn Ram, one: &mut FrameList, other: &mut FrameList, frame: Frame<Zeroed>) {
///     one.push(ram, frame);
///     other.push(ram, frame);
/// }
/// ```
///
/// ```compile_fail,E0277
/// # use wallet_paging::{Frame, Zeroed};
/// fn double(frame: &Frame<Zeroed>) -> Frame<Zeroed> {
///     Clone::clone(frame)
/// }
/// ```
///
/// No other crate can make one from its address:
///
/// ```compile_fail,E0624
/// # use wallet_paging::{Frame, FrameAddress, Zeroed};
/// fn forge(address: FrameAddress) -> Frame<Zeroed> {
///     Frame::conjure(address)
/// }
/// ```
#[must_use = "a frame that is dropped is lost to the pool"]
pub struct Frame<State>(FrameAddress, PhantomData<State>);

impl<State> Frame<State> {
    /// Takes the caller's word that it owns the frame, and for its state. The crate's
    /// documentation lists the callers.
    pub(crate) fn conjure(address: FrameAddress) -> Self {
        Self(address, PhantomData)
    }

    /// Gives up the ownership to whatever records the address.
    pub(crate) fn into_address(self) -> FrameAddress {
        self.0
    }

    pub fn address(&self) -> u64 {
        self.0.address()
    }

    pub fn zero(self, ram: &dyn Ram) -> Frame<Zeroed> {
        ram.zero(self.0);
        Frame(self.0, PhantomData)
    }

    /// Overwrites all of it with what `original` holds.
    pub fn copy_from(self, ram: &dyn Ram, original: FrameAddress) -> Frame<Filled> {
        ram.copy(original, self.0);
        Frame(self.0, PhantomData)
    }
}

impl Frame<Filled> {
    /// Only in this state can it be written to and stay as it is.
    pub(crate) fn location(&self) -> FrameAddress {
        self.0
    }
}

impl Frame<Zeroed> {
    /// Lets `write` replace any of its zeros.
    pub fn fill(self, write: impl FnOnce(FrameAddress)) -> Frame<Filled> {
        write(self.0);
        Frame(self.0, PhantomData)
    }

    /// For an owner that is to see zeros.
    pub fn blank(self) -> Frame<Filled> {
        self.fill(|_| ())
    }
}
