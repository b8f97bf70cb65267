//! An app's provider: its functions, its releases and the messages that deploy them.

use wallet_abi::PAGE_SIZE;
use wallet_abi::image::{CHUNK_SIZE, Header, IMAGE_MAGIC, IMAGE_VERSION, Segment};
use wallet_abi::pal::{EVENT_ADDRESS, ZEROS};
use wallet_protocol::Digest;
use zerocopy::IntoBytes;

use crate::wire::Item::{Bytes, Flag, List, Map, Number, Text};
use crate::wire::{Key, bytes_of, derive, frame, hash, record, seal, unframe, unseal, wrap};

/// Each of the first [`FUNCTIONS`] is a function, and the others are chains.
pub const NAMES: [&str; 10] = [
    "a",
    "b",
    "c",
    "keep",
    "net",
    "pay",
    "wallet.io",
    "new",
    "line",
    "fan",
];
pub const FUNCTIONS: usize = 8;
/// The function that may keep state, and the one with network and storage rights.
pub const KEEP: usize = 3;
pub const NET: usize = 4;
/// One with those rights and secrets, and its I/O trustlet, which alone is no entry point.
pub const PAY: usize = 5;
pub const IO: usize = 6;
/// One that only some releases list.
pub const NEW: usize = 7;
pub const LINE: usize = 8;
/// The limit of an input, an object and a reply.
pub const MAX_VALUE: u64 = 40 << 10;
pub const CHUNKS: u64 = 2;
pub const AUTHORITY: &[u8] = b"a certificate";
/// What each roster has for functions with storage, and as the only epoch of sealed state.
pub const STORAGE_KEYS: [u8; 72] = [1; 72];
pub const STATE_EPOCH: [u8; 40] = [2; 40];

/// Each stage's function, and the values that it takes.
pub fn plan(name: usize) -> Vec<(usize, Vec<u64>)> {
    match NAMES[name] {
        "line" => vec![(0, vec![0]), (1, vec![1])],
        "fan" => vec![(0, vec![0]), (1, vec![1]), (2, vec![1]), (0, vec![0, 2, 3])],
        _ => vec![(name, vec![0])],
    }
}

/// Each byte of a page of the image is one more than the page's number.
pub fn chunk(number: u64) -> Vec<u8> {
    let first = number * CHUNK_SIZE / PAGE_SIZE;
    let pages = first..first + CHUNK_SIZE / PAGE_SIZE;
    let pages: Vec<_> = pages.map(|page| [page as u8 + 1; 4096]).collect();
    pages.concat()
}

pub fn manifest() -> Vec<u8> {
    let mut header = Header {
        magic: IMAGE_MAGIC,
        version: IMAGE_VERSION,
        chunks: CHUNKS as u32,
        segments: Default::default(),
    };
    header.segments[0] = Segment {
        address: EVENT_ADDRESS,
        length: PAGE_SIZE,
        protection: 3,
        offset: ZEROS,
    };
    let digests = (0..CHUNKS).flat_map(|number| hash(&chunk(number)));
    header.as_bytes().iter().copied().chain(digests).collect()
}

pub fn archive(function: usize) -> Vec<u8> {
    format!("the code of {}", NAMES[function]).into()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readers {
    Nobody,
    Provider,
    Caller,
}

/// What one release has differently from another.
#[derive(Clone, Copy)]
pub struct Terms {
    pub version: u64,
    pub zygote: Digest,
    pub public: bool,
    pub logs: Readers,
    pub share_zygote: bool,
    /// Of the whole app.
    pub memory: u64,
    /// Whether it lists [`NEW`].
    pub has_new: bool,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            version: 1,
            zygote: hash(&manifest()),
            public: false,
            logs: Readers::Nobody,
            share_zygote: true,
            memory: 3 << 20,
            has_new: false,
        }
    }
}

#[derive(Clone)]
pub struct Release {
    pub terms: Terms,
    pub policy: Vec<u8>,
    pub digest: Digest,
}

#[derive(Clone, Default)]
pub struct Roster {
    pub version: u64,
    pub releases: Vec<Digest>,
    pub revoked: Vec<[u8; 16]>,
    pub secrets: Vec<u8>,
    pub readable: Vec<u8>,
}

pub struct Tenant {
    pub id: Digest,
    /// The signer, the app key, the log key and each caller's key for a channel.
    pub key: Key,
}

impl Tenant {
    pub fn new(seed: u8) -> Self {
        let key = Key::new(seed);
        let id = hash(&key.public);
        Self { id, key }
    }

    pub fn release(&self, terms: Terms) -> Release {
        let measurements: Vec<_> = (0..FUNCTIONS).map(|at| hash(&archive(at))).collect();
        let function = |at: usize| {
            let patterns = ["example.com:443", "*.example.org:*", "10.0.0.1:53"];
            let network = patterns
                .into_iter()
                .filter(|_| matches!(at, NET | PAY))
                .map(Text);
            Map(vec![
                ("name", Text(NAMES[at])),
                ("zygote", Bytes(&terms.zygote)),
                ("function", Bytes(&measurements[at])),
                ("entry", Flag(at != IO)),
                ("memory", Number(if at == 2 { 256 << 10 } else { 1 << 20 })),
                ("deadline", Number(60_000)),
                ("request", Number(MAX_VALUE)),
                ("reply", Number(MAX_VALUE)),
                ("object", Number(MAX_VALUE)),
                ("processes", Number(3)),
                ("network", List(network.collect())),
                ("storage", Flag(matches!(at, NET | PAY))),
                ("keep_state", Flag(at == KEEP)),
                ("secrets", Flag(at == PAY)),
                ("readable", Text(if at == NET { "DB PORT " } else { "" })),
                ("earlier", Bytes(&[])),
            ])
        };
        let stage = |(function, inputs): (usize, Vec<u64>)| {
            let inputs = List(inputs.into_iter().map(Number).collect());
            Map(vec![
                ("function", Number(function as u64)),
                ("inputs", inputs),
            ])
        };
        let chain = |at: usize| {
            let stages = List(plan(at).into_iter().map(stage).collect());
            Map(vec![
                ("name", Text(NAMES[at])),
                ("entry", Flag(true)),
                ("stages", stages),
            ])
        };
        let functions = (0..FUNCTIONS).filter(|&at| at != NEW || terms.has_new);
        let policy = record(
            "wallet/policy/2",
            &[
                ("signer", Bytes(&self.key.public)),
                ("version", Number(terms.version)),
                ("app_key", Bytes(&self.key.public)),
                ("authority", Bytes(AUTHORITY)),
                ("public", Flag(terms.public)),
                ("logs", Text(&format!("{:?}", terms.logs).to_lowercase())),
                ("share_zygote", Flag(terms.share_zygote)),
                ("memory", Number(terms.memory)),
                ("requests", Number(4)),
                ("functions", List(functions.map(function).collect())),
                (
                    "chains",
                    List((FUNCTIONS..NAMES.len()).map(chain).collect()),
                ),
            ],
        );
        Release {
            terms,
            digest: hash(&policy),
            policy,
        }
    }

    /// Stages `policy` for the roster of this `version`, on the monitor that gave `evidence`.
    pub fn provision(&self, evidence: &[u8], version: u64, policy: &[u8]) -> Vec<u8> {
        let sealing_key = bytes_of(evidence, "sealing_key");
        let wrapped = wrap(sealing_key, &hash(policy), &self.key.scalar);
        (self.key).sign(&self.order(&monitor_id(evidence), version, policy, &wrapped))
    }

    /// What a provision signs.
    pub fn order(&self, monitor: &Digest, version: u64, policy: &[u8], key: &[u8]) -> Vec<u8> {
        let fields = [
            ("monitor", Bytes(monitor)),
            ("version", Number(version)),
            ("policy", Bytes(policy)),
            ("key", Bytes(key)),
            ("log_key", Bytes(&self.key.public)),
            ("readable", Bytes(&[])),
        ];
        record("wallet/provision/2", &fields)
    }

    pub fn roster(&self, roster: &Roster) -> Vec<u8> {
        (self.key).sign(&self.roster_around(roster, &roster_keys(&roster.secrets)))
    }

    /// What a roster signs, with `keys` under its seal.
    pub fn roster_around(&self, roster: &Roster, keys: &[u8]) -> Vec<u8> {
        let nonce = &hash(keys)[..32];
        let sealed = seal(&derive(&self.secret(), &hash(nonce), b"roster"), keys);
        let fields = [
            ("signer", Bytes(&self.key.public)),
            ("version", Number(roster.version)),
            ("releases", Bytes(roster.releases.as_flattened())),
            ("revoked", Bytes(roster.revoked.as_flattened())),
            ("readable", Bytes(&self.readable(&roster.readable))),
            ("nonce", Bytes(nonce)),
            ("sealed", Bytes(&sealed)),
        ];
        record("wallet/roster/1", &fields)
    }

    /// The sealed table of readable secrets with these `entries`.
    fn readable(&self, entries: &[u8]) -> Vec<u8> {
        let tag = hash(entries);
        let key = derive(&self.secret(), &hash(&tag), b"readable");
        match entries {
            [] => Vec::new(),
            _ => [&tag[..], &seal(&key, entries)].concat(),
        }
    }

    pub fn bundle_head(&self, zygote: &Digest, function: usize) -> Vec<u8> {
        record(
            "wallet/bundle/2",
            &[
                ("app", Bytes(&self.id)),
                ("key", Bytes(&hash(&self.key.public))),
                ("name", Text(NAMES[function])),
                ("zygote", Bytes(zygote)),
                ("function", Bytes(&hash(&archive(function)))),
                ("nonce", Bytes(&[0; 32])),
            ],
        )
    }

    pub fn bundle(&self, zygote: &Digest, function: usize) -> Vec<u8> {
        self.seal_as_app(&self.bundle_head(zygote, function), &archive(function))
    }

    /// A bundle or an intermediate.
    pub fn seal_as_app(&self, head: &[u8], body: &[u8]) -> Vec<u8> {
        [frame(head), seal_body(&self.secret(), head, body)].concat()
    }

    /// The head and the body of an intermediate.
    pub fn open_as_app<'a>(&self, message: &'a [u8]) -> (&'a [u8], Vec<u8>) {
        let (head, body) = unframe(message).unwrap();
        let key = derive(&self.secret(), &hash(head), b"body");
        (head, unseal(&key, body))
    }

    pub fn secret(&self) -> [u8; 32] {
        derive(&self.key.scalar, &hash(&[]), b"app secret")
    }
}

pub fn roster_keys(secrets: &[u8]) -> Vec<u8> {
    let fields = [
        ("notes", Bytes(&[])),
        ("storage", Bytes(&STORAGE_KEYS)),
        ("state", Bytes(&STATE_EPOCH)),
        ("secrets", Bytes(secrets)),
    ];
    record("wallet/roster-keys/1", &fields)
}

pub fn monitor_id(evidence: &[u8]) -> Digest {
    hash(
        &["signing_key", "sealing_key"]
            .map(|key| bytes_of(evidence, key))
            .concat(),
    )
}

pub fn seal_body(secret: &[u8], head: &[u8], body: &[u8]) -> Vec<u8> {
    seal(&derive(secret, &hash(head), b"body"), body)
}
