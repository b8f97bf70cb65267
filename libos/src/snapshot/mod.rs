//! /dev/wallet/snapshot: how a bootstrap keeps the copies of its snapshot from being alike.
//!
//! docs/libos.md describes the device. What is safe to keep is the bootstrap's decision.

mod watch;

pub use watch::Watch;

use crate::file::Stream;
use crate::memory::{Sink, Source};
use crate::prelude::*;
use crate::task::{self, signal};

#[derive(Default)]
pub struct Snapshot {
    pub watch: Watch,
    /// Whether the first thread's next `fork` is to make no new process.
    pub forks_in_place: Cell<bool>,
    /// What the bootstrap has left for itself when it last asked to be started again.
    note: RefCell<Vec<u8>>,
    restart_is_due: Cell<bool>,
}

impl Snapshot {
    /// The text of /dev/wallet/restarted.
    pub fn note(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
        Ok(kernel.snapshot.note.borrow().clone())
    }
}

/// Ends every process and starts the first again, if that has asked for it. No thread is running.
pub fn restart_if_due(kernel: &'static Kernel) {
    if !kernel.snapshot.restart_is_due.get() {
        return;
    }
    kernel.snapshot.restart_is_due.set(false);
    kernel.snapshot.watch.stop();
    task::end_all(kernel);
    kernel.tmp.empty();
    kernel.shm.empty();
    kernel.request.start_over();
    task::start_first(kernel);
}

pub struct Control(pub &'static Kernel);

impl Stream for Control {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        self.0.snapshot.watch.report(self.0, to)
    }

    fn write(&self, from: &mut dyn Source) -> Result<usize> {
        let (kernel, count) = (self.0, from.left());
        let snapshot = &kernel.snapshot;
        match &from.take_up_to(count)?[..] {
            b"w" => snapshot.watch.start(None),
            &[b'w', number] => snapshot.watch.start(Some(signal::check(number.into())?)),
            b"f" => snapshot.forks_in_place.set(true),
            b"s" => kernel.request.seal(kernel)?,
            [b'r', note @ ..] => {
                ensure(!kernel.request.is_sealed(), EBUSY)?;
                snapshot.note.replace(note.into());
                snapshot.restart_is_due.set(true);
                kernel.scheduler.end_slice();
            }
            _ => return Err(EINVAL),
        }
        Ok(count)
    }
}
