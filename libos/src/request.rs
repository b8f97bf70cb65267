//! The stages from zygote to finished request, and the log that goes out with the result.

use alloc::collections::BTreeSet;
use core::fmt;

use wallet_libos_pal::{Arrival, Context, Input, MAX_LOG, Pal, Verdict, io};

use crate::clock::Clock;
use crate::prelude::*;

const CUT: &[u8] = b"\n[wallet: the log was cut at 1 MiB]\n";

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Zygote,
    /// A function snapshot whose bootstrap has started again, and does a zygote's work once more.
    Restarted,
    Import,
    /// A trustlet whose bootstrap does what was unfit for the snapshot, before it takes the request.
    Held,
    Serving,
}

pub struct Request {
    pal: &'static dyn Pal,
    function: Cell<Option<&'static [u8]>>,
    stage: Cell<Stage>,
    /// Those of the current request, until they are taken.
    inputs: Cell<Vec<Input>>,
    /// All zeros before the first request.
    pub(crate) context: Cell<Context>,
    /// During a rehearsal, the length of the log before it.
    rehearsal: Cell<Option<usize>>,
    log: RefCell<Vec<u8>>,
    noted: RefCell<BTreeSet<String>>,
}

impl Request {
    pub fn new(pal: &'static dyn Pal) -> Self {
        Self {
            pal,
            function: Cell::default(),
            stage: Cell::new(Stage::Zygote),
            inputs: Cell::default(),
            context: Cell::default(),
            rehearsal: Cell::default(),
            log: RefCell::default(),
            noted: RefCell::default(),
        }
    }

    /// The function's archive, once there is one.
    pub(crate) fn function(&self) -> Option<&'static [u8]> {
        self.function.get()
    }

    /// Seals the zygote, and returns in a function snapshot.
    pub(crate) fn await_function(&self, kernel: &Kernel) -> Result<()> {
        ensure(self.stage.get() < Stage::Import, EBUSY)?;
        if self.stage.replace(Stage::Import) == Stage::Zygote {
            kernel.clock.now();
            self.function.set(Some(self.pal.await_function()));
            kernel.clock.rebase(self.pal.clock());
        }
        self.cut_log(0);
        kernel.renumber()
    }

    /// Lets a bootstrap that has started again come to its function as the first one did.
    pub(crate) fn start_over(&self) {
        self.rehearsal.take();
        if self.stage.get() == Stage::Import {
            self.stage.set(Stage::Restarted);
        }
    }

    /// Seals the function snapshot, and returns in a trustlet whose request is still to be taken.
    pub(crate) fn seal(&self, kernel: &Kernel) -> Result<()> {
        ensure(self.stage.get() == Stage::Import, ENXIO)?;
        kernel.snapshot.watch.stop();
        self.stage.set(Stage::Held);
        self.begin(&kernel.clock, || self.pal.await_request());
        kernel.renumber()
    }

    /// Seals the function snapshot unless that is done, and gives a request's inputs, once.
    pub(crate) fn take_inputs(&self, kernel: &Kernel) -> Result<Vec<Input>> {
        if !self.is_sealed() {
            self.seal(kernel)?;
        }
        self.stage.set(Stage::Serving);
        let inputs = self.inputs.take();
        ensure(!inputs.is_empty(), EBUSY).map(|()| inputs)
    }

    /// The monotonic clock stands still while `wait` does.
    fn begin(&self, clock: &Clock, wait: impl FnOnce() -> Arrival) {
        clock.now();
        let Arrival { inputs, context } = wait();
        self.inputs.set(inputs);
        self.context.set(context);
        clock.rebase(self.pal.clock());
    }

    /// Makes the next answer go nowhere, and with it the log from here on unless it is a failure.
    pub(crate) fn rehearse(&self) -> Result<()> {
        ensure(!self.is_serving(), EBUSY)?;
        self.rehearsal.set(Some(self.log.borrow().len()));
        Ok(())
    }

    fn cut_log(&self, length: usize) {
        self.log.borrow_mut().truncate(length);
        self.noted.borrow_mut().clear();
    }

    pub(crate) fn log(&self, bytes: &[u8]) {
        append(&mut self.log.borrow_mut(), bytes);
    }

    /// Adds a line of the LibOS's own to the log, unless it is there already.
    pub(crate) fn note(&self, text: fmt::Arguments) {
        let line = format!("[wallet: {text}]\n");
        if !self.noted.borrow().contains(&line) {
            self.log(line.as_bytes());
            self.noted.borrow_mut().insert(line);
        }
    }

    /// Whether this is a trustlet, not a zygote or a function snapshot.
    pub(crate) fn is_sealed(&self) -> bool {
        self.stage.get() >= Stage::Held
    }

    /// Whether the bootstrap has taken a request.
    pub(crate) fn is_serving(&self) -> bool {
        self.stage.get() == Stage::Serving
    }

    /// Whether an answer would go nowhere, as that of a warm-up does.
    pub(crate) fn is_rehearsing(&self) -> bool {
        self.rehearsal.get().is_some()
    }

    /// As [`Pal::relay`]. A warm-up has no more rights for being done in a trustlet.
    pub(crate) fn relay(&self, header: io::Header, data: &[u8], room: usize) -> Option<Vec<u8>> {
        (!(self.is_sealed() && self.is_rehearsing())).then(|| self.pal.relay(header, data, room))?
    }

    /// Returns after a rehearsal, or with the next request if the function keeps its state.
    pub(crate) fn finish(&self, verdict: Verdict, output: &[u8], clock: &Clock) -> Result<()> {
        match self.rehearsal.take() {
            Some(length) if verdict == Verdict::Result => self.cut_log(length),
            Some(_) => {}
            None => {
                ensure(self.is_serving(), ENXIO)?;
                self.inputs.take();
                self.begin(clock, || {
                    self.pal.finish(verdict, output, &self.log.borrow())
                });
                self.cut_log(0);
            }
        }
        Ok(())
    }

    /// Ends the zygote or the request without a result, and keeps no state.
    pub fn fail(&self, cause: fmt::Arguments) -> ! {
        let cause = alloc::fmt::format(cause);
        // What goes wrong in a function is for its callers alone, so each of them is told.
        if self.function.get().is_some() && self.stage.replace(Stage::Serving) < Stage::Held {
            self.pal.await_request();
        }
        // A panic can strike while the log is borrowed.
        let log = self.log.try_borrow();
        self.pal
            .fail(cause.as_bytes(), log.as_ref().map_or(&[], |log| log))
    }
}

fn append(log: &mut Vec<u8>, bytes: &[u8]) {
    if let Some(room) = (MAX_LOG as usize - CUT.len()).checked_sub(log.len()) {
        log.extend_from_slice(&bytes[..bytes.len().min(room)]);
        if bytes.len() > room {
            log.extend_from_slice(CUT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_is_cut_once_at_its_limit() {
        let mut log = Vec::new();
        for _ in 0..5 {
            append(&mut log, &[b'x'; 400_000]);
        }
        assert_eq!(log.len() as u64, MAX_LOG);
        assert!(log.ends_with(CUT));
    }
}
