//! What ring 3 of a zygote or trustlet sees: its address layout, entry points and PAL calls.
//!
//! A trustlet runs on one vCPU at a time, with SSE, AVX, FSGSBASE, RDTSC, RDRAND and CPUID. It has
//! up to [`MAX_SPACES`] address spaces. Addresses below [`COMMON_BASE`] belong to the current
//! space; those from there to [`COMMON_END`] are the same in every space and hold the LibOS. No
//! page has two addresses, so memory that spaces share lives in the common region too.
//!
//! The gate serves faults on mapped memory unseen, in the LibOS as in the program. Threads,
//! signals and processes are the LibOS's business.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The start of the common region.
pub const COMMON_BASE: u64 = 1 << 39;
/// The end of the common region, and of all that ring 3 can address.
pub const COMMON_END: u64 = 2 << 39;
/// Address spaces in one trustlet. Space 0 exists at the start.
pub const MAX_SPACES: usize = 64;

/// Where the LibOS is linked. A zygote starts here, with every general register zero.
pub const START_ENTRY: u64 = COMMON_BASE;
/// Where a `syscall` with RAX below 0x10000 lands. RAX holds the return address shifted left by
/// 16, above the call's number. RCX and R11 are lost; all else, RFLAGS included, is the caller's.
pub const SYSCALL_ENTRY: u64 = COMMON_BASE + 0x10;
/// Where an [`Event`] lands. The general registers are in the event and hold nothing of use, RSP
/// included; the flags are clear; FS, GS and the vector registers are those interrupted.
pub const EVENT_ENTRY: u64 = COMMON_BASE + 0x20;
/// Where the gate writes the [`Event`]. The image must map this page writable.
pub const EVENT_ADDRESS: u64 = COMMON_BASE + (16 << 20);
/// Where the image's segments map its whole body, read-only.
pub const IMAGE_ADDRESS: u64 = COMMON_BASE + (16 << 30);
/// Where the first [`Op::Ready`] leaves the function's archive.
pub const FUNCTION_ADDRESS: u64 = COMMON_BASE + (32 << 30);
/// Where a request's first input lies: in the page at this address on, at offset 0 if it is the
/// caller's own. Each further input is [`INPUT_STRIDE`] on. All are read-only.
pub const INPUT_ADDRESS: u64 = COMMON_BASE + (48 << 30);
pub const INPUT_STRIDE: u64 = 1 << 30;
/// The inputs of one stage of a chain.
pub const MAX_INPUTS: usize = 16;
/// From here to [`COMMON_END`] the common region is the LibOS's to allocate.
pub const FREE_ADDRESS: u64 = COMMON_BASE + (128 << 30);

/// Protection bits, with the values of Linux's `PROT_*`. Either of the others implies `READ`.
pub mod prot {
    pub const READ: u64 = 1;
    pub const WRITE: u64 = 2;
    pub const EXECUTE: u64 = 4;
}

/// The longest range of one [`Op::Move`], which works page by page and is not preempted.
pub const MAX_MOVE: u64 = 1 << 30;
/// In place of an image offset: pages of zeros.
pub const ZEROS: u64 = u64::MAX;
/// The result of a call with a bad number or argument: Linux's `-ENOSYS`, since a program's
/// `syscall` with a number too large to be bounced ends here too.
pub const INVALID: u64 = -38_i64 as u64;
/// The result of [`Op::CreateSpace`] when there are as many as the policy allows.
pub const EXHAUSTED: u64 = -11_i64 as u64;

/// A PAL call is `syscall` with one of these in RAX and its arguments in RDI, RSI, RDX and R10.
/// The result is in RAX, 0 unless stated; RCX and R11 are lost. Ranges are page aligned, not
/// empty, and wholly below or wholly within the common region. A trustlet that exceeds its memory
/// limit is ended, so no call fails for lack of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u64)]
pub enum Op {
    /// `(address, length, protection, image offset or ZEROS)`: replaces the range by a private
    /// mapping. Pages are made when touched, so a huge range costs no more than a small one.
    Map = 1 << 32,
    /// `(address, length)`: removes whatever is mapped in the range.
    Unmap,
    /// `(address, length, protection)`: changes the protection of whatever is mapped in the range.
    Protect,
    /// `(address, length, destination)`: moves whatever is mapped in the range, without copying.
    /// The two ranges must not overlap, and are at most [`MAX_MOVE`] long.
    Move,
    /// `(copy)`: makes a space and returns its number. It is empty if `copy` is 0, else a copy of
    /// the current one, at the cost of the pages that this one has written since the snapshot.
    CreateSpace,
    /// `(space)`: makes that space the current one.
    SwitchSpace,
    /// `(space)`: deletes a space other than the current one.
    DeleteSpace,
    /// `(address)`: writes a [`crate::call::Clock`] there. A zygote must depend on nothing from the
    /// guest, so there it is all zeros.
    Clock,
    /// `(nanoseconds)`: hands the vCPU back for about that long. It may return early.
    Sleep,
    /// `(0, address of Inputs)`: seals the caller, and returns in each copy-on-write child. The
    /// first time, the zygote is sealed and the result is the length of the archive at
    /// [`FUNCTION_ADDRESS`], which is writable. The second time, the function snapshot is sealed,
    /// the [`Inputs`] are filled in, and the result is the length of the first.
    Ready,
    /// `(address of an Outcome, address of Inputs or 0)`: ends the request. Before the second
    /// [`Op::Ready`] it ends the process as failed; the guest then sees a zygote's log, and nothing
    /// of a function's.
    ///
    /// If the policy lets the function keep state and there is room for [`Inputs`], it may return
    /// as the second [`Op::Ready`] does, with the next call on the same channel. The new input
    /// replaces the old.
    Finish,
    /// `(address of a [`crate::io::Request`])`: the result is the length of the answer, or
    /// [`crate::io::FORBIDDEN`], as it always is before the second [`Op::Ready`].
    Io,
}

/// A range of bytes in the current space or the common region.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Span {
    pub address: u64,
    pub length: u64,
}

/// What a request brings: the caller's input, or the outputs of earlier stages of a chain.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Inputs {
    pub count: u64,
    pub spans: [Span; MAX_INPUTS],
    pub context: Context,
}

/// What the monitor tells a function of its request.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Context {
    /// If not 0, the function is to report on its import, and not to call its handler. It is
    /// always 0 for an I/O trustlet, which needs its briefing.
    pub trial: u64,
    /// The request's id.
    pub request: [u8; 16],
    /// The caller's name in UTF-8, padded with zeros. An anonymous caller's is empty.
    pub caller: [u8; 64],
}

impl Default for Context {
    fn default() -> Self {
        Self::new_zeroed()
    }
}

/// The argument of [`Op::Finish`]. Its spans must not lie in image pages that were never touched.
///
/// The output of a chain's stage is a data object. Each whole page of it that the process wrote is
/// taken from the process and mapped into the next stage; only the rest is copied.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Outcome {
    /// 0 if `output` is the function's result. Otherwise `output` says, in UTF-8, why there is
    /// none, and this is 1 more than the length of its start that is meant for the caller. That
    /// start is empty, or else `TYPE` or `TYPE\nMESSAGE` and then a NUL. The rest is private.
    pub failed: u64,
    pub output: Span,
    /// What the function printed: at most [`MAX_LOG`] bytes.
    pub log: Span,
}

/// The longest start of a failure's output that is meant for the caller.
pub const MAX_PUBLIC: u64 = 64 << 10;
/// The longest log of one request.
pub const MAX_LOG: u64 = 1 << 20;

/// The general registers.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Registers {
    pub rax: u64,
    pub rbx: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub rbp: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rip: u64,
    pub rflags: u64,
    pub rsp: u64,
}

/// The [`Event::vector`] of the end of a time slice, 10 ms by default. It never interrupts code in
/// the common region, so the LibOS is not preempted; it is then dropped.
pub const TICK: u64 = 256;

/// An exception that the gate could not resolve, or a [`TICK`].
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Event {
    /// The x86 exception vector, or [`TICK`].
    pub vector: u64,
    /// The exception's error code, or 0. A page fault's never says that the page was present.
    pub error: u64,
    /// The address of a page fault, or 0.
    pub address: u64,
    pub registers: Registers,
}
