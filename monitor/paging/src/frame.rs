//! Frames of the pool, access to them, and lists of free ones.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wallet_abi::PAGE_SIZE;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Every frame lies below this address, and the monitor's own memory does not.
pub const FRAME_LIMIT: u64 = 1 << 39;

/// A page of guest-physical memory below [`FRAME_LIMIT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame(u64);

impl Frame {
    /// The frame that holds `address`. Bits from [`FRAME_LIMIT`] up are dropped.
    pub fn containing(address: u64) -> Self {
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
    fn words(&self, frame: Frame) -> &Words;
    /// Panics if the range leaves the frame.
    fn read(&self, frame: Frame, offset: usize, bytes: &mut [u8]);
    /// Panics if the range leaves the frame.
    fn write(&self, frame: Frame, offset: usize, bytes: &[u8]);
    fn copy(&self, from: Frame, to: Frame);
    fn zero(&self, frame: Frame);
}

/// Free frames, linked through their first word and otherwise zero. A frame gets here only by
/// being zeroed, so no process can be handed another's data.
#[derive(Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct FrameList {
    head: u64,
    tail: u64,
    length: u64,
}

impl FrameList {
    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Zeroes `frame`, to which nothing may point any more, and adds it.
    pub fn push(&mut self, ram: &dyn Ram, frame: Frame) {
        ram.zero(frame);
        self.push_zeroed(ram, frame);
    }

    /// Adds a frame that holds only zeros.
    pub fn push_zeroed(&mut self, ram: &dyn Ram, frame: Frame) {
        ram.words(frame)[0].store(self.head, Relaxed);
        if self.length == 0 {
            self.tail = frame.0;
        }
        self.head = frame.0;
        self.length += 1;
    }

    /// Takes a frame that holds only zeros.
    pub fn pop(&mut self, ram: &dyn Ram) -> Option<Frame> {
        self.length = self.length.checked_sub(1)?;
        let frame = Frame::containing(self.head);
        let link = &ram.words(frame)[0];
        self.head = link.load(Relaxed);
        link.store(0, Relaxed);
        Some(frame)
    }

    /// Its frames, which stay on it.
    pub fn iter(&self, ram: &dyn Ram) -> impl Iterator<Item = Frame> {
        let mut next = self.head;
        (0..self.length).map(move |_| {
            let frame = Frame::containing(next);
            next = ram.words(frame)[0].load(Relaxed);
            frame
        })
    }

    /// Adds all of `other`, in constant time.
    pub fn append(&mut self, ram: &dyn Ram, other: Self) {
        if self.is_empty() {
            *self = other;
        } else if !other.is_empty() {
            ram.words(Frame::containing(self.tail))[0].store(other.head, Relaxed);
            self.tail = other.tail;
            self.length += other.length;
        }
    }

    /// Takes up to `count` frames.
    pub fn split_off(&mut self, ram: &dyn Ram, count: u64) -> Self {
        let mut taken = Self::default();
        while taken.length < count
            && let Some(frame) = self.pop(ram)
        {
            taken.push_zeroed(ram, frame);
        }
        taken
    }
}
