//! Runs threads in turn, each until it blocks or its time slice ends.
//!
//! There are no wait queues. A blocked thread holds a future that tests its condition whenever the
//! thread's turn comes, so no wake-up can be lost, and dropping the future cancels the call.

use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use wallet_libos_pal::Trap;

use crate::calls::{self, Started};
use crate::prelude::*;
use crate::snapshot;
use crate::task::{delivery, timer};

pub const SLICE: u64 = SECOND / 100;

/// A system call that may block.
pub type Call = Pin<Box<dyn Future<Output = Result>>>;

#[derive(Default)]
pub struct Scheduler {
    /// Every live thread. The first has the next turn.
    pub threads: RefCell<VecDeque<Rc<Thread>>>,
    /// The earliest deadline seen in this round.
    wake_at: Cell<u64>,
    /// Whether a wait ended in this round, which may have unblocked a thread that had its turn.
    progressed: Cell<bool>,
    slice_end: Cell<u64>,
    /// The time up to which the running thread has been charged.
    charged: Cell<u64>,
    /// How long no thread could run, and how many turns threads have had.
    pub idle_time: Cell<u64>,
    pub turns: Cell<u64>,
}

impl Scheduler {
    /// The thread that is making a call. Its turn has put it last.
    pub fn current(&self) -> Rc<Thread> {
        let threads = self.threads.borrow();
        threads[threads.len() - 1].clone()
    }

    /// Asks for another round no later than `deadline`.
    pub fn wake_by(&self, deadline: u64) {
        self.wake_at.update(|earliest| earliest.min(deadline));
    }

    /// Asks for another round at once.
    pub fn note_progress(&self) {
        self.progressed.set(true);
    }

    pub fn end_slice(&self) {
        self.slice_end.set(0);
    }
}

impl Thread {
    /// Blocks until `attempt` gives something, the deadline passes (`ETIMEDOUT`) or a signal is due
    /// (`RESTART`).
    pub async fn until<T>(
        &self,
        deadline: u64,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let kernel = self.kernel;
        let ended = || match attempt() {
            Some(value) => Some(Ok(value)),
            None if deadline != NEVER && kernel.clock.now() >= deadline => Some(Err(ETIMEDOUT)),
            None if self.is_interrupted() => Some(Err(RESTART)),
            None => {
                kernel.scheduler.wake_by(deadline);
                None
            }
        };
        self.uninterrupted(ended).await
    }

    /// Blocks until `attempt` gives something, whatever signals arrive.
    pub async fn uninterrupted<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        let value = core::future::poll_fn(|_| attempt().map_or(Poll::Pending, Poll::Ready)).await;
        self.kernel.scheduler.note_progress();
        value
    }

    /// Repeats `attempt` while it gives `EAGAIN`, which is also the result at the deadline.
    pub async fn retry<T>(
        &self,
        deadline: u64,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let settled = || Some(attempt()).filter(|result| !matches!(result, Err(EAGAIN)));
        match self.until(deadline, settled).await {
            Err(ETIMEDOUT) => Err(EAGAIN),
            result => result?,
        }
    }

    /// Brings the processor time of this thread, which is running, up to date.
    pub fn charge(&self) {
        let now = self.kernel.clock.now();
        let spent = now - self.kernel.scheduler.charged.replace(now);
        self.cpu_time.update(|time| time + spent);
        self.process.cpu_time.update(|time| time + spent);
    }

    /// Whether it waits in a system call. The running thread does not.
    pub fn is_blocked(&self) -> bool {
        let call = self.call.take();
        let is_blocked = call.is_some();
        self.call.set(call);
        is_blocked
    }

    /// Carries on with the thread's system call, if any, and tells whether it is over.
    fn advance(&self) -> bool {
        let Some(mut call) = self.call.take() else {
            return true;
        };
        match call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => {
                self.complete(result);
                true
            }
            Poll::Pending => {
                self.call.set(Some(call));
                false
            }
        }
    }

    fn complete(&self, result: Result) {
        if result == Err(RESTART) {
            // RAX still holds the call's number, for `delivery` to start it again.
            self.interrupted.set(true);
        } else {
            self.context.borrow_mut().registers.rax = result.unwrap_or_else(Errno::negated);
        }
    }
}

impl Errno {
    /// The error as a system call returns it.
    pub fn negated(self) -> u64 {
        u64::from(self.0).wrapping_neg()
    }
}

pub fn run(kernel: &'static Kernel) -> ! {
    // The thread whose vector registers and segment bases are in the processor.
    let mut loaded = Weak::<Thread>::new();
    loop {
        let thread = next(kernel);
        if loaded.as_ptr() != Rc::as_ptr(&thread) {
            if let Some(previous) = loaded.upgrade() {
                previous.park();
            }
            thread.unpark();
            loaded = Rc::downgrade(&thread);
        }
        let now = kernel.clock.now();
        kernel.scheduler.charged.set(now);
        kernel.scheduler.slice_end.set(now + SLICE);
        run_slice(&thread);
        thread.charge();
        kernel.scheduler.turns.update(|turns| turns + 1);
        thread
            .switches
            .update(|[waited, preempted]| match thread.is_blocked() {
                true => [waited + 1, preempted],
                false => [waited, preempted + 1],
            });
        drop(thread);
        snapshot::restart_if_due(kernel);
    }
}

/// Finds a thread that can run, sleeping until there is one.
fn next(kernel: &'static Kernel) -> Rc<Thread> {
    let scheduler = &kernel.scheduler;
    loop {
        scheduler.wake_at.set(NEVER);
        scheduler.progressed.set(false);
        timer::fire_due(kernel);
        let count = scheduler.threads.borrow().len();
        for _ in 0..count {
            let thread = scheduler.threads.borrow()[0].clone();
            scheduler.threads.borrow_mut().rotate_left(1);
            if !thread.process.stopped.get() && thread.advance() {
                return thread;
            }
        }
        if !scheduler.progressed.get() {
            let began = kernel.clock.now();
            idle(kernel, scheduler.wake_at.get());
            scheduler
                .idle_time
                .update(|time| time + (kernel.clock.now() - began));
        }
    }
}

fn idle(kernel: &Kernel, deadline: u64) {
    let time = deadline.saturating_sub(kernel.clock.now());
    if time == 0 || kernel.network.relay.poll(kernel, time) {
        return;
    }
    if deadline == NEVER {
        kernel.request.fail(format_args!(
            "deadlock: every thread waits, without a time-out, for something that cannot happen"
        ));
    }
    kernel.pal.sleep(time);
}

fn run_slice(thread: &Rc<Thread>) {
    let kernel = thread.kernel;
    while delivery::prepare_to_run(thread) {
        let program = || kernel.pal.run(&mut thread.context.borrow_mut());
        let trap = thread.memory.borrow().host(program);
        match trap {
            Trap::Tick => return,
            Trap::Fault(fault) => delivery::fault(thread, fault),
            Trap::Call => match calls::start(thread) {
                Started::Done(result) => thread.complete(result),
                Started::Blocking(call) => thread.call.set(Some(call)),
            },
        }
        // Ticks that land in the LibOS are lost, so a thread that makes many calls is timed here.
        if !thread.advance() || kernel.clock.now() >= kernel.scheduler.slice_end.get() {
            return;
        }
    }
}
