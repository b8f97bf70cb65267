//! Sealing a reply, with its receipt inside.

use crate::{
    Digest, Error, Function, Protocol, Random, Sink, Source, cose,
    crypto::{Schedule, hash, random_bytes},
    identity::Evidence,
    limits,
    record::{Writer, frame},
    stream::{Sealer, Tally, sealed_length},
};
use alloc::{sync::Arc, vec::Vec};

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

/// A request that has been accepted, and what it takes to answer it. Dropping it wipes its keys.
pub struct PendingReply {
    pub(crate) function: Function,
    pub(crate) policy: Digest,
    pub(crate) timeout_ms: u64,
    pub(crate) schedule: Schedule,
    /// Present if the reply is to have a receipt.
    pub(crate) evidence: Option<Arc<Evidence>>,
    pub(crate) input: Digest,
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
    /// The caller's timeout. The policy's deadline holds regardless.
    pub fn timeout_ms(&self) -> Option<u64> {
        (self.timeout_ms != 0).then_some(self.timeout_ms)
    }

    /// Exactly how many bytes [`Protocol::seal_reply`] writes for an output and logs this long.
    pub fn reply_length(&self, status: Status, output: u64, logs: u64) -> Result<u64, Error> {
        let head = frame(&head(&[0; 32]))?.len() as u64;
        Ok(head.saturating_add(sealed_length(self.layout(status, output, logs)?.body)))
    }

    fn layout(&self, status: Status, output: u64, logs: u64) -> Result<Layout, Error> {
        // A cause is the monitor's own text, which no policy limits.
        let replaced = status != Status::Killed && output > self.function.limits.reply_bytes;
        let (status, output) = if replaced {
            (Status::Killed, OVER_LIMIT.len() as u64)
        } else {
            (status, output)
        };
        let logs = logs.min(limits::LOGS);
        let outcome = Writer::new("wallet/outcome/1", 3)
            .number("status", status as u64)
            .number("output", output)
            .number("logs", logs);
        let outcome = frame(&outcome.finish())?;
        let proof = match &self.evidence {
            Some(evidence) => {
                let receipt = self.receipt(evidence, status, &[[0; 48]; 3]);
                evidence.proof(&cose::blank(&receipt)?).len()
            }
            None => 0,
        };
        let body = [output, logs, proof as u64]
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

    fn receipt(&self, evidence: &Evidence, status: Status, digests: &[Digest; 3]) -> Vec<u8> {
        let [salts, output, logs] = digests;
        Writer::new("wallet/receipt/1", 9)
            .bytes("evidence", &evidence.digest)
            .bytes("policy", &self.policy)
            .bytes("request", &self.schedule.head)
            .array("stages", 1)
            .map(3)
            .text("name", self.function.name.as_str())
            .bytes("zygote", &self.function.zygote)
            .bytes("function", &self.function.measurement)
            .number("status", status as u64)
            .bytes("salts", salts)
            .bytes("input", &self.input)
            .bytes("output", output)
            .bytes("logs", logs)
            .finish()
    }

    fn tally(&self, salt: &[u8]) -> Result<Tally, Error> {
        Ok(match self.evidence {
            Some(_) => Tally::new(self.schedule.derive(&[salt])?.as_slice()),
            None => Tally::none(),
        })
    }

    fn salts(&self) -> Result<Digest, Error> {
        let input = self.schedule.derive(&[b"input salt"])?;
        let output = self.schedule.derive(&[b"output salt"])?;
        Ok(hash(&[input.as_slice(), output.as_slice()]))
    }
}

impl Protocol {
    /// Writes the sealed reply to `reply`, which gets only ciphertext and so may be the guest's.
    ///
    /// An output over the policy's limit is left unread and reported as [`Status::Killed`]. Each
    /// attempt has a key of its own, so one that failed can be repeated.
    pub fn seal_reply(
        &self,
        pending: &PendingReply,
        status: Status,
        output: &mut impl Source,
        logs: &mut impl Source,
        reply: &mut impl Sink,
        random: &mut impl Random,
    ) -> Result<(), Error> {
        let layout = pending.layout(status, output.remaining(), logs.remaining())?;
        let head = head(&random_bytes(random));
        let key = pending.schedule.derive(&[b"reply", &hash(&[&head])])?;
        reply.write(&frame(&head)?)?;

        let mut sealer = Sealer::new(&key, layout.body, reply);
        sealer.append_bytes(&layout.outcome)?;
        let tally = pending.tally(b"output salt")?;
        let output = match layout.replaced {
            true => sealer.append(&mut { OVER_LIMIT }, layout.output, tally)?,
            false => sealer.append(output, layout.output, tally)?,
        };
        let logs = sealer.append(logs, layout.logs, pending.tally(b"logs salt")?)?;
        if let Some(evidence) = &pending.evidence {
            let receipt =
                pending.receipt(evidence, layout.status, &[pending.salts()?, output, logs]);
            sealer.append_bytes(&evidence.proof(&self.identity.sign(&receipt)?))?;
        }
        sealer.finish()
    }
}

fn head(nonce: &[u8; 32]) -> Vec<u8> {
    Writer::new("wallet/reply/1", 1)
        .bytes("nonce", nonce)
        .finish()
}
