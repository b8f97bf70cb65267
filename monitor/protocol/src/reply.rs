//! Sealing a reply, with its receipt inside.

use crate::{
    Error, Function, PendingReply, Protocol, Random, Sink, Source,
    crypto::{hash, random_bytes},
    limits,
    pending::Ending,
    policy::Readers,
    record::{Writer, frame},
    stream::{Sealer, sealed_length},
};
use alloc::vec::Vec;

/// How a request ended here, and so what its output is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The function returned, and the output is its value.
    Ok,
    /// The function failed, and the output says why. Its first bytes are meant for the caller, and
    /// the rest is for whoever may read the logs.
    FunctionError { public: u64 },
    /// The monitor stopped the function, and the output is a short cause in UTF-8.
    Killed,
    /// The request goes on as an intermediate, and has no reply here.
    HandedOn,
}

impl Status {
    pub(crate) fn code(self) -> u64 {
        match self {
            Self::Ok => 0,
            Self::FunctionError { .. } => 1,
            Self::Killed => 2,
            Self::HandedOn => 3,
        }
    }
}

/// What of an output and logs the caller gets.
struct Layout {
    output: u64,
    logs: u64,
    outcome: Vec<u8>,
    body: u64,
}

impl PendingReply {
    /// Exactly how many bytes [`Protocol::seal_reply`] writes for an output and logs this long.
    pub fn reply_length(
        &self,
        status: Status,
        ran: usize,
        output: u64,
        logs: u64,
    ) -> Result<u64, Error> {
        let head = frame(&head(&[0; 32]))?.len() as u64;
        Ok(head.saturating_add(sealed_length(self.layout(status, ran, output, logs)?.body)))
    }

    /// The longest output of `function` that a reply takes.
    pub fn most(&self, function: &Function) -> u64 {
        match self.trial {
            true => limits::BODY,
            false => function.limits.reply_bytes,
        }
    }

    /// How much of logs this long is for the caller.
    pub(crate) fn callers_logs(&self, logs: u64) -> u64 {
        match self.readers {
            Readers::Caller => logs.min(limits::LOGS),
            _ => 0,
        }
    }

    fn layout(&self, status: Status, ran: usize, output: u64, logs: u64) -> Result<Layout, Error> {
        let last = self.ran_here(ran)?.last().ok_or(Error::Internal)?;
        let most = self.most(&last.function);
        let (public, output) = match status {
            Status::Ok if ran == self.stages.len() && output <= most => (output, output),
            // A cause is the monitor's own text, which no policy limits.
            Status::Killed => (output, output),
            Status::FunctionError { public } => {
                let (public, whole) = (public.min(output).min(most), output.min(most));
                (
                    public,
                    if self.readers == Readers::Caller {
                        whole
                    } else {
                        public
                    },
                )
            }
            _ => return Err(Error::Internal),
        };
        let logs = self.callers_logs(logs);
        let outcome = Writer::new("wallet/outcome/2", 5)
            .number("status", status.code())
            .number("ran", ran as u64)
            .number("public", public)
            .number("output", output)
            .number("logs", logs);
        let outcome = frame(&outcome.finish())?;
        let body = [output, logs, self.proofs_length(status.code(), ran)?]
            .into_iter()
            .fold(outcome.len() as u64, u64::saturating_add);
        Ok(Layout {
            output,
            logs,
            outcome,
            body,
        })
    }
}

impl Protocol {
    /// Writes the sealed reply to `reply`, which gets only ciphertext and so may be the guest's.
    ///
    /// `ran` counts the stages up to and including the one that ended the request, those of other
    /// monitors too. A value must be within the policy's limit, and an error is cut to it. Each
    /// attempt has a key of its own, so one that failed can be repeated.
    #[expect(
        clippy::too_many_arguments,
        reason = "each is a stream or a fact of its own"
    )]
    pub fn seal_reply(
        &self,
        pending: &PendingReply,
        status: Status,
        ran: usize,
        output: &mut impl Source,
        logs: &mut impl Source,
        reply: &mut impl Sink,
        random: &mut impl Random,
    ) -> Result<(), Error> {
        let layout = pending.layout(status, ran, output.remaining(), logs.remaining())?;
        let head = head(&random_bytes(random));
        let key = pending.schedule.derive(&[b"reply", &hash(&[&head])])?;
        reply.write(&frame(&head)?)?;

        let mut sealer = Sealer::new(&key, layout.body, reply);
        sealer.append_bytes(&layout.outcome)?;
        let mut output_tally = pending.tally(b"output salt")?;
        sealer.append(output, layout.output, &mut output_tally)?;
        let mut logs_tally = pending.tally(b"logs salt")?;
        sealer.append(logs, layout.logs, &mut logs_tally)?;
        let ending = Ending {
            status: status.code(),
            ran,
            output: output_tally.finish(),
            logs: logs_tally.finish(),
        };
        sealer.append_bytes(&self.proofs(pending, &ending)?)?;
        sealer.finish()
    }
}

fn head(nonce: &[u8; 32]) -> Vec<u8> {
    Writer::new("wallet/reply/1", 1)
        .bytes("nonce", nonce)
        .finish()
}
