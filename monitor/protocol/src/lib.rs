//! The monitor's end of Wallet's protocol, which `docs/protocol.md` specifies.
//!
//! One [`Protocol`] serves every vCPU. Its lock is held only to look up or swap an entry: never
//! during public-key work, nor while a [`Source`] or [`Sink`] runs. Each byte of a source is read
//! once, so it may be memory that the guest or a trustlet still changes.
//!
//! The state takes under 13 MiB of heap (see [`limits`]) and a call up to 256 KiB more. Keys are
//! wiped from the heap when their last user is done. Copies that the compiler leaves on the stack
//! and in registers are the caller's to keep from other VMPLs.

#![no_std]
#![forbid(unsafe_code)]
// On top of the lints for all of ring 0, since the numbers here come straight from messages.
#![cfg_attr(not(test), deny(clippy::arithmetic_side_effects))]

extern crate alloc;

mod bundle;
mod chain;
mod channel;
mod cose;
mod crypto;
mod error;
mod identity;
mod intermediate;
mod network;
mod pending;
mod platform;
mod policy;
mod provision;
mod record;
mod reply;
mod request;
mod secrets;
mod state;
mod stream;
mod window;

pub use chain::{Inputs, Stage};
pub use error::Error;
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
    /// Apps in force.
    pub const APPS: usize = 128;
    /// Apps whose version is remembered, those in force included.
    pub const REMEMBERED_APPS: usize = 4096;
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
    /// Bytes of all network patterns in one policy, counting one more for each.
    pub const NETWORK: usize = 16 << 10;
    /// Bytes of a policy's certificate.
    pub const AUTHORITY: usize = 1 << 10;
    /// Channels. One more evicts the least recently used.
    pub const CHANNELS: usize = 2048;
    /// Bytes of a provision or withdrawal.
    pub const PROVISION: usize = 128 << 10;
    /// Bytes of a message's head, or of a message to `open_channel`.
    pub const HEAD: usize = 512;
    /// Bytes of input, and of output, that a policy may allow. Also of an intermediate's values.
    pub const BODY: u64 = 256 << 20;
    /// Bytes of logs in a reply. The rest is cut.
    pub const LOGS: u64 = 16 << 20;
}

/// A monitor's keys, apps and channels.
pub struct Protocol {
    identity: identity::Identity,
    state: spin::Mutex<state::State>,
}

impl Protocol {
    /// Makes this boot's keys.
    pub fn new(random: &mut impl Random) -> Result<Self, Error> {
        Ok(Self {
            identity: identity::Identity::new(random)?,
            state: spin::Mutex::default(),
        })
    }

    /// Whether its app's policy still lists `function`, with the same measurements, limits and rights.
    pub fn allows(&self, function: &Function) -> bool {
        let app = self.state.lock().app(&function.app);
        app.is_ok_and(|app| app.policy.lists(function))
    }

    /// The app's storage key, if the policy in force lists `function` and grants it storage.
    pub fn storage_key(&self, function: &Function) -> Option<zeroize::Zeroizing<[u8; 32]>> {
        let app = self.state.lock().app(&function.app).ok()?;
        (app.policy.lists(function) && function.storage).then(|| app.storage_key.clone())
    }

    /// The key for `function`'s sealed state, if the policy in force lists it.
    ///
    /// It goes with the app and either the function's name, or its zygote and measurement. It is the
    /// same on every monitor and after a key rotation, and the storage key does not give it away.
    pub fn state_key(
        &self,
        function: &Function,
        by_name: bool,
    ) -> Option<zeroize::Zeroizing<[u8; 32]>> {
        let app = self.state.lock().app(&function.app).ok()?;
        app.policy.lists(function).then_some(())?;
        let label: &[&[u8]] = match by_name {
            true => &[b"name", function.name.as_str().as_bytes()],
            false => &[b"code", &function.zygote, &function.measurement],
        };
        crypto::derive(app.state_key.as_slice(), &function.app, label).ok()
    }
}
