//! A trustlet: one request at a time, each in a fresh child of the function's snapshot.

use alloc::boxed::Box;
use alloc::sync::Arc;

use spin::Mutex;
use wallet_abi::PAGE_SIZE;
use wallet_abi::call::Status;
use wallet_abi::pal::{INPUT_ADDRESS, Outcome};
use wallet_protocol::{
    Aborted, Function, Part, PendingReply, Protocol, Sink, Source, Status as Verdict, Values,
};

use crate::answer::Halt;
use crate::buffer::GuestBuffer;
use crate::instance::{Deadline, Ending, Instance, Turn};
use crate::platform::Random;
use crate::process::claim;
use crate::relay::Relay;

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
    relay: Relay,
    /// Set once it must not run again.
    ending: Option<Result<Outcome, &'static str>>,
}

/// Takes a user's input, and no intermediate.
struct Input<'a, S>(&'a mut S);

impl<S: Sink> Sink for Input<'_, S> {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Aborted> {
        self.0.write(bytes)
    }
}

impl<S: Sink> Values for Input<'_, S> {
    fn begin(&mut self, part: Part, _: u64) -> Result<(), Aborted> {
        (part == Part::Value(0)).then_some(()).ok_or(Aborted)
    }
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
            protocol.open_request(
                |listed| *listed == *self.function,
                request,
                &mut Input(input),
            )
        })?;
        let milliseconds = limits
            .deadline_ms
            .min(reply.timeout_ms().unwrap_or(u64::MAX));
        let deadline = Deadline::after(turn.clock, milliseconds);
        let relay = Relay::default();
        *phase = Phase::Serving(Box::new(Request {
            instance,
            reply,
            deadline,
            relay,
            ending: None,
        }));
        let outcome = self.advance(&mut phase, protocol, turn, request, output);
        // The request has been taken, and must not be sent again.
        outcome.map_err(|halt| Halt {
            resume: true,
            ..halt
        })
    }

    pub fn run(
        &self,
        protocol: &Protocol,
        turn: Turn,
        input: &mut GuestBuffer,
        output: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        self.advance(&mut *claim(&self.phase)?, protocol, turn, input, output)
    }

    fn advance(
        &self,
        phase: &mut Phase,
        protocol: &Protocol,
        turn: Turn,
        input: &mut GuestBuffer,
        output: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        let Phase::Serving(request) = phase else {
            return Err(Halt::invalid("the trustlet has no request"));
        };
        let ending = match request.ending {
            Some(ending) => ending,
            None => {
                request
                    .relay
                    .answer(protocol, &self.function, &mut request.instance, input)?;
                let ending = request.run(&self.function, turn, output)?;
                *request.ending.insert(ending)
            }
        };
        request.reply(ending, protocol, turn, output)?;
        if let Phase::Serving(request) = core::mem::replace(phase, Phase::Clean) {
            *phase = Phase::Dirty {
                _pages: request.instance,
            };
        }
        Ok(())
    }
}

impl Request {
    /// Runs the function for a time slice. If it has ended, gives its outcome or why it has none.
    fn run(
        &mut self,
        function: &Function,
        turn: Turn,
        output: &mut GuestBuffer,
    ) -> Result<Result<Outcome, &'static str>, Halt> {
        let left_ns = self.deadline.left_ns(turn.clock);
        self.relay.ask(&self.instance, left_ns, output)?;
        match self.instance.run(turn, Some(self.deadline))? {
            Ending::Finished(outcome) => Ok(Ok(outcome)),
            Ending::Ready => Ok(Err("it asked to be sealed during a request")),
            Ending::Killed(cause) => Ok(Err(cause)),
            Ending::Io(request) => {
                self.relay.admit(request, function, &self.instance);
                self.relay.ask(&self.instance, left_ns, output)?;
                Err(Halt::paused(Status::Again, 0))
            }
        }
    }

    fn reply(
        &self,
        ending: Result<Outcome, &str>,
        protocol: &Protocol,
        turn: Turn,
        output: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        match ending {
            Ok(outcome) => {
                let verdict = if outcome.failed == 0 {
                    Verdict::Ok
                } else {
                    Verdict::FunctionError
                };
                let [value, log] =
                    [outcome.output, outcome.log].map(|span| self.instance.reader(span));
                self.seal(protocol, turn, verdict, (value, log), output)
            }
            Err(cause) => self.seal(
                protocol,
                turn,
                Verdict::Killed,
                (cause.as_bytes(), &[][..]),
                output,
            ),
        }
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
            .reply_length(verdict, 1, value.remaining(), log.remaining())?;
        if length > output.remaining() {
            return Err(Halt::paused(Status::NeedBuffer, length));
        }
        let random = &mut Random(turn.platform);
        let sealed = protocol.seal_reply(
            &self.reply,
            verdict,
            1,
            &mut value,
            &mut log,
            output,
            random,
        );
        sealed.map_err(|error| Halt {
            resume: true,
            ..error.into()
        })
    }
}
