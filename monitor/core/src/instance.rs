//! A process's registers and pages, which return to the pool when it is dropped.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::mem::{swap, take};
use core::sync::atomic::Ordering::Relaxed;

use wallet_abi::PAGE_SIZE;
use wallet_abi::call::{Clock, Status};
use wallet_abi::image::CHUNK_SIZE;
use wallet_abi::io;
use wallet_abi::pal::{INVALID, Inputs, MAX_LOG, Outcome, Span, ZEROS};
use wallet_dispatch::{Job, State, Stop, Violation};
use wallet_paging::{Editor, Fault, FrameList, Memory, Pages, Protection, Ram};
use wallet_protocol::{Aborted, Error, Sink, Source};
use zerocopy::IntoBytes;

use crate::Platform;
use crate::answer::Halt;
use crate::image::Image;
use crate::pool::{Pool, frames_for};
use crate::usage::{Charge, NO_ROOM, Usage};

/// The frames that a zygote may own: 4 GiB, not counting its image.
const ZYGOTE_LIMIT: u64 = (4 << 30) / PAGE_SIZE;
/// The frames that outlive a rollback: at most 16 MiB, and this share of the instance's limit.
const MOST_KEPT: u64 = (16 << 20) / PAGE_SIZE;
const SHARE_KEPT: u64 = 16;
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

impl Turn<'_> {
    fn bounded_slice_us(self) -> u64 {
        match self.slice_us {
            0 => DEFAULT_SLICE_US,
            asked => asked.clamp(SLICE_US.0, SLICE_US.1),
        }
    }

    /// What is left of this turn, which began at `start_tsc`, if that is worth a dispatch.
    pub fn rest(self, start_tsc: u64) -> Option<Self> {
        let ticks = self.platform.tsc().wrapping_sub(start_tsc);
        let spent_us = ticks.saturating_mul(1000).checked_div(self.clock.tsc_khz)?;
        let slice_us = self.bounded_slice_us().checked_sub(spent_us)?;
        // A stage that starts now must not be charged for the one before.
        let clock = Clock {
            unix_ns: self.clock.unix_ns.saturating_add(spent_us * 1000),
            tsc: self.clock.tsc.saturating_add(ticks),
            ..self.clock
        };
        (slice_us >= SLICE_US.0).then_some(Self {
            clock,
            slice_us,
            ..self
        })
    }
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

    pub fn elapsed_ms(self, clock: Clock) -> u64 {
        clock.tsc.saturating_sub(self.start_tsc) / clock.tsc_khz.max(1)
    }

    pub fn left_ms(self, clock: Clock) -> u64 {
        self.milliseconds.saturating_sub(self.elapsed_ms(clock))
    }

    pub fn left_ns(self, clock: Clock) -> u64 {
        self.left_ms(clock).saturating_mul(1_000_000)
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
    /// Its ceiling when its app last had no room for it.
    starved_at: Option<u64>,
    /// The frames that it may own, if its app has room for them.
    limit: u64,
    /// A zygote is no app's.
    charge: Option<Charge>,
    // What its pages are borrowed from. An instance in an `Arc` cannot change: that is the seal.
    parent: Option<Arc<Instance>>,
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
    pub fn child(self: &Arc<Self>) -> Self {
        let state = self.job.state.child(ZYGOTE_LIMIT);
        Self::new(state, Some(self.clone()), &self.image)
    }

    fn new(state: State, parent: Option<Arc<Self>>, image: &Arc<Image>) -> Self {
        Self {
            job: Box::new(Job::new(state)),
            wanted: 0,
            starved_at: None,
            limit: ZYGOTE_LIMIT,
            charge: None,
            parent,
            image: image.clone(),
        }
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.image.pool
    }

    /// The frames that it owns.
    pub fn owned(&self) -> u64 {
        self.job.state.memory.owned()
    }

    /// Lets it own up to `frames`, and charges them to its app.
    pub fn limit(&mut self, frames: u64, usage: &Usage) {
        (self.limit, self.charge) = (frames, Some(usage.charge()));
        self.change(|_| ());
    }

    /// Limits its address spaces, and its children's.
    pub fn limit_spaces(&mut self, most: u64) {
        self.job.state.memory.limit_spaces(most);
    }

    /// The cause of death of an instance that got no more memory.
    pub fn over_limit(&self) -> &'static str {
        match self.ceiling() < self.limit {
            true => "its app exceeded its memory limit",
            false => "it exceeded its memory limit",
        }
    }

    /// How many more frames it may have.
    pub fn room(&self) -> u64 {
        self.ceiling().saturating_sub(self.owned())
    }

    /// Whether the guest is to get a chance to free some of the app's memory. It gets another only
    /// if it has done so.
    pub fn may_wait_for_room(&mut self) -> bool {
        let ceiling = self.ceiling();
        let before = self.starved_at.replace(ceiling);
        ceiling < self.limit && before.is_none_or(|before| before < ceiling)
    }

    fn ceiling(&self) -> u64 {
        let of_app = self.charge.as_ref().map_or(u64::MAX, Charge::ceiling);
        self.limit.min(of_app)
    }

    /// Every change to its memory goes through here, to be limited and accounted for.
    fn change<T>(&mut self, change: impl FnOnce(&mut Job) -> T) -> T {
        let ceiling = self.ceiling();
        self.job.state.memory.set_limit(ceiling);
        let result = change(&mut self.job);
        let (memory, counts) = (&mut self.job.state.memory, &self.image.pool.counts);
        if let Some(charge) = &mut self.charge {
            charge.settle(memory.owned());
        }
        counts.pages_copied.fetch_add(memory.take_copied(), Relaxed);
        counts.faults.fetch_add(take(&mut self.job.faults), Relaxed);
        result
    }

    pub fn edit<T>(&mut self, free: &mut FrameList, edit: impl FnOnce(&mut Editor) -> T) -> T {
        let ram = self.image.pool.ram;
        self.change(|job| edit(&mut job.state.memory.edit(ram, free)))
    }

    /// Makes it as good as a new child of its parent.
    pub fn restore(&mut self) {
        let Some(parent) = self.parent.clone() else {
            return;
        };
        let (pool, mut free) = (parent.pool(), FrameList::default());
        let keep = MOST_KEPT.min(self.limit / SHARE_KEPT);
        self.change(|job| (job.state).restore(&parent.job.state, keep, pool.ram, &mut free));
        (self.wanted, self.starved_at) = (0, None);
        pool.give(free);
    }

    /// Whether the PAL call that it stopped in has room for [`Inputs`].
    pub fn awaits_inputs(&self) -> bool {
        self.job.state.context.registers.rsi != 0
    }

    /// Returns `inputs` from the PAL call that it stopped in.
    pub fn announce(&mut self, free: &mut FrameList, inputs: &Inputs) -> Result<(), Fault> {
        let registers = &mut self.job.state.context.registers;
        registers.rax = inputs.spans[0].length;
        let address = registers.rsi;
        match self.edit(free, |editor| editor.write(address, inputs.as_bytes())) {
            // It named no memory that can take them, which is its own loss.
            Err(Fault::Denied | Fault::NeedImagePage(_)) => Ok(()),
            written => written,
        }
    }

    /// Enough frames to hand over `span`, which is readable.
    pub fn frames_to_hand_over(&self, span: Span) -> u64 {
        let (memory, ram) = (&self.job.state.memory, self.image.pool.ram);
        memory.frames_to_hand_over(ram, span).unwrap_or(0)
    }

    /// Maps `bound` bytes at `address`, and goes on as [`Self::fill`]. After an error the instance
    /// must be dropped.
    pub fn receive<T>(
        &mut self,
        address: u64,
        bound: u64,
        open: impl FnOnce(&mut Writer) -> Result<T, Error>,
    ) -> Result<T, Halt> {
        const TOO_LARGE: Halt = Halt::refused("function bundle refused: it is too large");
        let pages = Pages::new(address, bound.max(1).next_multiple_of(PAGE_SIZE));
        let pool = self.pool().clone();
        let mapped = self.edit(&mut pool.lend(frames_for(0))?.frames, |editor| {
            editor.map(pages?, Protection::READ_WRITE, ZEROS)
        });
        mapped.map_err(|_| TOO_LARGE)?;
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
        let pool = self.pool().clone();
        let (written, end) = self.edit(&mut pool.lend(frames_for(bound))?.frames, |editor| {
            let mut writer = Writer {
                editor,
                address: Some(address),
            };
            (write(&mut writer), writer.address)
        });
        self.job.state.context.registers.rax = end.map_or(INVALID, |end| end - address);
        Ok(end.map(|_| written).transpose()?)
    }

    /// Runs it for one time slice, unless it comes to rest first.
    pub fn run(&mut self, turn: Turn, deadline: Option<Deadline>) -> Result<Ending, Halt> {
        let left_ns = deadline.map_or(u64::MAX, |deadline| deadline.left_ns(turn.clock));
        if left_ns == 0 {
            return Ok(Ending::Killed("it ran past its deadline"));
        }
        let pool = self.pool().clone();
        let mut loan = pool.lend(self.wanted).map_err(|halt| Halt {
            resume: true,
            ..halt
        })?;
        self.job.slice_ns = turn.bounded_slice_us() as u32 * 1000;
        self.job.clock = turn.clock;
        swap(&mut self.job.free, &mut loan.frames);
        let stop = self.change(|job| turn.platform.dispatch(job));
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
            Stop::Killed(Violation::MemoryLimit) if self.may_wait_for_room() => Err(Halt {
                resume: true,
                ..NO_ROOM
            }),
            Stop::Killed(violation) => Ok(Ending::Killed(match violation {
                Violation::MemoryLimit => self.over_limit(),
                Violation::CalledHost => "it executed an instruction that calls the host",
                Violation::NoEventPage => "it faulted after it had damaged its LibOS",
            })),
        }
    }

    fn check(&self, outcome: Outcome) -> Ending {
        // No value is read that is over its limit.
        let most = wallet_protocol::limits::BODY;
        let unread = outcome.failed == 0 && outcome.output.length > most;
        match (unread || self.can_read(outcome.output, most)) && self.can_read(outcome.log, MAX_LOG)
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
pub struct Writer<'a, 'b> {
    editor: &'a mut Editor<'b>,
    /// None once a write has failed.
    address: Option<u64>,
}

impl Sink for Writer<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Aborted> {
        let address = self.address.take().ok_or(Aborted)?;
        self.editor.write(address, bytes).map_err(|_| Aborted)?;
        self.address = Some(address + bytes.len() as u64);
        Ok(())
    }
}

/// Reads a span of an instance's memory.
#[derive(Clone)]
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
