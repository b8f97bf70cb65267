//! The page through which the monitor and one vCPU's gate take turns at a [`Job`].
//!
//! The host decides which VMPL runs, and can run either out of turn or both at once. So each side
//! goes by the mailbox alone, never by having been entered.

use core::mem::swap;

use spin::Mutex;
use wallet_abi::PAGE_SIZE;
use wallet_paging::{Image, Memory};

use crate::{Job, State, Stop};

/// Both sides see the same layout, since one build of this crate goes into both.
pub struct Mailbox(Mutex<(Turn, Job)>);

const _: () = assert!(size_of::<Mailbox>() <= PAGE_SIZE as usize);

enum Turn {
    Idle,
    Posted,
    Stopped(Stop),
}

impl Default for Mailbox {
    fn default() -> Self {
        let vacant = Job::new(State::new(Memory::new(Image::default(), 0)));
        Self(Mutex::new((Turn::Idle, vacant)))
    }
}

impl Mailbox {
    /// The monitor's side: calls `enter_gate` until the gate has had `job` and given it back.
    pub fn dispatch(&self, job: &mut Job, mut enter_gate: impl FnMut()) -> Stop {
        let mut slot = self.0.lock();
        swap(&mut slot.1, job);
        slot.0 = Turn::Posted;
        drop(slot);
        loop {
            enter_gate();
            if let Some(mut slot) = self.0.try_lock()
                && let Turn::Stopped(stop) = slot.0
            {
                swap(&mut slot.1, job);
                slot.0 = Turn::Idle;
                return stop;
            }
        }
    }

    /// The gate's side: gives `run` the job that is posted, if there is one.
    pub fn serve(&self, run: impl FnOnce(&mut Job) -> Stop) {
        if let Some(mut slot) = self.0.try_lock()
            && let Turn::Posted = slot.0
        {
            slot.0 = Turn::Stopped(run(&mut slot.1));
        }
    }
}
