//! The stages from zygote to finished request, and the log that goes out with the result.

use alloc::collections::BTreeSet;
use core::fmt;

use wallet_libos_pal::{MAX_LOG, Pal};

use crate::clock::Clock;
use crate::prelude::*;

const CUT: &[u8] = b"\n[wallet: the log was cut at 1 MiB]\n";

pub struct Request {
    pal: &'static dyn Pal,
    function: Cell<Option<&'static [u8]>>,
    input: Cell<Option<&'static [u8]>>,
    log: RefCell<Vec<u8>>,
    noted: RefCell<BTreeSet<String>>,
}

impl Request {
    pub fn new(pal: &'static dyn Pal) -> Self {
        Self {
            pal,
            function: Cell::default(),
            input: Cell::default(),
            log: RefCell::default(),
            noted: RefCell::default(),
        }
    }

    /// The function's archive, once there is one.
    pub(crate) fn function(&self) -> Option<&'static [u8]> {
        self.function.get()
    }

    /// Seals the zygote, and returns in a function snapshot.
    pub(crate) fn await_function(&self, clock: &Clock) -> Result<()> {
        ensure(self.function.get().is_none(), EBUSY)?;
        clock.now();
        self.function.set(Some(self.pal.await_function()));
        clock.rebase(self.pal.clock());
        self.log.borrow_mut().clear();
        self.noted.borrow_mut().clear();
        Ok(())
    }

    /// Seals the function snapshot unless that is done, and returns a request's input.
    pub(crate) fn await_input(&self, clock: &Clock) -> Result<&'static [u8]> {
        ensure(self.function.get().is_some(), ENXIO)?;
        if self.input.get().is_none() {
            clock.now();
            self.input.set(Some(self.pal.await_request()));
            clock.rebase(self.pal.clock());
        }
        self.input.get().ok_or(ENXIO)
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
    pub(crate) fn is_serving(&self) -> bool {
        self.input.get().is_some()
    }

    pub(crate) fn finish(&self, outcome: core::result::Result<&[u8], &[u8]>) -> ! {
        // What goes wrong in a function is for its callers alone, so each of them is told.
        if self.function.get().is_some() && self.input.get().is_none() {
            self.input.set(Some(self.pal.await_request()));
        }
        // A panic can strike while the log is borrowed.
        let log = self.log.try_borrow();
        self.pal
            .finish(outcome, log.as_ref().map_or(&[], |log| log))
    }

    /// Ends the zygote or the request, without a result.
    pub fn fail(&self, cause: fmt::Arguments) -> ! {
        self.finish(Err(alloc::fmt::format(cause).as_bytes()))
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
