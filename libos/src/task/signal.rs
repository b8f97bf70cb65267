//! Signals from their sending until a thread takes them.

use linux::{SIGCHLD, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};

use super::Process;
use crate::kernel::USER;
use crate::prelude::*;

/// Signals are numbered from 1 to this.
pub const COUNT: u32 = 64;
pub const DEFAULT: u64 = 0;
pub const IGNORE: u64 = 1;
pub const UNBLOCKABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
pub const STOPPING: u64 = bit(SIGSTOP) | bit(SIGTSTP) | bit(SIGTTIN) | bit(SIGTTOU);
const HARMLESS: u64 = bit(SIGCHLD) | bit(SIGCONT) | bit(SIGURG) | bit(SIGWINCH);
/// Past this many pending signals, real-time ones merge as the others do.
const MAX_QUEUED: usize = 1024;

pub const fn bit(number: u32) -> u64 {
    1 << (number - 1)
}

pub fn check(number: u32) -> Result<u32> {
    ensure((1..=COUNT).contains(&number), EINVAL).map(|()| number)
}

pub fn name(number: u32) -> &'static str {
    let names = "SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV \
        SIGUSR2 SIGPIPE SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU \
        SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS";
    names
        .split(' ')
        .nth(number as usize - 1)
        .unwrap_or("real-time")
}

#[derive(Clone, Copy, Default)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

impl Action {
    pub fn has(self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    pub fn ignores(self, number: u32) -> bool {
        self.handler == IGNORE || (self.handler == DEFAULT && bit(number) & HARMLESS != 0)
    }
}

/// The parts of a `siginfo_t` that are ever filled in.
#[derive(Clone, Copy, Default)]
pub struct Info {
    pub number: u32,
    /// What a seccomp filter has added to its verdict.
    pub error: u32,
    pub code: i32,
    /// The sender's process and user ids, the address of a fault or a call, or a timer's id.
    pub source: u64,
    /// The value that was sent along, a child's status, or a call's number and architecture.
    pub value: u64,
}

impl Info {
    pub fn sent_by(sender: &Process, number: u32, code: i32) -> Self {
        Self {
            number,
            code,
            source: u64::from(USER) << 32 | u64::from(sender.id.get()),
            ..Self::default()
        }
    }

    pub fn from_kernel(number: u32) -> Self {
        Self {
            number,
            code: linux::SI_KERNEL as i32,
            ..Self::default()
        }
    }

    pub fn encode(self) -> [u64; 16] {
        let mut words = [0; 16];
        words[..4].copy_from_slice(&[
            u64::from(self.error) << 32 | u64::from(self.number),
            (self.code as u32).into(),
            self.source,
            self.value,
        ]);
        words
    }
}

#[derive(Default)]
pub struct Pending {
    queue: RefCell<Vec<Info>>,
    set: Cell<u64>,
    arrivals: Cell<u64>,
}

impl Pending {
    pub fn set(&self) -> u64 {
        self.set.get()
    }

    /// How many signals have ever been added.
    pub fn arrivals(&self) -> u64 {
        self.arrivals.get()
    }

    fn add(&self, info: Info) {
        self.arrivals.update(|arrivals| arrivals + 1);
        let mut queue = self.queue.borrow_mut();
        let queues = info.number >= linux::SIGRTMIN && queue.len() < MAX_QUEUED;
        if queues || self.set() & bit(info.number) == 0 {
            queue.push(info);
            self.set.update(|set| set | bit(info.number));
        }
    }

    /// The oldest signal with the lowest number in `wanted`.
    fn take(&self, wanted: u64) -> Option<Info> {
        let number = (self.set() & wanted).trailing_zeros() + 1;
        let mut queue = self.queue.borrow_mut();
        let index = queue.iter().position(|info| info.number == number)?;
        let info = queue.remove(index);
        self.set
            .set(queue.iter().fold(0, |set, info| set | bit(info.number)));
        Some(info)
    }

    fn discard(&self, signals: u64) {
        while self.take(signals).is_some() {}
    }
}

impl Process {
    pub fn action(&self, number: u32) -> Action {
        self.actions.borrow()[number as usize - 1]
    }

    pub fn set_action(&self, number: u32, action: Action) {
        self.actions.borrow_mut()[number as usize - 1] = action;
        if action.ignores(number) {
            self.discard(bit(number));
        }
    }

    fn discard(&self, signals: u64) {
        self.pending.discard(signals);
        self.threads()
            .iter()
            .for_each(|thread| thread.pending.discard(signals));
    }

    /// The signals that the first thread leaves to the others. As on Linux it takes all that it
    /// can, which Python relies on.
    fn left_by_leader(&self) -> u64 {
        let leader = self
            .leader
            .borrow()
            .upgrade()
            .filter(|leader| !leader.exited.get());
        leader.map_or(u64::MAX, |leader| leader.mask.get())
    }

    pub fn signal(&self, info: Info) {
        self.post(&self.pending, self.left_by_leader(), info);
    }

    fn post(&self, pending: &Pending, blocked: u64, info: Info) {
        match info.number {
            SIGKILL => self.stopped.set(false),
            SIGCONT => {
                self.discard(STOPPING);
                self.set_stopped(None);
            }
            _ => {}
        }
        // A blocked signal is kept, since its action may change or a thread may wait for it.
        if blocked & bit(info.number) != 0 || !self.action(info.number).ignores(info.number) {
            pending.add(info);
        }
    }
}

impl Thread {
    pub fn signal(&self, info: Info) {
        self.process.post(&self.pending, self.mask.get(), info);
    }

    /// The signals that wait for this thread or for its process.
    pub fn pending_signals(&self) -> u64 {
        self.pending.set() | self.process.pending.set()
    }

    /// The signals that this thread should act on now.
    pub fn due_signals(&self) -> u64 {
        let mut shared = self.process.pending.set();
        if shared != 0 && self.id.get() != self.process.id.get() {
            shared &= self.process.left_by_leader() | bit(SIGKILL);
        }
        (self.pending.set() | shared) & !self.mask.get()
    }

    /// Whether a signal cuts a wait short. One that was kept only for being blocked does not.
    pub fn is_interrupted(&self) -> bool {
        let due = self.due_signals();
        let heeded =
            |number| due & bit(number) != 0 && !self.process.action(number).ignores(number);
        due != 0 && (1..=COUNT).any(heeded)
    }

    pub fn take_signal(&self, wanted: u64) -> Option<Info> {
        self.pending
            .take(wanted)
            .or_else(|| self.process.pending.take(wanted))
    }

    pub fn set_mask(&self, mask: u64) {
        self.mask.set(mask & !UNBLOCKABLE);
    }

    /// Blocks `mask` instead until the current call is over.
    pub fn wait_under(&self, mask: Option<u64>) {
        if let Some(mask) = mask {
            self.saved_mask.set(Some(self.mask.get()));
            self.set_mask(mask);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_time_signals_queue() {
        let pending = Pending::default();
        for (value, number) in (0..).zip([40, 10, 40, 10]) {
            pending.add(Info {
                number,
                value,
                ..Info::default()
            });
        }
        assert!(pending.take(bit(11)).is_none());
        let taken = core::iter::from_fn(|| pending.take(u64::MAX));
        assert_eq!(taken.map(|info| info.value).collect::<Vec<_>>(), [1, 0, 2]);
        assert_eq!(pending.set(), 0);
    }
}
