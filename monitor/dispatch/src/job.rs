//! What passes between the monitor and the gate. Ring 3 can reach none of it.

use wallet_abi::call::Clock;
use wallet_abi::io;
use wallet_abi::pal::{Outcome, Registers, START_ENTRY};
use wallet_paging::{FrameList, Memory, Ram};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// Every register that ring 3 can change, but for the segment selectors, which the gate clears.
#[derive(Clone, FromBytes)]
#[repr(C, align(64))]
pub struct Context {
    /// An XSAVE area for x87, SSE and AVX (AMD64 APM volume 2, 11.5.6).
    pub vector_state: [u8; 832],
    pub registers: Registers,
    pub fs_base: u64,
    pub gs_base: u64,
}

/// An event that ring 3 has yet to be told of.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pending {
    pub vector: u64,
    pub error: u64,
    pub address: u64,
}

/// All that a process is.
pub struct State {
    pub context: Context,
    pub memory: Memory,
    pub(crate) pending: Option<Pending>,
}

impl State {
    /// A zygote at its first instruction.
    pub fn new(memory: Memory) -> Self {
        const MXCSR_OFFSET: usize = 24;
        const ALL_EXCEPTIONS_MASKED: u32 = 0x1F80;
        let mut context = Context::new_zeroed();
        context.vector_state[MXCSR_OFFSET..MXCSR_OFFSET + 4]
            .copy_from_slice(ALL_EXCEPTIONS_MASKED.as_bytes());
        context.registers.rip = START_ENTRY;
        Self {
            context,
            memory,
            pending: None,
        }
    }

    /// A copy-on-write child, which may own up to `limit` frames.
    pub fn child(&self, limit: u64) -> Self {
        Self {
            context: self.context.clone(),
            memory: self.memory.child(limit),
            pending: None,
        }
    }

    /// Makes a child of `parent` as good as new. It keeps up to `keep` frames; see
    /// [`wallet_paging::Editor::restore`].
    pub fn restore(&mut self, parent: &Self, keep: u64, ram: &dyn Ram, free: &mut FrameList) {
        // Spelled out, so that a new field cannot be forgotten here.
        let Self {
            context,
            memory,
            pending,
        } = self;
        *context = parent.context.clone();
        memory.edit(ram, free).restore(&parent.memory, keep);
        *pending = None;
    }
}

/// A process, and what it may use while it is dispatched.
pub struct Job {
    pub state: State,
    /// Frames for the gate to take from and return to.
    pub free: FrameList,
    pub clock: Clock,
    pub slice_ns: u32,
    /// Page faults served, for the monitor to count and reset.
    pub faults: u64,
}

impl Job {
    pub fn new(state: State) -> Self {
        Self {
            state,
            free: FrameList::default(),
            clock: Clock::default(),
            slice_ns: 0,
            faults: 0,
        }
    }
}

/// Why the gate gave the process back.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    SliceOver,
    /// It has nothing to do for this many nanoseconds.
    Sleep(u64),
    /// The free list must hold this many frames.
    NeedFrames(u64),
    NeedImagePage(u64),
    Ready,
    /// Ring 3 wrote the outcome: nothing in it has been checked.
    Finished(Outcome),
    /// As unchecked as an outcome.
    Io(io::Request),
    /// It must not run again, except after [`Violation::MemoryLimit`] under a higher limit.
    Killed(Violation),
}

/// What a process is killed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    MemoryLimit,
    /// It executed VMGEXIT, or another instruction that only the host could serve.
    CalledHost,
    /// It faulted, and its event page is not writable.
    NoEventPage,
}
