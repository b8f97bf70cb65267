//! All of the LibOS's unsafe code: address spaces, extents of the common region, and raw copies.
//!
//! No Rust value lives in a space or an extent, so mapping over either cannot break Rust's rules.
//! A copy that meets an unmapped page faults, which ends the request; callers check first.

#![allow(unsafe_code)]

use linux_raw_sys::net;
use wallet_libos_pal::{self as pal, COMMON, Pal, SPACE_END, prot};

use super::ranges::RangeMap;
use crate::prelude::*;

/// The LibOS's own heap.
pub const HEAP: Range<u64> = COMMON.start..COMMON.start + (32 << 30);
const EXTENTS: Range<u64> = HEAP.end..COMMON.end;

/// The books on what the PAL has handed out.
pub struct Holdings {
    pal: &'static dyn Pal,
    current: Cell<pal::Space>,
    /// Whether the current space has lost its owner. It can be deleted only after a switch.
    orphaned: Cell<bool>,
    extents: RefCell<RangeMap<()>>,
    /// The input that programs may read where it lies.
    shown: RefCell<Option<pal::Input>>,
}

impl Holdings {
    pub fn new(pal: &'static dyn Pal) -> Self {
        Self {
            pal,
            current: Cell::new(pal::Space::FIRST),
            orphaned: Cell::new(true),
            extents: RefCell::new(RangeMap::new()),
            shown: RefCell::default(),
        }
    }

    /// Gives back the pages of `input`, which has them to itself.
    pub fn discard(&self, input: pal::Input) {
        let Range { start, end } = input.into_addresses();
        let pages = start - start % PAGE_SIZE..end.next_multiple_of(PAGE_SIZE);
        // SAFETY: the input that could show them is gone.
        unsafe { self.pal.unmap(pages) }
    }

    /// Lets system calls read from `input`, and gives back the one that they could before.
    pub fn show(&self, input: Option<pal::Input>) -> Option<pal::Input> {
        self.shown.replace(input)
    }
}

/// An address space, which becomes the current one whenever it is used.
pub struct Space {
    pub holdings: &'static Holdings,
    id: pal::Space,
}

impl Space {
    pub fn empty(holdings: &'static Holdings) -> Result<Self> {
        // The policy may allow no second space, so one that has lost its owner is used again.
        let id = if holdings.orphaned.take() {
            // SAFETY: nothing of the LibOS lives in a space.
            unsafe { holdings.pal.unmap(0..SPACE_END) };
            holdings.current.get()
        } else {
            holdings.pal.create_space(false).ok_or(ENOMEM)?
        };
        Ok(Self { holdings, id })
    }

    pub fn duplicate(&self) -> Result<Self> {
        self.activate();
        let holdings = self.holdings;
        let id = holdings.pal.create_space(true).ok_or(EAGAIN)?;
        Ok(Self { holdings, id })
    }

    pub fn activate(&self) {
        let holdings = self.holdings;
        if holdings.current.get() != self.id {
            holdings.pal.switch_space(self.id);
            let previous = holdings.current.replace(self.id);
            if holdings.orphaned.take() {
                holdings.pal.delete_space(previous);
            }
        }
    }

    fn pal_for(&self, end: u64) -> &'static dyn Pal {
        assert!(end <= SPACE_END);
        self.activate();
        self.holdings.pal
    }

    pub fn map(&self, range: Range<u64>, protection: u64, image_offset: Option<u64>) {
        // SAFETY: `pal_for` keeps the range within the space.
        unsafe { self.pal_for(range.end).map(range, protection, image_offset) }
    }

    pub fn unmap(&self, range: Range<u64>) {
        // SAFETY: as in `map`.
        unsafe { self.pal_for(range.end).unmap(range) }
    }

    pub fn protect(&self, range: Range<u64>, protection: u64) {
        // SAFETY: as in `map`.
        unsafe { self.pal_for(range.end).protect(range, protection) }
    }

    pub fn relocate(&self, range: Range<u64>, to: u64) {
        let end = range.end.max(to + (range.end - range.start));
        // SAFETY: as in `map`, for both ranges.
        unsafe { self.pal_for(end).relocate(range, to) }
    }

    /// Makes the pages of `input` from `offset` on the writable pages `to`.
    pub fn adopt(&self, input: pal::Input, offset: usize, to: Range<u64>) {
        let (whole, length) = (input.into_addresses(), to.end - to.start);
        let start = whole.start + offset as u64;
        assert!(start + length <= whole.end);
        // SAFETY: as in `map`, and the input that could show the other range is gone.
        unsafe {
            self.pal_for(to.end)
                .relocate(start..start + length, to.start)
        };
        self.protect(to, prot::READ | prot::WRITE);
    }

    /// Moves the pages of `range` to `offset` in `extent`.
    pub fn surrender(&self, range: Range<u64>, extent: &Extent, offset: u64) {
        assert!(offset + (range.end - range.start) <= extent.capacity());
        // SAFETY: as in `map`, and the other pages are the extent's.
        unsafe {
            self.pal_for(range.end)
                .relocate(range, extent.range.start + offset)
        }
    }

    /// Moves the pages at `offset` in `extent` to `range`. The caller surrenders them again before
    /// anything else uses the extent.
    pub fn borrow(&self, range: Range<u64>, extent: &Extent, offset: u64) {
        let (start, length) = (extent.range.start + offset, range.end - range.start);
        assert!(offset + length <= extent.capacity());
        // SAFETY: as in `surrender`.
        unsafe {
            self.pal_for(range.end)
                .relocate(start..start + length, range.start)
        }
    }

    /// The program's memory: in this space, or in an extent.
    fn pointer(&self, address: u64, length: usize) -> *mut u8 {
        let end = address + length as u64;
        if !(EXTENTS.start <= address && end <= EXTENTS.end) {
            self.pal_for(end);
        }
        address as *mut u8
    }

    /// Whether `range` is within the input of [`Holdings::show`].
    pub fn shows(&self, range: Range<u64>) -> bool {
        self.holdings.shown.borrow().as_ref().is_some_and(|input| {
            let bytes = input.bytes().as_ptr_range();
            bytes.start as u64 <= range.start && range.end <= bytes.end as u64
        })
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) {
        let from = match self.shows(address..address + bytes.len() as u64) {
            true => address as *const u8,
            false => self.pointer(address, bytes.len()),
        };
        // SAFETY: the program's memory holds no Rust value, and the program is not running. The
        // two overlap if it writes a file from a mapping of the same file, which `copy` allows.
        unsafe { core::ptr::copy(from, bytes.as_mut_ptr(), bytes.len()) }
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        let to = self.pointer(address, bytes.len());
        // SAFETY: as in `read`.
        unsafe { core::ptr::copy(bytes.as_ptr(), to, bytes.len()) }
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        if self.holdings.current.get() == self.id {
            self.holdings.orphaned.set(true);
        } else {
            self.holdings.pal.delete_space(self.id);
        }
    }
}

/// Zeroed pages that every space sees at the same address. Only those touched cost memory.
pub struct Extent {
    holdings: &'static Holdings,
    range: Range<u64>,
}

impl Extent {
    /// `capacity` is a whole number of pages.
    pub fn new(holdings: &'static Holdings, capacity: u64) -> Result<Self> {
        let mut extents = holdings.extents.borrow_mut();
        let range = extents.find_free(EXTENTS, capacity).ok_or(ENOMEM)?;
        extents.insert(range.clone(), ());
        let extent = Self { holdings, range };
        extent.zero_from(0);
        Ok(extent)
    }

    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    pub fn capacity(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Zeros everything from `offset` on, and gives whole pages back.
    pub fn zero_from(&self, offset: u64) {
        let boundary = offset.next_multiple_of(PAGE_SIZE);
        self.with_mut(offset..boundary, |bytes| bytes.fill(0));
        let pages = self.range.start + boundary..self.range.end;
        // SAFETY: the pages are this extent's.
        unsafe { self.holdings.pal.map(pages, prot::READ | prot::WRITE, None) }
    }

    /// Moves the pages to the start of a larger extent.
    pub fn move_into(&self, larger: &Self) {
        assert!(self.capacity() <= larger.capacity());
        // SAFETY: the pages are those of the two extents.
        unsafe { self.holdings.pal.relocate(self.range(), larger.range.start) }
    }

    /// `action` must not reach the same extent by another way.
    pub fn with_mut<T>(&self, part: Range<u64>, action: impl FnOnce(&mut [u8]) -> T) -> T {
        assert!(part.start <= part.end && part.end <= self.capacity());
        let start = (self.range.start + part.start) as *mut u8;
        // SAFETY: the bytes are mapped, no program runs meanwhile, and the extent's one `Content`
        // is borrowed for as long.
        action(unsafe { core::slice::from_raw_parts_mut(start, (part.end - part.start) as usize) })
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        // SAFETY: the pages are this extent's.
        unsafe { self.holdings.pal.unmap(self.range()) };
        self.holdings.extents.borrow_mut().remove(self.range());
    }
}

/// A type of Linux's ABI that can be copied to and from a program as bytes.
///
/// # Safety
/// It has no padding, and any bytes are a value of it.
pub unsafe trait Plain: Copy {
    fn zeroed() -> Self {
        // SAFETY: any bytes are a value.
        unsafe { core::mem::zeroed() }
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: without padding, every byte is initialised.
        unsafe { core::slice::from_raw_parts(core::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        let start = core::ptr::from_mut(self).cast();
        // SAFETY: every byte is initialised, and any bytes are a value.
        unsafe { core::slice::from_raw_parts_mut(start, size_of::<Self>()) }
    }
}

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: integers, or C structures of integers that name all their padding.
        unsafe impl Plain for $name {}
    )*};
}

plain!(u8, u16, u32, i32, u64, i64);
plain!(
    linux::stat,
    linux::statx,
    linux::statfs,
    linux::pollfd,
    linux::epoll_event
);
plain!(linux::clone_args, linux::termios, net::cmsghdr, net::ucred);

// SAFETY: an array adds no padding.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}
