//! An app's journal on this monitor: one numbered record of each request, for the provider alone.
//!
//! The guest stores the records. Each is sealed under a key that the monitor then forgets, and that
//! only the holder of the app's log key can make again.

use crate::{
    Digest, Error, PendingReply, Protocol, Random, Sink, Source, Status,
    crypto::{PublicKey, Secret, hash, random_bytes, wrap},
    limits,
    policy::Readers,
    record::{Reader, Writer, frame},
    stream::{Sealer, Tally, sealed_length},
};
use alloc::{boxed::Box, vec::Vec};
use zeroize::Zeroizing;

pub(crate) struct Journal {
    /// The first secret, under the log key.
    wrapped: Vec<u8>,
    /// That of the record `count`. It tells nothing of earlier ones.
    secret: Secret,
    count: u64,
}

impl Journal {
    pub fn new(
        app: &Digest,
        log_key: &PublicKey,
        random: &mut impl Random,
    ) -> Result<Box<Self>, Error> {
        let secret = Secret::new(random_bytes(random));
        Ok(Box::new(Self {
            wrapped: wrap(log_key, app, &secret, random).ok_or(Error::PolicyMalformed)?,
            secret,
            count: 0,
        }))
    }

    /// Uses up the next record's number and key.
    fn take(&mut self) -> (u64, Secret) {
        let step = |label: &[u8]| {
            let digest = Zeroizing::new(hash(&[label, self.secret.as_slice()]));
            Secret::new(digest.first_chunk().copied().unwrap_or_default())
        };
        let taken = (self.count, step(b"record"));
        (self.count, self.secret) = (self.count.saturating_add(1), step(b"next"));
        taken
    }
}

/// How a request ended on this monitor. The times are by the guest's clock.
#[derive(Clone, Copy)]
pub struct Entry {
    pub status: Status,
    pub time_ms: u64,
    pub duration_ms: u64,
}

impl PendingReply {
    /// Exactly how many bytes [`Protocol::seal_record`] writes for an output and logs this long.
    pub fn record_length(&self, entry: Entry, output: u64, logs: u64) -> Result<u64, Error> {
        if self.trial {
            return Ok(0);
        }
        let (.., body) = self.entry(entry, output, logs)?;
        Ok((self.record_head(0)?.len() as u64).saturating_add(sealed_length(body)))
    }

    fn record_head(&self, number: u64) -> Result<Vec<u8>, Error> {
        let head = Writer::new("wallet/record/1", 2)
            .bytes("app", &self.to.app)
            .bytes("number", &number.to_be_bytes());
        frame(&head.finish())
    }

    /// The framed entry, how much of the output and of the logs follow it, and the length of all.
    fn entry(
        &self,
        entry: Entry,
        output: u64,
        logs: u64,
    ) -> Result<(Vec<u8>, u64, u64, u64), Error> {
        let (error, logs) = match (self.readers, entry.status) {
            (Readers::Provider, Status::Ok) => (0, logs),
            (Readers::Provider, _) => (output, logs),
            _ => (0, 0),
        };
        let (error, logs) = (error.min(limits::RECORDED), logs.min(limits::RECORDED));
        // Nothing that the guest does not know already may show in its length.
        let record = Writer::new("wallet/entry/1", 11)
            .bytes("request", &self.id())
            .bytes("caller", self.caller.name.padded())
            .bytes("caller_id", &self.caller.id)
            .text("name", self.to.name.as_str())
            .number("release", self.version)
            .number("position", self.first as u64)
            .number("status", entry.status.code())
            .number("time", entry.time_ms)
            .number("duration", entry.duration_ms)
            .number("error", error)
            .number("logs", logs);
        let record = frame(&record.finish())?;
        let body = (record.len() as u64)
            .saturating_add(error)
            .saturating_add(logs);
        Ok((record, error, logs, body))
    }
}

impl Protocol {
    /// Writes the request's record, which must come before its answer: the guest then cannot have
    /// an answer that the journal does not count. Each attempt takes a number and a key of its own.
    pub fn seal_record(
        &self,
        pending: &PendingReply,
        entry: Entry,
        output: &mut impl Source,
        logs: &mut impl Source,
        record: &mut impl Sink,
    ) -> Result<(), Error> {
        if pending.trial {
            return Ok(());
        }
        let (entry, error, logged, body) =
            pending.entry(entry, output.remaining(), logs.remaining())?;
        let (number, key) = self.state.lock().journal(&pending.to.app)?.take();
        record.write(&pending.record_head(number)?)?;
        let mut sealer = Sealer::new(&key, body, record);
        sealer.append_bytes(&entry)?;
        sealer.append(output, error, &mut Tally::none())?;
        sealer.append(logs, logged, &mut Tally::none())?;
        sealer.finish()
    }

    /// Answers a query with a proof of how many records the app has, and of the key to them.
    pub fn attest_journal(&self, query: &[u8]) -> Result<Vec<u8>, Error> {
        let (app, nonce): (Digest, [u8; 32]) = Reader::parse(query, "wallet/query/1", 2, |r| {
            Some((r.fixed("app")?, r.fixed("nonce")?))
        })
        .ok_or(Error::BadNonce)?;
        let statement = self.state.lock().journal(&app).map(|journal| {
            Writer::new("wallet/journal/1", 4)
                .bytes("nonce", &nonce)
                .bytes("app", &app)
                .bytes("secret", &journal.wrapped)
                .number("count", journal.count)
        })?;
        self.prove(&statement.finish())
    }
}
