//! The monitor's end of Wallet's protocol, which `docs/protocol.md` specifies.
//!
//! One [`Protocol`] serves every vCPU. Its lock is held only to look up or swap an entry: never
//! during public-key work, nor while a [`Source`] or [`Sink`] runs. Each byte of a source is read
//! once, so it may be memory that the guest or a trustlet still changes.
//!
//! The state is bounded by [`limits`], and a call takes up to 1 MiB of heap more. Keys are
//! wiped from the heap when their last user is done. Copies that the compiler leaves on the stack
//! and in registers are the caller's to keep from other VMPLs.

#![no_std]
#![forbid(unsafe_code)]
// On top of the lints for all of ring 0, since the numbers here come straight from messages.
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

extern crate alloc;

mod app;
mod bundle;
mod caller;
mod chain;
mod channel;
mod cose;
mod crypto;
mod error;
mod identity;
mod intermediate;
mod journal;
mod keys;
mod network;
mod pending;
mod platform;
mod policy;
mod provision;
mod readable;
mod record;
mod reply;
mod request;
mod roster;
mod secrets;
mod seen;
mod state;
mod stream;
mod window;

pub use chain::{Inputs, Stage};
pub use error::Error;
pub use journal::Entry;
pub use keys::Binding;
pub use pending::PendingReply;
pub use platform::{Aborted, Part, Random, Sink, Source, Values};
pub use policy::{AppLimits, Function, Limits, Name};
pub use provision::PolicyChange;
pub use reply::Status;
pub use stream::bytes_hashed;

/// A SHA-384 digest: a measurement, an app id or a policy digest.
pub type Digest = [u8; 48];

/// What a monitor holds and accepts at most.
pub mod limits {
    /// Apps with a release, serving or staged.
    pub const APPS: usize = 128;
    /// Apps whose version is remembered, those with a release included.
    pub const REMEMBERED_APPS: usize = 4096;
    /// Releases of one app that serve, and again that are staged.
    pub const RELEASES: usize = 4;
    /// Revoked callers of one app.
    pub const REVOKED: usize = 4096;
    /// Open epochs of the key for sealed state, and again of that for storage.
    pub const EPOCHS: usize = 256;
    /// Bytes by which a roster may outgrow the last one that came while the monitor had room.
    pub const ROSTER_GROWTH: usize = 8 << 10;
    /// Functions and chains that one certificate names.
    pub const GRANTED: u64 = 16;
    /// One-shot requests and intermediates of one app that are remembered.
    pub const SEEN: usize = 4096;
    /// Earlier measurements of one function.
    pub const EARLIER: usize = 64;
    /// Functions in one policy.
    pub const FUNCTIONS: usize = 256;
    /// Chains in one policy.
    pub const CHAINS: usize = 64;
    /// Stages of one chain.
    pub const STAGES: usize = 32;
    /// Stages of all chains in one policy.
    pub const ALL_STAGES: usize = 512;
    /// Values that one stage takes.
    pub const INPUTS: u64 = 16;
    /// Address spaces that a policy may allow a function.
    pub const PROCESSES: u64 = 64;
    /// Network patterns of one function.
    pub const PATTERNS: u64 = 64;
    /// Bytes of all network patterns and names of readable secrets in one policy, counting one
    /// more for each.
    pub const NETWORK: usize = 16 << 10;
    /// Bytes of the sealed table of an app's readable secrets.
    pub const READABLE: usize = 129 << 10;
    /// Bytes of a policy's certificate.
    pub const AUTHORITY: usize = 1 << 10;
    /// Channels. One more evicts the least recently used.
    pub const CHANNELS: usize = 2048;
    /// Bytes of a policy.
    pub const POLICY: usize = 192 << 10;
    /// Bytes of a caller's pass.
    pub const PASS: usize = 2 << 10;
    /// Bytes of a message's head.
    pub const HEAD: usize = 512;
    /// Bytes of input, and of output, that a policy may allow. Also of an intermediate's values.
    pub const BODY: u64 = 256 << 20;
    /// Bytes of logs in a reply. The rest is cut.
    pub const LOGS: u64 = 16 << 20;
    /// Bytes of an error, and again of logs, in a record. The rest is cut.
    pub const RECORDED: u64 = 256 << 10;
    /// Objects that a receipt lists as read.
    pub const READS: usize = 32;
}

/// A monitor's keys, apps and channels.
pub struct Protocol {
    identity: identity::Identity,
    state: spin::Mutex<state::State>,
}

impl Protocol {
    /// Makes this boot's keys.
    pub fn new(random: &mut impl Random) -> Self {
        Self {
            identity: identity::Identity::new(random),
            state: spin::Mutex::default(),
        }
    }

    /// Whether a release of its app, serving or staged, lists `function` with the same measurements,
    /// limits and rights.
    pub fn allows(&self, function: &Function) -> bool {
        let lists = |policy: &policy::Policy| policy.lists(function);
        self.state.lock().release(&function.app, lists).is_some()
    }
}
