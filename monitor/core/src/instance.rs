//! A process's registers and pages, which return to the pool when it is dropped.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::mem::swap;

use wallet_abi::PAGE_SIZE;
use wallet_abi::call::{Clock, Status};
use wallet_abi::image::CHUNK_SIZE;
use wallet_abi::io;
use wallet_abi::pal::{INVALID, MAX_LOG, Outcome, Span, ZEROS};
use wallet_dispatch::{Job, State, Stop, Violation};
use wallet_paging::{Editor, Memory, Pages, Protection, Ram};
use wallet_protocol::{Aborted, Error, Sink, Source};

use crate::Platform;
use crate::answer::Halt;
use crate::image::Image;
use crate::pool::frames_for;

/// The frames that a zygote may own: 4 GiB, not counting its image.
const ZYGOTE_LIMIT: u64 = (4 << 30) / PAGE_SIZE;
/// The bounds and default of a time slice, in microseconds.
const SLICE_US: (u64, u64) = (500, 100_000);
const DEFAULT_SLICE_US: u64 = 10_000;

/// The vCPU of a call, and what the guest says of time.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub platform: &'a dyn Platform,
    pub clock: Clock,
    pub slice_us: u64,
}

/// A time limit. It is kept by the guest's clock: the guest can always withhold time anyway.
#[derive(Clone, Copy)]
pub struct Deadline {
    start_tsc: u64,
    milliseconds: u64,
}

impl Deadline {
    pub fn after(clock: Clock, milliseconds: u64) -> Self {
        Self {
            start_tsc: clock.tsc,
            milliseconds,
        }
    }

    pub fn left_ns(self, clock: Clock) -> u64 {
        let elapsed = clock.tsc.saturating_sub(self.start_tsc) / clock.tsc_khz.max(1);
        self.milliseconds
            .saturating_sub(elapsed)
            .saturating_mul(1_000_000)
    }
}

/// How a process came to rest.
#[derive(Clone, Copy)]
pub enum Ending {
    Ready,
    /// Its spans are readable, and stay so while it does not run.
    Finished(Outcome),
    Killed(&'static str),
    /// It can run on, whether or not this is done for it.
    Io(io::Request),
}

pub struct Instance {
    job: Box<Job>,
    /// The frames that the gate last asked for.
    wanted: u64,
    // What its pages are borrowed from. An instance in an `Arc` cannot change: that is the seal.
    _parent: Option<Arc<Instance>>,
    image: Arc<Image>,
}

impl Instance {
    /// A zygote at its first instruction.
    pub fn zygote(image: &Arc<Image>) -> Result<Self, Halt> {
        let mut instance = Self::new(State::new(image.new_memory(ZYGOTE_LIMIT)), None, image);
        image.map_segments(&mut instance.job.state.memory)?;
        Ok(instance)
    }

    /// A copy-on-write child, in constant time.
    pub fn child(self: &Arc<Self>, limit: u64) -> Self {
        Self::new(self.job.state.child(limit), Some(self.clone()), &self.image)
    }

    fn new(state: State, parent: Option<Arc<Self>>, image: &Arc<Image>) -> Self {
        Self {
            job: Box::new(Job::new(state)),
            wanted: 0,
            _parent: parent,
            image: image.clone(),
        }
    }

    /// The frames that it owns.
    pub fn owned(&self) -> u64 {
        self.job.state.memory.owned()
    }

    pub fn set_limit(&mut self, limit: u64) {
        self.job.state.memory.set_limit(limit);
    }

    /// Maps `bound` bytes at `address`, and goes on as [`Self::fill`]. After an error the instance
    /// must be dropped.
    pub fn receive<T>(
        &mut self,
        address: u64,
        bound: u64,
        open: impl FnOnce(&mut Writer) -> Result<T, Error>,
    ) -> Result<T, Halt> {
        const TOO_LARGE: Halt = Halt::refused("request refused: it exceeds the memory limit");
        let pool = &self.image.pool;
        let mut loan = pool.lend(frames_for(0))?;
        let mut editor = self.job.state.memory.edit(pool.ram, &mut loan.frames);
        let pages = Pages::new(address, bound.max(1).next_multiple_of(PAGE_SIZE));
        let mapped = pages.and_then(|pages| editor.map(pages, Protection::READ_WRITE, ZEROS));
        mapped.map_err(|_| TOO_LARGE)?;
        drop(loan);
        self.fill(address, bound, open)?.ok_or(TOO_LARGE)
    }

    /// Has `write` put at most `bound` bytes at `address`, and makes their number the result of
    /// the PAL call that this instance stopped in. None if its memory does not take them.
    pub fn fill<T>(
        &mut self,
        address: u64,
        bound: u64,
        write: impl FnOnce(&mut Writer) -> Result<T, Error>,
    ) -> Result<Option<T>, Halt> {
        let pool = &self.image.pool;
        let mut loan = pool.lend(frames_for(bound))?;
        let state = &mut self.job.state;
        let editor = state.memory.edit(pool.ram, &mut loan.frames);
        let mut writer = Writer {
            editor,
            address,
            failed: false,
        };
        let written = write(&mut writer);
        if writer.failed {
            state.context.registers.rax = INVALID;
            return Ok(None);
        }
        state.context.registers.rax = writer.address - address;
        Ok(Some(written?))
    }

    /// Runs it for one time slice, unless it comes to rest first.
    pub fn run(&mut self, turn: Turn, deadline: Option<Deadline>) -> Result<Ending, Halt> {
        let left_ns = deadline.map_or(u64::MAX, |deadline| deadline.left_ns(turn.clock));
        if left_ns == 0 {
            return Ok(Ending::Killed("it ran past its deadline"));
        }
        let lent = self.image.pool.lend(self.wanted);
        let mut loan = lent.map_err(|halt| Halt {
            resume: true,
            ..halt
        })?;
        let slice_us = if turn.slice_us == 0 {
            DEFAULT_SLICE_US
        } else {
            turn.slice_us
        };
        self.job.slice_ns = slice_us.clamp(SLICE_US.0, SLICE_US.1) as u32 * 1000;
        self.job.clock = turn.clock;
        swap(&mut self.job.free, &mut loan.frames);
        let stop = turn.platform.dispatch(&mut self.job);
        swap(&mut self.job.free, &mut loan.frames);
        self.wanted = 0;
        match stop {
            Stop::SliceOver => Err(Halt::paused(Status::Again, 0)),
            Stop::NeedFrames(count) => {
                self.wanted = count;
                Err(Halt::paused(Status::Again, 0))
            }
            Stop::Sleep(ns) => Err(Halt::paused(Status::Sleep, ns.min(left_ns))),
            Stop::NeedImagePage(page) => Err(Halt::paused(
                Status::NeedChunk,
                page / (CHUNK_SIZE / PAGE_SIZE),
            )),
            Stop::Io(request) => Ok(Ending::Io(request)),
            Stop::Ready => Ok(Ending::Ready),
            Stop::Finished(outcome) => Ok(self.check(outcome)),
            Stop::Killed(violation) => Ok(Ending::Killed(match violation {
                Violation::MemoryLimit => "it exceeded its memory limit",
                Violation::CalledHost => "it executed an instruction that calls the host",
                Violation::NoEventPage => "it faulted after it had damaged its LibOS",
            })),
        }
    }

    fn check(&self, outcome: Outcome) -> Ending {
        // The protocol reads no output that is over its limit.
        let unread = outcome.output.length > wallet_protocol::limits::BODY;
        match (unread || self.can_read(outcome.output, u64::MAX))
            && self.can_read(outcome.log, MAX_LOG)
        {
            true => Ending::Finished(outcome),
            false => Ending::Killed("its output or log is not in its memory, or too long"),
        }
    }

    /// Whether `span` is at most `limit` bytes, all of which its [`Reader`] will give.
    pub fn can_read(&self, span: Span, limit: u64) -> bool {
        let (memory, ram) = (&self.job.state.memory, self.image.pool.ram);
        span.length <= limit
            && memory
                .check_readable(ram, span.address, span.length)
                .is_ok()
    }

    pub fn reader(&self, span: Span) -> Reader<'_> {
        Reader {
            memory: &self.job.state.memory,
            ram: self.image.pool.ram,
            span,
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.image.pool.reclaim(&mut self.job.state.memory);
    }
}

/// Appends to an instance's memory.
pub struct Writer<'a> {
    editor: Editor<'a>,
    address: u64,
    failed: bool,
}

impl Sink for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Aborted> {
        self.failed |= self.editor.write(self.address, bytes).is_err();
        if self.failed {
            return Err(Aborted);
        }
        self.address += bytes.len() as u64;
        Ok(())
    }
}

/// Reads a span of an instance's memory.
pub struct Reader<'a> {
    memory: &'a Memory,
    ram: &'a dyn Ram,
    span: Span,
}

impl Source for Reader<'_> {
    fn remaining(&self) -> u64 {
        self.span.length
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<(), Aborted> {
        self.span.length = self
            .span
            .length
            .checked_sub(bytes.len() as u64)
            .ok_or(Aborted)?;
        self.memory
            .read(self.ram, self.span.address, bytes)
            .map_err(|_| Aborted)?;
        self.span.address += bytes.len() as u64;
        Ok(())
    }
}
