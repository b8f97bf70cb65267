//! The stages from zygote to finished request, and the log that goes out with the result.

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
    /// The unimplemented calls that the log already lists.
    listed: RefCell<Vec<u64>>,
}

impl Request {
    pub fn new(pal: &'static dyn Pal) -> Self {
        Self {
            pal,
            function: Cell::default(),
            input: Cell::default(),
            log: RefCell::default(),
            listed: RefCell::default(),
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
        self.listed.borrow_mut().clear();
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

    /// Lists a system call in the log, the first time that it is made.
    pub(crate) fn note_unimplemented(&self, number: u64) {
        if !self.listed.borrow().contains(&number) {
            self.listed.borrow_mut().push(number);
            let name = syscalls::Sysno::new(number as usize).map_or("unknown", |call| call.name());
            let line = format!("[wallet: system call {number} ({name}) is not implemented]\n");
            self.log(line.as_bytes());
        }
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
