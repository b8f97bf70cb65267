//! The protocol's parsers. The first byte picks one, and the rest is signed or sealed as it needs.
//!
//! Anyone can be a provider, so what lies behind a valid signature or seal is hostile too. Only one
//! input in [`COSTLY`] is given public-key operations.

#![no_main]

extern crate alloc;

#[path = "../../../monitor/protocol/src/network.rs"]
mod network;
#[allow(
    dead_code,
    reason = "only its vectors, parts and randomness are used here"
)]
#[path = "../../../monitor/protocol/tests/support/mod.rs"]
mod support;

use std::cell::RefCell;

use support::{Parts, Seeded, Session};
use wallet_model::caller::{Address, Caller, Channel};
use wallet_model::journal;
use wallet_model::tenant::{FUNCTIONS, NAMES, Readers, Release, Roster, Tenant, Terms};
use wallet_model::tenant::{archive, plan, roster_keys, seal_body};
use wallet_model::wire::{bytes_of, envelope, field, frame, hash, unframe};
use wallet_protocol::{Entry, Error, PendingReply, Protocol, Status};

const COSTLY: u8 = 32;
const VECTORS: &str = include_str!("../../../tests/vectors/session.txt");
const PATTERNS: &str = include_str!("../../../tests/vectors/patterns.txt");

const ORDER: u8 = 0;
const POLICY: u8 = 1;
const CHANNEL: u8 = 2;
const BUNDLE: u8 = 3;
const CALL: u8 = 4;
const INTERMEDIATE: u8 = 5;
const NETWORK: u8 = 6;
const ROSTER_KEYS: u8 = 7;
const CERTIFICATE: u8 = 8;
const PASS: u8 = 9;
const RAW: u8 = 10;

/// The monitor of the test vectors, with one more app, which has chains.
struct Node {
    protocol: Protocol,
    tenant: Tenant,
    release: Release,
    caller: Caller,
    channel: Channel,
    /// Inputs use up sequence numbers and withdraw apps, so a node is replaced after so many.
    life: u32,
}

thread_local! {
    static NODE: RefCell<Node> = RefCell::new(Node::new());
}

fn load(protocol: &Protocol, message: &[u8]) -> Result<(), Error> {
    (protocol.load_policy(message, true, &mut Seeded(3))).map(drop)
}

/// The roster under which `policy` alone serves.
fn roster(version: u64, policy: &[u8]) -> Roster {
    Roster {
        version,
        releases: vec![hash(policy)],
        revoked: vec![[1; 16], [2; 16]],
        secrets: b"[]".into(),
    }
}

fn deploy(protocol: &Protocol, evidence: &[u8], by: &Tenant, policy: &[u8]) -> Result<(), Error> {
    load(protocol, &by.provision(evidence, 1, policy))?;
    load(protocol, &by.roster(&roster(1, policy)))
}

/// What a signed record signs.
fn payload(signed: &[u8]) -> Vec<u8> {
    // Its tag, its array, and both headers come first. The signature has a head of two bytes.
    let start = 8 + if signed[8] == 0x58 { 2 } else { 3 };
    signed[start..signed.len() - 98].to_vec()
}

impl Node {
    fn new() -> Self {
        let (protocol, tenant) = (Session::start().protocol, Tenant::new(1));
        let release = tenant.release(Terms {
            logs: Readers::Provider,
            has_new: true,
            ..Terms::default()
        });
        let evidence = support::vector("evidence");
        deploy(&protocol, &evidence, &tenant, &release.policy).unwrap();
        let caller = Caller::certified(&tenant, "caller", &Vec::from_iter(0..NAMES.len()), false);
        let hello = caller.hello(&tenant, &evidence);
        let welcome = protocol.open_channel(&hello, &mut Seeded(1 << 20)).unwrap();
        Self {
            channel: Channel::new(&tenant, &hello, &welcome),
            protocol,
            tenant,
            release,
            caller,
            life: 4096,
        }
    }

    fn address(&self, name: usize) -> Address<'_> {
        Address {
            tenant: &self.tenant,
            policy: &self.release.digest,
            name: NAMES[name],
        }
    }

    fn take(&self, kind: u8, bytes: &[u8]) {
        let Self {
            protocol, tenant, ..
        } = self;
        let costly = hash(bytes)[0].is_multiple_of(COSTLY);
        let (head, body) = unframe(bytes).unwrap_or((bytes, &[]));
        match kind {
            ORDER if costly => drop(load(protocol, &tenant.key.sign(bytes))),
            ORDER => assert!(load(protocol, &envelope(bytes, &[])).is_err()),
            POLICY => match load(
                protocol,
                &envelope(&tenant.order(&[0; 48], 1, bytes, &[]), &[]),
            ) {
                Err(Error::PolicySignature) if costly => self.try_policy(bytes),
                refused => assert!(refused.is_err()),
            },
            CHANNEL => {
                let _ = protocol.open_channel(bytes, &mut Seeded(1));
                let _ = protocol.attest_journal(bytes);
            }
            BUNDLE => self.bundle(&tenant.seal_as_app(head, body)),
            CALL => {
                let sealed = seal_body(&self.channel.secret, head, body);
                serve(protocol, &[frame(head), sealed].concat(), costly);
            }
            INTERMEDIATE => serve(protocol, &tenant.seal_as_app(head, body), costly),
            NETWORK => patterns(bytes),
            ROSTER_KEYS if costly => {
                let later = roster((5000 - self.life).into(), &self.release.policy);
                let _ = load(
                    protocol,
                    &tenant.key.sign(&tenant.roster_around(&later, bytes)),
                );
            }
            CERTIFICATE if costly => {
                let caller = self.caller.showing(tenant.key.sign(bytes));
                let request = caller.one_shot(self.address(0), self.life.into(), b"input");
                serve(protocol, &request.message, true);
            }
            PASS if costly => {
                let request = self.address(0).one_shot(self.life.into(), |_| bytes.into());
                // No pass but one that the caller signed for this very request may open it.
                let (request, parts) = (&mut &request.message[..], &mut Parts::default());
                assert!(protocol.open_request(|_| true, 0, request, parts).is_err());
            }
            ROSTER_KEYS | CERTIFICATE | PASS => {}
            _ if bytes.len() > 500 && !costly => {}
            _ => {
                let _ = load(protocol, bytes);
                let _ = protocol.attest_monitor(bytes, |_| None::<Vec<u8>>);
                self.bundle(bytes);
                serve(protocol, bytes, costly);
            }
        }
    }

    fn bundle(&self, bundle: &[u8]) {
        let (zygote, mut archive) = (&self.release.terms.zygote, Vec::new());
        let opened = (self.protocol).open_bundle(zygote, 0, &mut { bundle }, &mut archive);
        assert!(archive.len() <= bundle.len());
        assert!(opened.is_err() || opened.unwrap().measurement == hash(&archive));
    }

    /// Deploys a policy that parses on a monitor of its own, and calls a chain of it.
    fn try_policy(&self, policy: &[u8]) {
        let protocol = Protocol::new(&mut Seeded(0));
        let evidence = protocol.attest_monitor(&[0; 32], |_| Some([0])).unwrap();
        if deploy(&protocol, &evidence, &self.tenant, policy).is_err() {
            return;
        }
        let chain = policy
            .windows(7)
            .rposition(|key| key == b"\xA3\x64name\x63");
        let name = field(&policy[chain.unwrap_or(0)..], "name").and_then(|mut it| it.str().ok());
        let to = Address {
            tenant: &self.tenant,
            policy: &hash(policy),
            name: name.unwrap_or_default(),
        };
        serve(
            &protocol,
            &self.caller.one_shot(to, 0, b"input").message,
            true,
        );
    }
}

/// Opens a request and, if that is cheap or `costly` is allowed, answers it.
fn serve(protocol: &Protocol, request: &[u8], costly: bool) {
    let mut parts = Parts::default();
    let opened = protocol.open_request(|_| true, 0, &mut { request }, &mut parts);
    assert!(parts.0.iter().map(|part| part.1.len()).sum::<usize>() <= request.len());
    if let Ok(pending) = opened {
        let live = pending.live_values(pending.first()).count();
        assert_eq!(parts.0.len(), live + usize::from(pending.first() > 0));
        if costly {
            answer(protocol, &pending, request);
        }
    }
}

fn answer(protocol: &Protocol, pending: &PendingReply, value: &[u8]) -> Vec<u8> {
    let (next, length, mut sealed) = (pending.first() + 1, value.len() as u64, Vec::new());
    let public = hash(value)[1].into();
    let entry = Entry {
        status: Status::FunctionError { public },
        time_ms: length,
        duration_ms: public,
    };
    (protocol.seal_record(pending, entry, &mut { value }, &mut { value }, &mut sealed)).unwrap();
    let expected = pending.record_length(entry, length, length);
    assert_eq!(expected, Ok(sealed.drain(..).len() as u64));

    let (logs, random) = (&mut { value }, &mut Seeded(2));
    let expected = if next < pending.stages().len() && pending.channel().is_none() {
        let mut values: Vec<_> = pending.live_values(next).map(|_| value).collect();
        let lengths = vec![length; values.len()];
        (protocol.seal_intermediate(pending, next, &mut values, logs, &mut sealed, random))
            .unwrap();
        pending.intermediate_length(next, lengths, length)
    } else {
        let (status, output) = (entry.status, &mut { value });
        (protocol.seal_reply(pending, status, next, output, logs, &mut sealed, random)).unwrap();
        pending.reply_length(status, next, length, length)
    };
    assert_eq!(expected, Ok(sealed.len() as u64));
    sealed
}

/// A port, then a host and patterns on lines of their own.
fn patterns(bytes: &[u8]) {
    let Some((port, text)) = bytes.split_first_chunk() else {
        return;
    };
    let mut lines = text.split(|&byte| byte == b'\n');
    let (host, port) = (lines.next().unwrap(), u16::from_be_bytes(*port));
    let Some(network) = network::Network::new(lines.map(|line| str::from_utf8(line).ok())) else {
        return;
    };
    assert!(network.size() <= text.len());
    if network.allows(host, Some(port)) {
        assert!(network.allows(&host.to_ascii_uppercase(), None));
        assert!(
            host.iter()
                .all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(byte))
        );
    }
}

fn seeds() -> Vec<Vec<u8>> {
    // A node of its own, since making the seeds uses them up.
    let node = &Node::new();
    let Node {
        protocol,
        tenant,
        release,
        caller,
        channel,
        ..
    } = node;
    let (evidence, pass) = (support::vector("evidence"), caller.pass(&[0; 48]));
    let call = channel.call(node.address(0), b"");
    let mut seeds = vec![
        (POLICY, release.policy.clone()),
        (
            ORDER,
            payload(&tenant.provision(&evidence, 2, &release.policy)),
        ),
        (ORDER, payload(&tenant.roster(&roster(2, &release.policy)))),
        (ROSTER_KEYS, roster_keys(b"[]")),
        (CERTIFICATE, payload(bytes_of(&pass, "certificate"))),
        (PASS, frame(&pass)),
        (CHANNEL, Caller::anonymous().hello(tenant, &evidence)),
        (CHANNEL, channel.cancel(&call).0),
        (CHANNEL, journal::query(tenant)),
    ];
    let mut framed =
        |kind, head: &[u8], body: &[u8]| seeds.push((kind, [&frame(head), body].concat()));
    for at in 0..NAMES.len() {
        let call = channel.call(node.address(at), b"");
        framed(CALL, unframe(&call.message).unwrap().0, b"input");
        if at < FUNCTIONS {
            framed(
                BUNDLE,
                &tenant.bundle_head(&release.terms.zygote, at),
                &archive(at),
            );
        }
        let mut message = caller.one_shot(node.address(at), 0, b"input").message;
        for _ in 1..plan(at).len() {
            let opened =
                protocol.open_request(|_| true, 0, &mut &message[..], &mut Parts::default());
            message = answer(protocol, &opened.unwrap(), b"value");
            let (head, body) = tenant.open_as_app(&message);
            framed(INTERMEDIATE, head, &body);
        }
    }
    for (name, value) in (VECTORS.lines().filter(|line| !line.starts_with('#')))
        .filter_map(|line| line.split_once(" = "))
    {
        let value = hex::decode(value).unwrap();
        match name {
            "policy" => seeds.push((POLICY, value)),
            "hello" | "probe" | "close" | "cancel" | "query" => seeds.push((CHANNEL, value)),
            "provision" | "chain_provision" | "roster" | "update" | "update_roster"
            | "withdrawal" => {
                seeds.extend([(ORDER, payload(&value)), (RAW, value)]);
            }
            "bundle" | "one_shot" | "call" | "bare_call" | "chain_intermediate" => {
                seeds.push((RAW, value))
            }
            _ => {}
        }
    }
    for (_, pattern) in PATTERNS.lines().filter_map(|line| line.split_once('|')) {
        let host = pattern.split(':').next().unwrap().replace('*', "a");
        seeds.push((NETWORK, format!("\0\x35{host}\n{pattern}\n*.org:53").into()));
    }
    seeds
        .into_iter()
        .map(|(kind, bytes)| [vec![kind], bytes].concat())
        .collect()
}

libfuzzer_sys::fuzz_target!(init: wallet_fuzz::plant(seeds()), |input: &[u8]| {
    if let Some((kind, bytes)) = input.split_first() {
        NODE.with_borrow_mut(|node| {
            node.life -= 1;
            if node.life == 0 {
                *node = Node::new();
            }
            node.take(kind % (RAW + 1), bytes);
        });
    }
});
