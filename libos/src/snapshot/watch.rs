//! Notes what programs do, ahead of the function's snapshot, that all its copies would share.
//!
//! Each thing that the first thread does gets the next *mark*, and may raise a signal there, so
//! that the bootstrap can note the line. Any other thread bears the mark that led to its start.

use alloc::collections::BTreeSet;

use crate::memory::Sink;
use crate::prelude::*;
use crate::task::signal::{IGNORE, Info, bit};

/// What the first thread has drawn randomness at.
const DRAW: u8 = b'd';
/// What it has started a thread or a process at.
const START: u8 = b's';
/// That of another thread, which has drawn randomness. It sorts after that mark's start.
const OTHER_DRAW: u8 = b't';
/// That of another process, which is still there.
const CHILD: u8 = b'c';
const ENTRY: usize = 1 + size_of::<u32>();

#[derive(Default)]
pub struct Watch {
    is_on: Cell<bool>,
    signal: Cell<Option<u32>>,
    last_mark: Cell<u32>,
    unread: RefCell<BTreeSet<(u32, u8)>>,
}

impl Watch {
    pub(super) fn start(&self, signal: Option<u32>) {
        self.is_on.set(true);
        self.signal.set(signal);
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on.get()
    }

    /// What the first thread gets for each of its deeds.
    pub fn signal(&self) -> Option<u32> {
        self.signal.get().filter(|_| self.is_on.get())
    }

    pub fn last_mark(&self) -> u32 {
        self.last_mark.get()
    }

    pub fn stop(&self) {
        self.is_on.set(false);
        self.unread.take();
    }

    /// Notes that `t` draws `length` random bytes, with the `flags` of `getrandom`.
    pub fn draw(&self, t: &Thread, length: u64, flags: u32) {
        // Nearly every program draws in this way as it starts, for `malloc` or a hash seed.
        let is_start_up = !t.process.is_first() && flags == linux::GRND_NONBLOCK;
        // Whoever asks for insecure bytes, as Rust does for its hash tables, makes no key of them.
        if self.is_on.get() && length != 0 && flags & linux::GRND_INSECURE == 0 && !is_start_up {
            match t.is_first() {
                true => drop(self.mark(t, DRAW)),
                false => drop(self.unread.borrow_mut().insert((t.mark.get(), OTHER_DRAW))),
            }
        }
    }

    /// Notes that `t` has started `child`.
    pub fn spawn(&self, t: &Thread, child: &Thread) {
        child.mark.set(match self.is_on.get() && t.is_first() {
            true => self.mark(t, START),
            false => t.mark.get(),
        });
    }

    fn mark(&self, t: &Thread, kind: u8) -> u32 {
        self.last_mark.update(|mark| mark.wrapping_add(1));
        self.unread
            .borrow_mut()
            .insert((self.last_mark.get(), kind));
        if let Some(number) = self.signal.get()
            && t.process.action(number).handler > IGNORE
            && t.pending.set() & bit(number) == 0
        {
            t.signal(Info::from_kernel(number));
        }
        self.last_mark.get()
    }

    /// Gives what has not been read yet. Only a read that has room to spare lists the children.
    pub(super) fn report(&self, kernel: &Kernel, to: &mut dyn Sink) -> Result<usize> {
        let mut unread = self.unread.borrow_mut();
        let others = kernel.threads_where(|other| !other.process.is_first());
        let children: BTreeSet<_> = others.iter().map(|t| (t.mark.get(), CHILD)).collect();
        let entries = core::iter::from_fn(|| unread.pop_first()).chain(children);
        let mut count = 0;
        for (mark, kind) in entries.take(to.room() / ENTRY) {
            count += to.put(&[kind])? + to.put(&mark.to_le_bytes())?;
        }
        Ok(count)
    }
}
