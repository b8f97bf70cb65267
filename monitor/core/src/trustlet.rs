//! A trustlet: one request at a time, each in a fresh child of the function's snapshot.

use alloc::boxed::Box;
use alloc::sync::Arc;

use spin::Mutex;
use wallet_abi::PAGE_SIZE;
use wallet_abi::call::Status;
use wallet_abi::pal::INPUT_ADDRESS;
use wallet_protocol::{Function, PendingReply, Protocol, Source, Status as Verdict};

use crate::answer::Halt;
use crate::buffer::GuestBuffer;
use crate::instance::{Deadline, Ending, Instance, Turn};
use crate::platform::Random;
use crate::process::claim;

pub struct Trustlet {
    snapshot: Arc<Instance>,
    pub function: Arc<Function>,
    phase: Mutex<Phase>,
}

enum Phase {
    /// Holds no page.
    Clean,
    Serving(Box<Request>),
    /// The reply has gone. The pages are freed later, so as not to delay it.
    Dirty {
        _pages: Instance,
    },
}

struct Request {
    instance: Instance,
    reply: PendingReply,
    deadline: Deadline,
    /// Set once it must not run again.
    ending: Option<Ending>,
}

impl Trustlet {
    pub fn new(snapshot: Arc<Instance>, function: Arc<Function>) -> Self {
        Self {
            snapshot,
            function,
            phase: Mutex::new(Phase::Clean),
        }
    }

    pub fn roll_back(&self) -> Result<(), Halt> {
        *claim(&self.phase)? = Phase::Clean;
        Ok(())
    }

    pub fn invoke(
        &self,
        protocol: &Protocol,
        turn: Turn,
        request: &mut GuestBuffer,
        output: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        let mut phase = claim(&self.phase)?;
        if let Phase::Serving(_) = *phase {
            return Err(Halt::invalid("the trustlet is serving a request"));
        }
        *phase = Phase::Clean;
        let limits = self.function.limits;
        let frames = (limits.memory_bytes / PAGE_SIZE).saturating_sub(self.snapshot.owned());
        let mut instance = self.snapshot.child(frames);
        let reply = instance.receive(INPUT_ADDRESS, request.remaining(), |input| {
            protocol.open_request(&self.function, request, input)
        })?;
        let milliseconds = limits
            .deadline_ms
            .min(reply.timeout_ms().unwrap_or(u64::MAX));
        let deadline = Deadline::after(turn.clock, milliseconds);
        *phase = Phase::Serving(Box::new(Request {
            instance,
            reply,
            deadline,
            ending: None,
        }));
        phase.advance(protocol, turn, output)
    }

    pub fn run(
        &self,
        protocol: &Protocol,
        turn: Turn,
        output: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        claim(&self.phase)?.advance(protocol, turn, output)
    }
}

impl Phase {
    fn advance(
        &mut self,
        protocol: &Protocol,
        turn: Turn,
        output: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        let Self::Serving(request) = self else {
            return Err(Halt::invalid("the trustlet has no request"));
        };
        request.advance(protocol, turn, output)?;
        if let Self::Serving(request) = core::mem::replace(self, Self::Clean) {
            *self = Self::Dirty {
                _pages: request.instance,
            };
        }
        Ok(())
    }
}

impl Request {
    fn advance(
        &mut self,
        protocol: &Protocol,
        turn: Turn,
        output: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        let ending = match self.ending {
            Some(ending) => ending,
            None => *self
                .ending
                .insert(self.instance.run(turn, Some(self.deadline))?),
        };
        let cause = match ending {
            Ending::Finished(outcome) => {
                let verdict = if outcome.failed == 0 {
                    Verdict::Ok
                } else {
                    Verdict::FunctionError
                };
                let [value, log] =
                    [outcome.output, outcome.log].map(|span| self.instance.reader(span));
                return self.seal(protocol, turn, verdict, (value, log), output);
            }
            Ending::Ready => "it asked to be sealed during a request",
            Ending::Killed(cause) => cause,
        };
        self.seal(
            protocol,
            turn,
            Verdict::Killed,
            (cause.as_bytes(), &[][..]),
            output,
        )
    }

    fn seal(
        &self,
        protocol: &Protocol,
        turn: Turn,
        verdict: Verdict,
        (mut value, mut log): (impl Source, impl Source),
        output: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        let length = self
            .reply
            .reply_length(verdict, value.remaining(), log.remaining())?;
        if length > output.remaining() {
            return Err(Halt::paused(Status::NeedBuffer, length));
        }
        let random = &mut Random(turn.platform);
        let sealed =
            protocol.seal_reply(&self.reply, verdict, &mut value, &mut log, output, random);
        sealed.map_err(|error| Halt {
            resume: true,
            ..error.into()
        })
    }
}
