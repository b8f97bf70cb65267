//! One function at work on a request.

use wallet_abi::pal::Outcome;
use wallet_protocol::{Function, PendingReply};

use crate::answer::Halt;
use crate::instance::{Deadline, Ending, Instance};
use crate::io_trustlet::{Failure, IoTrustlet};
use crate::relay::{Party, Relay};
use crate::request::Step;
use crate::spares::Spare;

/// The outcome of a stage that has ended, or why it has none.
pub type End = Result<Outcome, &'static str>;

pub struct Stage {
    /// Which of the trustlet's snapshots it runs on.
    pub link: usize,
    pub instance: Instance,
    /// Set once it must not run again.
    pub end: Option<End>,
    deadline: Deadline,
    relay: Relay,
    /// Started at the first I/O of a function with secrets.
    io: Option<IoTrustlet>,
}

impl Stage {
    pub fn new(link: usize, instance: Instance, deadline: Deadline) -> Self {
        Self {
            link,
            instance,
            end: None,
            deadline,
            relay: Relay::new(Party::Function),
            io: None,
        }
    }

    /// The snapshot of whichever process is to run next.
    pub fn active_link(&self) -> usize {
        let io = self.io.as_ref().filter(|_| self.relay.awaits_io_trustlet());
        io.map_or(self.link, |io| io.link)
    }

    /// Gives up its I/O trustlet, if it has started one.
    pub fn dismiss_io(&mut self) -> Option<Spare> {
        self.io.take().map(|io| Spare::dirty(io.link, io.instance))
    }

    /// Runs the function or its I/O trustlet for a time slice, unless it has ended.
    pub fn run(
        &mut self,
        function: &Function,
        pending: &mut PendingReply,
        step: &mut Step,
    ) -> Result<End, Halt> {
        if let Some(end) = self.end {
            return Ok(end);
        }
        let end = if self.relay.awaits_io_trustlet() {
            Err(self.run_io(function, pending, step)?)
        } else {
            let ending = (self.relay).run(&mut self.instance, function, self.deadline, step);
            if let Some(read) = self.relay.cited.take() {
                pending.cite(read);
            }
            match ending? {
                Ending::Finished(outcome) => Ok(outcome),
                Ending::Killed(cause) => Err(cause),
                _ => Err("it asked to be sealed during a request"),
            }
        };
        Ok(*self.end.insert(end))
    }

    fn run_io(
        &mut self,
        function: &Function,
        pending: &PendingReply,
        step: &mut Step,
    ) -> Result<Failure, Halt> {
        let io = match &mut self.io {
            Some(io) => io,
            None => match IoTrustlet::start(function, pending, step)? {
                Ok(io) => self.io.insert(io),
                Err(failure) => return Ok(failure),
            },
        };
        let caller = (&mut self.relay, &mut self.instance);
        io.serve(function, caller, self.deadline, step)
    }
}
