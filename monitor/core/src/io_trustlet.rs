//! The I/O trustlet of one stage, which stands between a function with secrets and the guest.
//!
//! It holds the secrets and runs no function code. The function gets nothing of it but its answers
//! to I/O requests. The caller gets nothing at all: its output and its log are never read.

use wallet_protocol::{Function, PendingReply, Sink};

use crate::answer::Halt;
use crate::instance::{Deadline, Ending, Instance};
use crate::platform::require_heap;
use crate::pool::frames_for;
use crate::relay::{Party, Relay};
use crate::request::Step;
use crate::values::Values;

/// Why the stage cannot go on.
pub type Failure = &'static str;

pub struct IoTrustlet {
    /// Which of the trustlet's snapshots it runs on.
    pub link: usize,
    pub instance: Instance,
    relay: Relay,
}

impl IoTrustlet {
    /// A clean one for `function`, which is a stage of `pending`.
    pub fn start(
        function: &Function,
        pending: &PendingReply,
        step: &mut Step,
    ) -> Result<Result<Self, Failure>, Halt> {
        require_heap(step.turn.platform)?;
        let listed = pending.io_function();
        let mut links = step.links.iter().enumerate();
        let Some((link, template)) = links.find(|(_, it)| Some(&it.function) == listed) else {
            return Ok(Err(
                "it has secrets, but its trustlet has no link to wallet.io",
            ));
        };
        let briefing = pending.briefing(function)?;
        let mut input = Values::new(template.pool(), template.usage.charge());
        input.receive(briefing.len() as u64, |value| Ok(value.write(&briefing)?))?;
        let mut loan = template.pool().lend(frames_for(0))?;

        let spare = step.spares.take(link, None);
        let mut instance = spare.unwrap_or_else(|| template.new_instance());
        let delivered = input.deliver(
            [(0, false)].into_iter(),
            Default::default(),
            &mut instance,
            &mut loan.frames,
        );
        Ok(match delivered {
            Ok(()) => Ok(Self {
                link,
                instance,
                relay: Relay::new(Party::IoTrustlet),
            }),
            Err(_) => Err("its I/O trustlet has no memory"),
        })
    }

    /// Works on the request that `function` waits in, for at most a time slice. Success is the
    /// trustlet's end: as long as it lives, this only pauses.
    pub fn serve(
        &mut self,
        function: &Function,
        (relay, instance): (&mut Relay, &mut Instance),
        deadline: Deadline,
        step: &mut Step,
    ) -> Result<Failure, Halt> {
        if self.relay.deliver(&self.instance, relay, instance)? {
            return Err(Halt::HANDOVER);
        }
        relay.forward(instance, &mut self.relay, &mut self.instance)?;
        let ending = (self.relay).run(&mut self.instance, function, deadline, step)?;
        Ok(match ending {
            Ending::Killed(cause) if deadline.left_ms(step.turn.clock) == 0 => cause,
            Ending::Killed(_) => "its I/O trustlet was stopped, for lack of memory or a fault",
            _ => "its I/O trustlet failed",
        })
    }
}
