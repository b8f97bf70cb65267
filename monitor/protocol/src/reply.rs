//! Sealing a reply, with its receipt inside.

use crate::{
    Error, PendingReply, Protocol, Random, Sink, Source,
    crypto::{hash, random_bytes},
    limits,
    pending::Ending,
    record::{Writer, frame},
    stream::{Sealer, sealed_length},
};
use alloc::vec::Vec;

const OVER_LIMIT: &[u8] = b"its output is over the policy's limit";

/// How a request ended, and so what its output is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The function returned, and the output is its value.
    Ok = 0,
    /// The function failed, and the output is its traceback.
    FunctionError = 1,
    /// The monitor stopped the function, and the output is a short cause in UTF-8.
    Killed = 2,
}

/// A reply's contents once the limits are applied.
struct Layout {
    status: Status,
    /// Whether [`OVER_LIMIT`] stands in for the output.
    replaced: bool,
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

    fn layout(&self, status: Status, ran: usize, output: u64, logs: u64) -> Result<Layout, Error> {
        let last = self.ran_here(ran)?.last().ok_or(Error::Internal)?;
        if status == Status::Ok && ran != self.stages.len() {
            return Err(Error::Internal);
        }
        // A cause is the monitor's own text, which no policy limits.
        let replaced = status != Status::Killed && output > last.function.limits.reply_bytes;
        let (status, output) = if replaced {
            (Status::Killed, OVER_LIMIT.len() as u64)
        } else {
            (status, output)
        };
        let logs = logs.min(limits::LOGS);
        let outcome = Writer::new("wallet/outcome/1", 4)
            .number("status", status as u64)
            .number("ran", ran as u64)
            .number("output", output)
            .number("logs", logs);
        let outcome = frame(&outcome.finish())?;
        let body = [output, logs, self.proofs_length(status as u64, ran)?]
            .into_iter()
            .fold(outcome.len() as u64, u64::saturating_add);
        Ok(Layout {
            status,
            replaced,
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
    /// monitors too. An output over the policy's limit is left unread and reported as [`Status::Killed`]. Each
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
        match layout.replaced {
            true => sealer.append(&mut { OVER_LIMIT }, layout.output, &mut output_tally)?,
            false => sealer.append(output, layout.output, &mut output_tally)?,
        }
        let mut logs_tally = pending.tally(b"logs salt")?;
        sealer.append(logs, layout.logs, &mut logs_tally)?;
        let ending = Ending {
            status: layout.status as u64,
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
