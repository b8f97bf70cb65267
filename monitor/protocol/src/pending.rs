//! A request that has been accepted, and the receipt for this monitor's part in it.

use crate::{
    Digest, Error, Function, Name, Protocol, Stage,
    caller::Caller,
    chain, cose,
    crypto::{Schedule, hash},
    identity::Evidence,
    limits,
    policy::{Policy, Readers},
    record::{Writer, frame},
    request::Address,
    roster::Roster,
    secrets,
    state::ChannelId,
    stream::Tally,
};
use alloc::{sync::Arc, vec::Vec};

/// What it takes to run a request and to answer it. Dropping it wipes its keys.
pub struct PendingReply {
    pub(crate) to: Address,
    /// Of the release.
    pub(crate) version: u64,
    pub(crate) roster: Arc<Roster>,
    pub(crate) readers: Readers,
    pub(crate) caller: Caller,
    pub(crate) trial: bool,
    /// The time that a one-shot request bears.
    pub(crate) time_ms: u64,
    pub(crate) stages: Vec<Stage>,
    pub(crate) io_function: Option<Function>,
    pub(crate) first: usize,
    pub(crate) channel: Option<ChannelId>,
    pub(crate) schedule: Schedule,
    /// Present if the reply is to have a receipt.
    pub(crate) evidence: Option<Arc<Evidence>>,
    /// The digest of what this monitor took: the input, or an intermediate's link.
    pub(crate) input: Digest,
    /// The framed proofs of the monitors before this one. Only the user can judge them.
    pub(crate) upstream: Vec<u8>,
    /// What the stages here say that they have read, and how many reads that stands for.
    reads: (Vec<Digest>, u64),
}

/// What a receipt says of how this monitor's part ended.
pub(crate) struct Ending {
    pub status: u64,
    /// How many stages have run, here and upstream.
    pub ran: usize,
    pub output: Digest,
    pub logs: Digest,
}

impl PendingReply {
    /// A request that starts here, and has no input yet.
    pub(crate) fn new(
        to: &Address,
        policy: &Policy,
        (roster, values): (Arc<Roster>, Option<Digest>),
        (caller, trial): (Caller, bool),
        schedule: Schedule,
    ) -> Result<Self, Error> {
        let stages = policy.plan(&to.name, trial, values)?;
        Ok(Self {
            to: *to,
            version: policy.version,
            roster,
            readers: if trial {
                Readers::Caller
            } else {
                policy.readers
            },
            caller,
            trial,
            time_ms: 0,
            io_function: secrets::io_function(policy, &stages),
            stages,
            first: 0,
            channel: None,
            schedule,
            evidence: None,
            input: [0; 48],
            upstream: Vec::new(),
            reads: Default::default(),
        })
    }

    /// How the caller, the function and the provider all know this request.
    pub fn id(&self) -> [u8; 16] {
        self.schedule
            .head
            .first_chunk()
            .copied()
            .unwrap_or_default()
    }

    /// The name in the caller's certificate, which is empty for an anonymous caller.
    pub fn caller(&self) -> &Name {
        &self.caller.name
    }

    /// Whether the provider only asks how the function's import went.
    pub fn is_trial(&self) -> bool {
        self.trial
    }

    /// Has the receipt bind `read`. Past the limit, its last entry is a hash chain of the rest.
    pub fn cite(&mut self, read: Digest) {
        let (reads, count) = &mut self.reads;
        if reads.contains(&read) {
            return;
        }
        match reads.get_mut(limits::READS - 1) {
            Some(last) => *last = hash(&[last, &read]),
            None => reads.push(read),
        }
        *count = count.saturating_add(1);
    }

    /// The whole plan. A call of a function has one stage, which takes value 0.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// The first stage to run here: 0, unless the request came as an intermediate.
    pub fn first(&self) -> usize {
        self.first
    }

    /// The channel that the request came on.
    pub fn channel(&self) -> Option<[u8; 16]> {
        self.channel
    }

    /// The caller's timeout for all remaining stages. The policy's deadlines hold regardless.
    pub fn timeout_ms(&self) -> Option<u64> {
        (self.to.timeout_ms != 0).then_some(self.to.timeout_ms)
    }

    /// Takes time off the timeout that an intermediate passes on, down to a millisecond.
    pub fn spend(&mut self, milliseconds: u64) {
        if let Some(timeout) = self.timeout_ms() {
            self.to.timeout_ms = timeout.saturating_sub(milliseconds).max(1);
        }
    }

    /// The values that are made before the stage `next` and taken from there on, rising.
    pub fn live_values(&self, next: usize) -> impl Iterator<Item = usize> + use<> {
        chain::live_values(&self.stages, next)
    }

    /// The stages that ran here, if `ran` have in all. There is at least one.
    pub(crate) fn ran_here(&self, ran: usize) -> Result<&[Stage], Error> {
        let stages = self.stages.get(self.first..ran);
        stages.filter(|ran| !ran.is_empty()).ok_or(Error::Internal)
    }

    pub(crate) fn tally(&self, salt: &[u8]) -> Result<Tally, Error> {
        Ok(match self.evidence {
            Some(_) => Tally::new(self.schedule.derive(&[salt])?.as_slice()),
            None => Tally::none(),
        })
    }

    /// How many bytes [`Protocol::proofs`] gives.
    pub(crate) fn proofs_length(&self, status: u64, ran: usize) -> Result<u64, Error> {
        let Some(evidence) = &self.evidence else {
            return Ok(0);
        };
        let ending = Ending {
            status,
            ran,
            output: [0; 48],
            logs: [0; 48],
        };
        let receipt = self.receipt(evidence, &[0; 48], &ending)?;
        let own = frame(&evidence.proof(&cose::blank(&receipt)?))?;
        Ok(own.len().saturating_add(self.upstream.len()) as u64)
    }

    fn receipt(&self, evidence: &Evidence, salts: &Digest, end: &Ending) -> Result<Vec<u8>, Error> {
        let stages = self.ran_here(end.ran)?;
        let record = Writer::new("wallet/receipt/2", 16)
            .bytes("evidence", &evidence.digest)
            .bytes("policy", &self.to.policy)
            .number("roster", self.roster.version)
            .bytes("request", &self.schedule.head)
            .bytes("caller", self.caller.name.padded())
            .bytes("caller_id", &self.caller.id)
            .text("name", self.to.name.as_str())
            .number("position", self.first as u64)
            .array("stages", stages.len() as u64);
        let record = stages.iter().fold(record, |record, stage| {
            record
                .map(3)
                .text("name", stage.function.name.as_str())
                .bytes("zygote", &stage.function.zygote)
                .bytes("function", &stage.function.measurement)
        });
        Ok(record
            .number("status", end.status)
            .bytes("salts", salts)
            .bytes("input", &self.input)
            .bytes("output", &end.output)
            .bytes("logs", &end.logs)
            .bytes("reads", self.reads.0.as_flattened())
            .number("read_count", self.reads.1)
            .finish())
    }
}

impl Protocol {
    /// The upstream proofs and this monitor's, or nothing if no receipt was asked for.
    pub(crate) fn proofs(&self, pending: &PendingReply, end: &Ending) -> Result<Vec<u8>, Error> {
        let Some(evidence) = &pending.evidence else {
            return Ok(Vec::new());
        };
        let input = pending.schedule.derive(&[b"input salt"])?;
        let output = pending.schedule.derive(&[b"output salt"])?;
        let salts = hash(&[input.as_slice(), output.as_slice()]);
        let signed = self
            .identity
            .sign(&pending.receipt(evidence, &salts, end)?)?;
        Ok([&pending.upstream[..], &frame(&evidence.proof(&signed))?].concat())
    }
}
