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
use wallet_model::tenant::{FUNCTIONS, NAMES, Tenant, order, plan, seal_body};
use wallet_model::wire::Item::{Bytes, Number, Text};
use wallet_model::wire::{derive, envelope, field, frame, hash, record, unframe, unseal};
use wallet_protocol::{Error, PendingReply, Protocol, Status};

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
const RAW: u8 = 7;

/// The monitor of the test vectors, with one more app, which has chains.
struct Node {
    protocol: Protocol,
    tenant: Tenant,
    channel: wallet_model::tenant::Channel,
    /// Inputs use up sequence numbers and withdraw apps, so a node is replaced after so many.
    life: u32,
}

thread_local! {
    static NODE: RefCell<Node> = RefCell::new(Node::new());
}

impl Node {
    fn new() -> Self {
        let (
            Session {
                protocol,
                mut random,
                ..
            },
            tenant,
        ) = (Session::start(), Tenant::new(1));
        let provision = tenant.provision(&support::vector("evidence"), &tenant.policy);
        protocol.load_policy(&provision).unwrap();
        let welcome = protocol.open_channel(&tenant.hello(), &mut random).unwrap();
        Self {
            channel: tenant.channel(&welcome),
            protocol,
            tenant,
            life: 4096,
        }
    }

    fn take(&self, kind: u8, bytes: &[u8]) {
        let Self {
            protocol, tenant, ..
        } = self;
        let costly = hash(bytes)[0].is_multiple_of(COSTLY);
        let (head, body) = unframe(bytes).unwrap_or((bytes, &[]));
        match kind {
            ORDER if costly => drop(protocol.load_policy(&tenant.key.sign(bytes))),
            ORDER => assert!(protocol.load_policy(&envelope(bytes, &[])).is_err()),
            POLICY => match protocol.load_policy(&envelope(&order(&[0; 48], bytes, &[]), &[])) {
                Err(Error::PolicySignature) if costly => self.try_policy(bytes),
                refused => assert!(refused.is_err()),
            },
            CHANNEL => drop(protocol.open_channel(bytes, &mut Seeded(1))),
            BUNDLE => self.bundle(&tenant.seal_as_app(head, body)),
            CALL => {
                let sealed = seal_body(&self.channel.secret, head, body);
                serve(protocol, &[frame(head), sealed].concat(), costly);
            }
            INTERMEDIATE => serve(protocol, &tenant.seal_as_app(head, body), costly),
            NETWORK => patterns(bytes),
            _ if bytes.len() > 500 && !costly => {}
            _ => {
                let _ = protocol.load_policy(bytes);
                let _ = protocol.attest_monitor(bytes, |_| None::<Vec<u8>>);
                self.bundle(bytes);
                serve(protocol, bytes, costly);
            }
        }
    }

    fn bundle(&self, bundle: &[u8]) {
        let mut archive = Vec::new();
        let opened =
            (self.protocol).open_bundle(&self.tenant.zygote, &mut { bundle }, &mut archive);
        assert!(archive.len() <= bundle.len());
        assert!(opened.is_err() || opened.unwrap().measurement == hash(&archive));
    }

    /// Loads a policy that parses on a monitor of its own, and calls a chain of it.
    fn try_policy(&self, policy: &[u8]) {
        let protocol = Protocol::new(&mut Seeded(0)).unwrap();
        let evidence = protocol.attest_monitor(&[0; 32], |_| Some([0])).unwrap();
        if protocol
            .load_policy(&self.tenant.provision(&evidence, policy))
            .is_err()
        {
            return;
        }
        let chain = policy
            .windows(7)
            .rposition(|key| key == b"\xA3\x64name\x63");
        let name = field(&policy[chain.unwrap_or(0)..], "name").and_then(|mut it| it.str().ok());
        let fields = [
            ("app", Bytes(&self.tenant.id)),
            ("policy", Bytes(&hash(policy))),
            ("name", Text(name.unwrap_or_default())),
            ("timeout", Number(0)),
        ];
        let head = record("wallet/request/1", &fields);
        serve(&protocol, &self.tenant.one_shot(&head, b"input"), true);
    }
}

/// Opens a request and, if that is cheap or `costly` is allowed, answers it.
fn serve(protocol: &Protocol, request: &[u8], costly: bool) {
    let mut parts = Parts::default();
    let opened = protocol.open_request(|_| true, &mut { request }, &mut parts);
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
    let (logs, random) = (&mut { value }, &mut Seeded(2));
    let expected = if next < pending.stages().len() && pending.channel().is_none() {
        let mut values: Vec<_> = pending.live_values(next).map(|_| value).collect();
        let lengths = vec![length; values.len()];
        (protocol.seal_intermediate(pending, next, &mut values, logs, &mut sealed, random))
            .unwrap();
        pending.intermediate_length(next, lengths, length)
    } else {
        let (status, output) = (Status::FunctionError, &mut { value });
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

fn seeds(node: &Node) -> Vec<Vec<u8>> {
    let Node {
        protocol,
        tenant,
        channel,
        ..
    } = node;
    let mut seeds = vec![(POLICY, tenant.policy.clone()), (CHANNEL, tenant.hello())];
    let mut framed =
        |kind, head: Vec<u8>, body: &[u8]| seeds.push((kind, [&frame(&head), body].concat()));
    for (at, name) in NAMES.iter().enumerate() {
        framed(CALL, tenant.call_head(at, channel), b"input");
        if at < FUNCTIONS {
            framed(BUNDLE, tenant.bundle_head(at), name.as_bytes());
        }
        let mut message = tenant.one_shot(&tenant.head("wallet/request/1", at, &[]), b"input");
        for _ in 1..plan(at).len() {
            let opened = protocol.open_request(|_| true, &mut &message[..], &mut Parts::default());
            message = answer(protocol, &opened.unwrap(), b"value");
            let (head, body) = unframe(&message).unwrap();
            let key = derive(&tenant.secret(), &hash(head), b"body");
            framed(INTERMEDIATE, head.to_vec(), &unseal(&key, body));
        }
    }
    for (name, value) in (VECTORS.lines().filter(|line| !line.starts_with('#')))
        .filter_map(|line| line.split_once(" = "))
    {
        let value = hex::decode(value).unwrap();
        match name {
            "policy" => seeds.push((POLICY, value)),
            "hello" | "probe" | "close" => seeds.push((CHANNEL, value)),
            "provision" | "chain_provision" | "update" | "withdrawal" => {
                let payload = value
                    .iter()
                    .position(|byte| matches!(byte, 0xA3 | 0xA4))
                    .unwrap();
                seeds.extend([
                    (ORDER, value[payload..value.len() - 98].to_vec()),
                    (RAW, value),
                ]);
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

libfuzzer_sys::fuzz_target!(init: wallet_fuzz::plant(NODE.with_borrow(seeds)), |input: &[u8]| {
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
