//! What each app holds on this monitor, against the limits of its policy.
//!
//! Memory is settled after each step, so steps on several vCPUs can together pass the limit by
//! what they were lent. The next step of each then finds no room.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wallet_abi::PAGE_SIZE;
use wallet_abi::call::Cause;
use wallet_protocol::{Digest, Function};

use crate::answer::Halt;

pub const NO_ROOM: Halt = Halt::busy(Cause::AppMemoryFull, "the app is at its memory limit");

#[derive(Default)]
struct Totals {
    frames: AtomicU64,
    requests: AtomicU64,
}

/// The totals of each app that holds anything, also under an earlier policy.
#[derive(Default)]
pub struct Ledger(BTreeMap<Digest, Weak<Totals>>);

impl Ledger {
    pub fn usage(&mut self, function: &Function) -> Usage {
        self.0.retain(|_, totals| totals.strong_count() > 0);
        let entry = self.0.entry(function.app).or_default();
        let totals = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&totals);
        Usage {
            totals,
            most_frames: function.app_limits.memory_bytes / PAGE_SIZE,
            most_requests: function.app_limits.requests,
        }
    }
}

#[derive(Clone)]
pub struct Usage {
    totals: Arc<Totals>,
    most_frames: u64,
    most_requests: u64,
}

impl Usage {
    fn room(&self) -> u64 {
        self.most_frames
            .saturating_sub(self.totals.frames.load(Relaxed))
    }

    /// Admits one more request, whose input takes `frames`.
    pub fn admit(&self, frames: u64) -> Result<Seat, Halt> {
        let others = self.totals.requests.fetch_add(1, Relaxed);
        let seat = Seat(self.totals.clone());
        if others >= self.most_requests {
            let message = "the app has as many requests in progress as its policy allows";
            Err(Halt::busy(Cause::TooManyRequests, message))
        } else if frames > self.room() {
            Err(NO_ROOM)
        } else {
            Ok(seat)
        }
    }

    pub fn charge(&self) -> Charge {
        Charge {
            usage: self.clone(),
            frames: 0,
        }
    }
}

/// One request in progress.
pub struct Seat(Arc<Totals>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Relaxed);
    }
}

/// One holder's share of its app's memory.
pub struct Charge {
    usage: Usage,
    frames: u64,
}

impl Charge {
    /// The most frames that the holder could have now.
    pub fn ceiling(&self) -> u64 {
        self.frames + self.usage.room()
    }

    pub fn settle(&mut self, frames: u64) {
        let change = frames.wrapping_sub(self.frames);
        self.usage.totals.frames.fetch_add(change, Relaxed);
        self.frames = frames;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.settle(0);
    }
}
