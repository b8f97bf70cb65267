//! Page table entries (AMD64 APM volume 2, 5.3), and what Wallet keeps in their spare bits.

use core::sync::atomic::{AtomicU64, Ordering};

use wallet_abi::pal::prot;

use crate::{Dirty, Filled, Frame, FrameAddress, Ram};

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
/// Set from the start, so that the CPU never writes to a table that processes share.
const ACCESSED_DIRTY: u64 = 3 << 5;
const DIRTY: u64 = 1 << 6;
const NO_EXECUTE: u64 = 1 << 63;

/// Present entries: the frame belongs to this entry.
const OWNED: u64 = 1 << 9;
/// Entries that are not present: mapped, but made only when touched.
const LAZY: u64 = 1 << 10;
/// Lazy entries: the address bits hold a page number of the image; without it, zeros.
const FROM_IMAGE: u64 = 1 << 11;
/// Pages and lazy entries: the protection that the process asked for.
const PROTECTION_SHIFT: u32 = 52;
const PROTECTION: u64 = 7 << PROTECTION_SHIFT;

/// What a process does to a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Execute,
}

/// A valid combination of [`prot`] bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Protection(u64);

impl Protection {
    pub const READ: Self = Self(prot::READ);
    pub const READ_WRITE: Self = Self(prot::READ | prot::WRITE);

    pub fn new(bits: u64) -> Option<Self> {
        (bits & !(prot::READ | prot::WRITE | prot::EXECUTE) == 0).then_some(Self(bits))
    }

    pub fn allows(self, access: Access) -> bool {
        match access {
            Access::Read => self.0 != 0,
            Access::Write => self.0 & prot::WRITE != 0,
            Access::Execute => self.0 & prot::EXECUTE != 0,
        }
    }
}

/// What an entry stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Empty,
    /// Zeros, over all that the entry spans.
    Zeros,
    /// The image from this page on, over all that the entry spans.
    Image(u64),
    /// A page or table that belongs to this entry.
    Owned(FrameAddress),
    /// A page or table of an ancestor or of the image.
    Borrowed(FrameAddress),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(transparent)]
pub struct Entry(u64);

impl Entry {
    pub const EMPTY: Self = Self(0);

    /// Acquire, since the monitor adds to an image's tables while gates read them.
    pub fn load(word: &AtomicU64) -> Self {
        Self(word.load(Ordering::Acquire))
    }

    pub fn store(self, word: &AtomicU64) {
        word.store(self.0, Ordering::Release);
    }

    pub fn lazy(protection: Protection, image_page: Option<u32>) -> Self {
        let source = image_page.map_or(0, |page| FROM_IMAGE | u64::from(page) << 12);
        Self(LAZY | source).with_protection(protection)
    }

    pub fn table(ram: &dyn Ram, frame: Frame<Filled>) -> Self {
        let flags = PRESENT | WRITABLE | USER | ACCESSED_DIRTY | OWNED;
        Self(frame.into_address().address() | ram.private_bit() | flags)
    }

    pub fn page(ram: &dyn Ram, frame: Frame<Filled>, protection: Protection) -> Self {
        Self::table(ram, frame).with_protection(protection)
    }

    /// A page that another entry owns.
    pub fn borrowed_page(ram: &dyn Ram, frame: FrameAddress, protection: Protection) -> Self {
        Self(frame.address() | ram.private_bit() | PRESENT | ACCESSED_DIRTY)
            .with_protection(protection)
    }

    /// Empties it, and gives the frame that it owned, if any.
    pub fn take_frame(&mut self) -> Option<Frame<Dirty>> {
        match core::mem::take(self).kind() {
            Kind::Owned(frame) => Some(Frame::conjure(frame)),
            _ => None,
        }
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    pub fn kind(self) -> Kind {
        let frame = FrameAddress::containing(self.0);
        let has = |bits: u64| self.0 & bits == bits;
        if has(PRESENT | OWNED) {
            Kind::Owned(frame)
        } else if has(PRESENT) {
            Kind::Borrowed(frame)
        } else if has(LAZY | FROM_IMAGE) {
            Kind::Image(frame.address() >> 12)
        } else if has(LAZY) {
            Kind::Zeros
        } else {
            Kind::Empty
        }
    }

    pub fn frame(self) -> Option<FrameAddress> {
        (self.0 & PRESENT != 0).then(|| FrameAddress::containing(self.0))
    }

    pub fn protection(self) -> Protection {
        Protection((self.0 & PROTECTION) >> PROTECTION_SHIFT)
    }

    /// For pages and lazy entries. A borrowed page stays read-only whatever is asked.
    pub fn with_protection(self, protection: Protection) -> Self {
        let mut bits = self.0 & !(PROTECTION | USER | WRITABLE | NO_EXECUTE);
        bits |= protection.0 << PROTECTION_SHIFT;
        if protection.allows(Access::Read) {
            bits |= USER;
        }
        if protection.allows(Access::Write) && bits & OWNED != 0 {
            bits |= WRITABLE;
        }
        if !protection.allows(Access::Execute) {
            bits |= NO_EXECUTE;
        }
        Self(bits)
    }

    /// This entry as a child sees it.
    pub fn borrowed(self) -> Self {
        Self(self.0 & !(OWNED | WRITABLE))
    }

    /// The CPU marks it when it next writes there, which it can do only through owned tables.
    pub fn unwritten(self) -> Self {
        Self(self.0 & !DIRTY)
    }

    pub fn is_written(self) -> bool {
        self.0 & DIRTY != 0
    }

    /// For entries that are not present: what lies `pages` further on.
    pub fn advanced(self, pages: u64) -> Self {
        match self.kind() {
            Kind::Image(_) => Self(self.0 + (pages << 12)),
            _ => self,
        }
    }
}
