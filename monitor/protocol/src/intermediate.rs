//! Intermediates: a chain's state on its way from one monitor to the next.
//!
//! The seal shows that a holder of the app key made one, which keeps users from calling a later
//! stage. Against such a holder there is the *link*, a digest of all that is carried: the sender
//! signs it as its output and the receiver as its input, and the user compares the two.

use crate::{
    Digest, Error, Function, Name, Part, PendingReply, Protocol, Random, Sink, Source, Status,
    Values,
    caller::Caller,
    crypto::{Schedule, Secret, hash, random_bytes},
    limits,
    pending::Ending,
    record::{Reader, Writer, frame},
    request::Address,
    seen::Stamp,
    stream::{Opener, Sealer, Tally, sealed_length},
};
use alloc::vec::Vec;

const HEAD: &str = "wallet/intermediate/2";
const CONTENTS: &str = "wallet/contents/2";
/// What one stage can add to the proofs: it may have had a monitor to itself.
const PROOF: u64 = 4608;

pub(crate) struct Head {
    to: Address,
    /// That of the request.
    time_ms: u64,
    position: usize,
}

impl Head {
    pub fn parse(record: &[u8]) -> Option<Self> {
        Reader::parse(record, HEAD, 7, |reader| {
            let head = Self {
                to: Address::parse(reader)?,
                time_ms: reader.number("time")?,
                position: reader.number("position")?.try_into().ok()?,
            };
            // It matters only through the hash of the head.
            reader.fixed::<32>("nonce")?;
            (head.position > 0).then_some(head)
        })
    }
}

/// The request that an intermediate belongs to, and the lengths of its parts.
struct Contents {
    request: Digest,
    caller: Caller,
    values: Vec<u64>,
    logs: u64,
    proofs: u64,
    /// Unknown to the caller, who could otherwise test guesses of the values against the link.
    salt: [u8; 32],
}

impl Contents {
    fn parse(record: &[u8]) -> Option<Self> {
        Reader::parse(record, CONTENTS, 7, |reader| {
            let request = reader.fixed("request")?;
            let caller = Caller {
                name: Name::from_padded(reader.fixed("caller")?)?,
                id: reader.fixed("caller_id")?,
            };
            let count = reader.array("values")?;
            Some(Self {
                request,
                caller,
                values: (0..count).map(|_| reader.item()).collect::<Option<_>>()?,
                logs: reader.number("logs")?,
                proofs: reader.number("proofs")?,
                salt: reader.fixed("salt")?,
            })
        })
    }

    fn record(&self) -> Vec<u8> {
        let record = Writer::new(CONTENTS, 7)
            .bytes("request", &self.request)
            .bytes("caller", self.caller.name.padded())
            .bytes("caller_id", &self.caller.id)
            .array("values", self.values.len() as u64);
        let record = self.values.iter().copied().fold(record, Writer::item);
        record
            .number("logs", self.logs)
            .number("proofs", self.proofs)
            .bytes("salt", &self.salt)
            .finish()
    }

    fn values_length(&self) -> u64 {
        self.values.iter().copied().fold(0, u64::saturating_add)
    }

    /// The length of the whole body, in which these contents take the bytes `record`.
    fn body_length(&self, record: &[u8]) -> u64 {
        let secret_and_frame = 32 + 2;
        [
            record.len() as u64,
            self.values_length(),
            self.logs,
            self.proofs,
        ]
        .into_iter()
        .fold(secret_and_frame, u64::saturating_add)
    }
}

impl PendingReply {
    /// Exactly how many bytes [`Protocol::seal_intermediate`] writes for the live values and logs
    /// of these lengths.
    pub fn intermediate_length(
        &self,
        next: usize,
        values: impl IntoIterator<Item = u64>,
        logs: u64,
    ) -> Result<u64, Error> {
        let contents = self.contents(next, values.into_iter().collect(), logs)?;
        let head = frame(&self.head(next, &[0; 32]))?.len() as u64;
        Ok(head.saturating_add(sealed_length(contents.body_length(&contents.record()))))
    }

    fn contents(&self, next: usize, values: Vec<u64>, logs: u64) -> Result<Contents, Error> {
        // A channel's secret never leaves its monitor.
        if self.channel.is_some()
            || next >= self.stages.len()
            || values.len() != self.live_values(next).count()
        {
            return Err(Error::Internal);
        }
        let contents = Contents {
            request: self.schedule.head,
            caller: self.caller,
            values,
            // The app key's holder can read an intermediate, and so it has no logs that are not
            // on their way to the caller.
            logs: self.callers_logs(logs),
            proofs: self.proofs_length(Status::HandedOn.code(), next)?,
            salt: [0; 32],
        };
        if contents.values_length() > limits::BODY {
            return Err(Error::IntermediateTooLarge);
        }
        Ok(contents)
    }

    fn head(&self, next: usize, nonce: &[u8; 32]) -> Vec<u8> {
        Writer::new(HEAD, 7)
            .bytes("app", &self.to.app)
            .bytes("policy", &self.to.policy)
            .text("name", self.to.name.as_str())
            .number("timeout", self.to.timeout_ms)
            .number("time", self.time_ms)
            .number("position", next as u64)
            .bytes("nonce", nonce)
            .finish()
    }
}

impl Protocol {
    /// Fails as [`Self::seal_intermediate`] would if the release of `pending` has been retired.
    pub fn may_hand_on(&self, pending: &PendingReply) -> Result<(), Error> {
        let release = self.state.lock().serving(&pending.to);
        release.map(drop).map_err(|_| Error::IntermediateOutdated)
    }

    /// Hands a one-shot request on before its stage `next`. `values` are its live values, in order.
    ///
    /// [`Error::IntermediateTooLarge`] and [`Error::IntermediateOutdated`] come before anything is
    /// read or written, and the request can still be answered with [`Self::seal_reply`]. Each
    /// attempt has a key of its own, so one that failed can be repeated.
    pub fn seal_intermediate(
        &self,
        pending: &PendingReply,
        next: usize,
        values: &mut [impl Source],
        logs: &mut impl Source,
        intermediate: &mut impl Sink,
        random: &mut impl Random,
    ) -> Result<(), Error> {
        let lengths = values.iter().map(Source::remaining).collect();
        let mut contents = pending.contents(next, lengths, logs.remaining())?;
        let head = pending.head(next, &random_bytes(random));
        contents.salt = random_bytes(random);
        let release = self.state.lock().serving(&pending.to);
        let key = release
            .map_err(|_| Error::IntermediateOutdated)?
            .derive(&hash(&[&head]), b"body")?;
        intermediate.write(&frame(&head)?)?;

        let record = contents.record();
        let mut sealer = Sealer::new(&key, contents.body_length(&record), intermediate);
        sealer.append_bytes(pending.schedule.secret.as_slice())?;
        sealer.append_bytes(&frame(&record)?)?;
        let mut link = link(&pending.schedule, &record)?;
        for (value, &length) in values.iter_mut().zip(&contents.values) {
            sealer.append(value, length, &mut link)?;
        }
        sealer.append(logs, contents.logs, &mut link)?;
        let ending = Ending {
            status: Status::HandedOn.code(),
            ran: next,
            output: link.finish(),
            logs: [0; 48],
        };
        sealer.append_bytes(&self.proofs(pending, &ending)?)?;
        sealer.finish()
    }

    /// Opens the body of the intermediate whose head has the hash `digest`.
    pub(crate) fn open_intermediate(
        &self,
        offered: impl Fn(&Function) -> bool,
        now_ms: u64,
        (head, digest): (Head, Digest),
        body: &mut impl Source,
        values: &mut impl Values,
    ) -> Result<PendingReply, Error> {
        let release = self.state.lock().serving(&head.to)?;
        let key = release.derive(&digest, b"body")?;
        drop(release);
        let mut opener = Opener::new(&key, body, Error::RequestMalformed, Error::RequestDamaged)?;
        let length = opener.remaining();
        let mut secret = Secret::default();
        opener.fill(secret.as_mut_slice())?;
        let record = opener.frame(limits::HEAD)?;
        let contents = Contents::parse(&record).ok_or(Error::RequestMalformed)?;
        let stamp = Stamp::new(head.time_ms, now_ms, &contents.request, head.position)?;

        let schedule = Schedule::new(secret, contents.request);
        let mut pending = self.admit(&head.to, contents.caller, false, schedule)?;
        (pending.first, pending.time_ms) = (head.position, head.time_ms);
        pending.evidence = Some(self.evidence()?);
        pending.require_first(offered)?;
        if contents.body_length(&record) != length
            || contents.values.len() != pending.live_values(head.position).count()
            || contents.values_length() > limits::BODY
            || contents.logs > limits::LOGS
            || contents.proofs > PROOF.saturating_mul(head.position as u64)
        {
            return Err(Error::RequestMalformed);
        }

        let mut link = link(&pending.schedule, &record)?;
        let live = pending.live_values(head.position).map(Part::Value);
        for (part, length) in live
            .zip(contents.values)
            .chain([(Part::Logs, contents.logs)])
        {
            values.begin(part, length)?;
            opener.copy(length, values, &mut link)?;
        }
        pending.input = link.finish();
        (pending.upstream.try_reserve_exact(contents.proofs as usize))
            .map_err(|_| Error::Aborted)?;
        opener.copy(contents.proofs, &mut pending.upstream, &mut Tally::none())?;

        // While the body was read, another vCPU may have changed the roster or taken this stage.
        self.state.lock().confirm(&mut pending)?.seen.take(stamp)?;
        Ok(pending)
    }
}

/// The start of a link, which the values and the logs complete.
fn link(schedule: &Schedule, contents: &[u8]) -> Result<Tally, Error> {
    let mut link = Tally::new(schedule.derive(&[b"link salt"])?.as_slice());
    link.add(contents);
    Ok(link)
}
