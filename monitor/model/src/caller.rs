//! An app's callers: their passes, channels and requests, and the replies that they open.

use std::cell::Cell;

use ed25519_dalek::{Signer, SigningKey};
use wallet_protocol::Digest;

use crate::tenant::{NAMES, Tenant, monitor_id, seal_body};
use crate::wire::Item::{Bytes, Flag, List, Number, Text};
use crate::wire::{Item, bytes_of, derive, frame, hash, number_of, record, unframe, unseal, wrap};

/// The secret of each one-shot request.
const SECRET: [u8; 32] = [9; 32];

#[derive(Clone)]
pub struct Caller {
    pub id: [u8; 16],
    pub name: &'static str,
    certificate: Option<Vec<u8>>,
    key: SigningKey,
}

impl Caller {
    pub fn anonymous() -> Self {
        Self {
            id: [0; 16],
            name: "",
            certificate: None,
            key: SigningKey::from_bytes(&[0; 32]),
        }
    }

    /// With no `functions` it may call them all.
    pub fn certified(by: &Tenant, name: &'static str, functions: &[usize], trial: bool) -> Self {
        let seed = hash(name.as_bytes());
        let (id, key) = (seed.first_chunk().unwrap(), seed.last_chunk().unwrap());
        let key = SigningKey::from_bytes(key);
        let public = key.verifying_key().to_bytes();
        let functions = functions.iter().map(|&at| Text(NAMES[at]));
        let fields = [
            ("id", Bytes(id)),
            ("name", Text(name)),
            ("key", Bytes(&public)),
            ("functions", List(functions.collect())),
            ("trial", Flag(trial)),
        ];
        Self {
            id: *id,
            name,
            certificate: Some(by.key.sign(&record("wallet/caller/1", &fields))),
            key,
        }
    }

    /// One who shows `certificate`, and signs with this caller's key.
    pub fn showing(&self, certificate: Vec<u8>) -> Self {
        let certificate = Some(certificate);
        Self {
            certificate,
            ..self.clone()
        }
    }

    /// One who has this caller's certificate, but not its key.
    pub fn impostor(&self) -> Self {
        let key = Self::anonymous().key;
        Self {
            key,
            ..self.clone()
        }
    }

    pub fn pass(&self, context: &Digest) -> Vec<u8> {
        let Some(certificate) = &self.certificate else {
            return Vec::new();
        };
        let possession = record("wallet/possession/1", &[("context", Bytes(context))]);
        let signature = self.key.sign(&possession).to_bytes();
        let fields = [
            ("certificate", Bytes(certificate)),
            ("signature", Bytes(&signature)),
            ("padding", Bytes(&[])),
        ];
        record("wallet/pass/1", &fields)
    }

    /// A hello for the monitor that gave `evidence`.
    pub fn hello(&self, tenant: &Tenant, evidence: &[u8]) -> Vec<u8> {
        let whose = [&tenant.id[..], &tenant.key.public].concat();
        let mut pass = self.pass(&hash(&[&monitor_id(evidence)[..], &whose].concat()));
        if !pass.is_empty() {
            pass = wrap(bytes_of(evidence, "sealing_key"), &hash(&whose), &pass);
        }
        let fields = [
            ("app", Bytes(&tenant.id)),
            ("key", Bytes(&tenant.key.public)),
            ("pass", Bytes(&pass)),
        ];
        record("wallet/hello/2", &fields)
    }

    /// A one-shot request. Each `number` makes another.
    pub fn one_shot(&self, to: Address, number: u64, input: &[u8]) -> Sent {
        to.one_shot(number, |head| {
            let salted = hash(&[&derive(&SECRET, head, b"input salt"), input].concat());
            let pass = self.pass(&hash(&[*head, salted].concat()));
            [&frame(&pass), input].concat()
        })
    }
}

/// An entry point of the release whose policy has this digest.
#[derive(Clone, Copy)]
pub struct Address<'a> {
    pub tenant: &'a Tenant,
    pub policy: &'a Digest,
    pub name: &'a str,
}

impl Address<'_> {
    /// A one-shot request with any `body`, which may depend on the hash of its head.
    pub fn one_shot(&self, number: u64, body: impl FnOnce(&Digest) -> Vec<u8>) -> Sent {
        let nonce = &hash(&number.to_be_bytes())[..32];
        let more = [("time", Number(0)), ("nonce", Bytes(nonce))];
        let head = self.head("wallet/request/2", &more);
        let digest = hash(&head);
        let wrapped = wrap(&self.tenant.key.public, &digest, &SECRET);
        let body = seal_body(&SECRET, &head, &body(&digest));
        Sent {
            message: [frame(&head), wrapped, body].concat(),
            secret: SECRET.into(),
            head: digest,
        }
    }

    fn head(&self, kind: &str, more: &[(&str, Item)]) -> Vec<u8> {
        let common = [
            ("app", Bytes(&self.tenant.id)),
            ("policy", Bytes(self.policy)),
            ("name", Text(self.name)),
            ("timeout", Number(100_000)),
        ];
        record(kind, &[&common, more].concat())
    }
}

pub struct Channel {
    pub id: Vec<u8>,
    pub secret: Vec<u8>,
    sequence: Cell<u64>,
}

impl Channel {
    pub fn new(tenant: &Tenant, hello: &[u8], welcome: &[u8]) -> Self {
        Self {
            id: bytes_of(welcome, "channel").to_vec(),
            secret: (tenant.key).unwrap_secret(&hash(hello), bytes_of(welcome, "secret")),
            sequence: Cell::new(0),
        }
    }

    /// The next call, which asks for no receipt.
    pub fn call(&self, to: Address, input: &[u8]) -> Sent {
        self.sequence.update(|sequence| sequence + 1);
        let more = [
            ("channel", Bytes(&self.id)),
            ("sequence", Number(self.sequence.get())),
            ("nonce", Bytes(&[0; 32])),
            ("receipt", Flag(false)),
        ];
        let head = to.head("wallet/call/1", &more);
        Sent {
            message: [frame(&head), seal_body(&self.secret, &head, input)].concat(),
            secret: self.secret.clone(),
            head: hash(&head),
        }
    }

    /// The cancel of `call`, and the proof that answers it.
    pub fn cancel(&self, call: &Sent) -> (Vec<u8>, [u8; 32]) {
        let sequence = Number(number_of(&call.message, "sequence"));
        let fields = [("channel", Bytes(&self.id)), ("sequence", sequence)];
        let cancel = record("wallet/cancel/1", &fields);
        let proof = derive(&self.secret, &hash(&cancel), b"cancelled");
        (cancel, proof)
    }
}

/// A request, and what opens its reply.
#[derive(Clone)]
pub struct Sent {
    pub message: Vec<u8>,
    pub secret: Vec<u8>,
    pub head: Digest,
}

/// All that a caller can read of a reply.
pub struct Reply {
    pub status: u64,
    /// How much of the output is meant for any caller.
    pub public: u64,
    pub output: Vec<u8>,
    pub logs: Vec<u8>,
    pub proofs: Vec<u8>,
}

impl Sent {
    pub fn id(&self) -> &[u8] {
        &self.head[..16]
    }

    /// Panics unless `reply` is authentic, and this request's.
    pub fn open(&self, reply: &[u8]) -> Reply {
        let (head, body) = unframe(reply).unwrap();
        let label = [&b"reply"[..], &hash(head)].concat();
        let body = unseal(&derive(&self.secret, &self.head, &label), body);
        let (outcome, rest) = unframe(&body).unwrap();
        let (output, rest) = rest.split_at(number_of(outcome, "output") as usize);
        let (logs, proofs) = rest.split_at(number_of(outcome, "logs") as usize);
        Reply {
            status: number_of(outcome, "status"),
            public: number_of(outcome, "public"),
            output: output.into(),
            logs: logs.into(),
            proofs: proofs.into(),
        }
    }
}
