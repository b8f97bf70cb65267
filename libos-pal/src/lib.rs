//! The platform adaptation layer: all that the LibOS needs from below, as the trait [`Pal`].
//!
//! [`Gate`] implements it in a trustlet, and is the only code there that knows of the monitor.

#![no_std]

extern crate alloc;

pub mod cpu;
mod gate;

use alloc::vec::Vec;
use core::ops::Range;

pub use gate::Gate;
pub use wallet_abi::call::Clock;
pub use wallet_abi::pal::{Context, MAX_LOG, MAX_PUBLIC, Registers, prot};
pub use wallet_abi::{PAGE_SIZE, image, io};

use wallet_abi::pal;

/// Addresses below this belong to the current [`Space`].
pub const SPACE_END: u64 = pal::COMMON_BASE;
/// Addresses that are the same in every space, and the LibOS's to allocate.
pub const COMMON: Range<u64> = pal::FREE_ADDRESS..pal::COMMON_END;

/// Where the first [`Input`] of a request lies.
pub const FIRST_INPUT: Range<u64> = pal::INPUT_ADDRESS..pal::INPUT_ADDRESS + pal::INPUT_STRIDE;

/// An address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space(u64);

impl Space {
    /// The empty space that is current at the start.
    pub const FIRST: Self = Self(0);
}

/// One input of a request: a CBOR item in read-only pages of the common region.
pub struct Input(pal::Span);

impl Input {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the platform has mapped them, outside what the LibOS allocates, and they stay
        // until the request ends or `into_addresses` is called.
        unsafe { core::slice::from_raw_parts(self.0.address as *const u8, self.0.length as usize) }
    }

    /// Gives up the bytes, so that their pages may be moved.
    pub fn into_addresses(self) -> Range<u64> {
        self.0.address..self.0.address + self.0.length
    }
}

/// What a request brings.
#[derive(Default)]
pub struct Arrival {
    pub inputs: Vec<Input>,
    pub context: Context,
}

/// What a request's output is.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Result,
    /// The cause of failure, of which the first `public` bytes are meant for the caller.
    Failure {
        public: usize,
    },
}

/// Why [`Pal::run`] returned.
#[derive(Clone, Copy, Debug)]
pub enum Trap {
    /// A system call. Its number is in RAX, and RIP is past the instruction.
    Call,
    /// The end of a time slice.
    Tick,
    /// An x86 exception.
    Fault(Fault),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Fault {
    pub vector: u64,
    pub error: u64,
    /// The address of a page fault.
    pub address: u64,
}

/// Memory, address spaces, time and the life of a request.
///
/// Ranges are page aligned, and lie below [`SPACE_END`], within [`COMMON`] or in an [`Input`]. No
/// call fails for lack of memory: the platform ends a trustlet that exceeds its limit.
pub trait Pal {
    /// Replaces `range` by a private copy of the image from `offset`, or by zeros.
    ///
    /// # Safety
    /// No Rust value may live in `range`.
    unsafe fn map(&self, range: Range<u64>, protection: u64, offset: Option<u64>);

    /// # Safety
    /// As for [`Pal::map`].
    unsafe fn unmap(&self, range: Range<u64>);

    /// # Safety
    /// As for [`Pal::map`].
    unsafe fn protect(&self, range: Range<u64>, protection: u64);

    /// Moves the pages of `range` to `destination`, which must not overlap it.
    ///
    /// # Safety
    /// As for [`Pal::map`], in both places.
    unsafe fn relocate(&self, range: Range<u64>, destination: u64);

    /// Makes a space, empty or a copy of the current one, unless there are too many.
    fn create_space(&self, copy: bool) -> Option<Space>;
    fn switch_space(&self, space: Space);
    /// Deletes a space other than the current one.
    fn delete_space(&self, space: Space);

    /// Runs the program in the current space until it needs the LibOS.
    fn run(&self, context: &mut cpu::Context) -> Trap;

    /// The host's idea of the time, which a zygote is not told.
    fn clock(&self) -> Option<Clock>;
    /// Gives up the processor for at most about that long.
    fn sleep(&self, nanoseconds: u64);
    /// Makes a request for network or storage, whose `data` must not lie in the image. Gives at
    /// most `room` bytes of the answer, or nothing if the function's policy forbids the request.
    fn relay(&self, header: io::Header, data: &[u8], room: usize) -> Option<Vec<u8>>;

    /// The archive of the root file system. Offsets in it are offsets in the image.
    fn image(&self) -> &'static [u8];
    /// Seals the zygote. Returns in each function snapshot, with the function's archive.
    fn await_function(&self) -> &'static [u8];
    /// Seals the function snapshot. Returns in each trustlet, with its request.
    fn await_request(&self) -> Arrival;
    /// Ends the request with its result or the cause of its failure. If the function keeps its
    /// state, this may return with the next request.
    ///
    /// No argument may be a constant of the LibOS, whose page might never have been loaded. On
    /// return, earlier inputs must not be used, and the whole pages of a result must be mapped anew.
    fn finish(&self, verdict: Verdict, output: &[u8], log: &[u8]) -> Arrival;
    /// As [`Pal::finish`] with a wholly private failure, but no request can follow.
    fn fail(&self, cause: &[u8], log: &[u8]) -> !;
}
