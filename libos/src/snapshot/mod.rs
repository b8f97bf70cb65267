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
    /// The variables that it has asked for, each as `NAME=value`.
    pub environment: RefCell<Vec<Vec<u8>>>,
    /// What it has tried to reach ahead of the snapshot, and could have reached in a request.
    reached: RefCell<String>,
    restart_is_due: Cell<bool>,
}

impl Snapshot {
    /// The text of /dev/wallet/restarted.
    pub fn note(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
        Ok(kernel.snapshot.note.borrow().clone())
    }

    /// The text of /dev/wallet/reached.
    pub fn reached(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
        Ok(kernel.snapshot.reached.borrow().clone().into())
    }

    /// Starts a watched bootstrap again, once, so that it can leave the import to the requests.
    /// To go on would put a failure in the snapshot, or wait for ever for a server.
    pub fn put_off(&self, kernel: &Kernel, target: &str) {
        if self.watch.is_on() && self.reached.borrow().is_empty() {
            self.reached.replace(target.into());
            self.restart(kernel);
        }
    }

    fn restart(&self, kernel: &Kernel) {
        self.restart_is_due.set(true);
        kernel.scheduler.end_slice();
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
        self.0.gramine.settle(self.0)?;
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
            [b'r', rest @ ..] => {
                ensure(!kernel.request.is_sealed(), EBUSY)?;
                let mut parts = rest.split(|&byte| byte == 0).map(Vec::from);
                snapshot.note.replace(parts.next().unwrap_or_default());
                snapshot.environment.borrow_mut().extend(parts);
                snapshot.restart(kernel);
            }
            _ => return Err(EINVAL),
        }
        Ok(count)
    }
}
