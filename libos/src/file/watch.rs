//! Files that watch tasks: pidfd and signalfd.

use super::{READABLE, Stream, events_where};
use crate::memory::{Plain, Sink};
use crate::prelude::*;

/// A process, which is readable once it has exited. Ids are never used again.
pub struct ProcessWatch {
    pub kernel: &'static Kernel,
    pub id: u32,
}

impl Stream for ProcessWatch {
    fn events(&self) -> u32 {
        match self.kernel.process(self.id) {
            Ok(process) => events_where([(READABLE, process.status.get().is_some())]),
            Err(_) => READABLE | linux::POLLHUP,
        }
    }

    fn changes(&self) -> u64 {
        self.events().into()
    }
}

/// Those of the signals in `mask` that are pending for whichever thread asks.
pub struct SignalWatch {
    pub kernel: &'static Kernel,
    pub mask: Cell<u64>,
}

impl Stream for SignalWatch {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        const SIZE: usize = 128;
        ensure(to.room() >= SIZE, EINVAL)?;
        let (thread, mut done) = (self.kernel.scheduler.current(), 0);
        while to.room() >= SIZE
            && let Some(info) = thread.take_signal(self.mask.get())
        {
            // A `struct signalfd_siginfo`.
            let mut words = [0_u32; SIZE / 4];
            let halves = |word: u64| [word as u32, (word >> 32) as u32];
            words[0] = info.number;
            words[2] = info.code as u32;
            match info.code {
                linux::SI_TIMER => words[6] = info.source as u32,
                _ => words[3..5].copy_from_slice(&halves(info.source)),
            }
            if info.number == linux::SIGCHLD {
                words[10] = info.value as u32;
            } else {
                words[11] = info.value as u32;
                words[12..14].copy_from_slice(&halves(info.value));
            }
            done += to.put(words.bytes())?;
        }
        ensure(done != 0, EAGAIN).map(|()| done)
    }

    fn events(&self) -> u32 {
        let pending = self.kernel.scheduler.current().pending_signals();
        events_where([(READABLE, pending & self.mask.get() != 0)])
    }

    fn changes(&self) -> u64 {
        let thread = self.kernel.scheduler.current();
        thread.pending.arrivals() + thread.process.pending.arrivals()
    }
}
