//! One function at work on a request.

use wallet_abi::call::Status;
use wallet_abi::pal::Outcome;
use wallet_protocol::{Function, Protocol};

use crate::answer::Halt;
use crate::buffer::GuestBuffer;
use crate::instance::{Deadline, Ending, Instance, Turn};
use crate::relay::Relay;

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
}

impl Stage {
    pub fn new(link: usize, instance: Instance, deadline: Deadline) -> Self {
        Self {
            link,
            instance,
            end: None,
            deadline,
            relay: Relay::default(),
        }
    }

    /// Runs the function for a time slice, unless it has ended.
    pub fn run(
        &mut self,
        function: &Function,
        protocol: &Protocol,
        turn: Turn,
        input: &mut GuestBuffer,
        output: &mut GuestBuffer,
    ) -> Result<End, Halt> {
        if let Some(end) = self.end {
            return Ok(end);
        }
        self.relay
            .answer(protocol, function, &mut self.instance, input)?;
        let left_ns = self.deadline.left_ns(turn.clock);
        self.relay.ask(&self.instance, left_ns, output)?;
        let end = match self.instance.run(turn, Some(self.deadline))? {
            Ending::Finished(outcome) => Ok(outcome),
            Ending::Ready => Err("it asked to be sealed during a request"),
            Ending::Killed(cause) => Err(cause),
            Ending::Io(request) => {
                self.relay.admit(request, function, &self.instance);
                self.relay.ask(&self.instance, left_ns, output)?;
                return Err(Halt::paused(Status::Again, 0));
            }
        };
        Ok(*self.end.insert(end))
    }
}
