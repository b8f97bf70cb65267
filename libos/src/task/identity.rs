//! The first process's id, which is new in each copy of a snapshot, as it would be after `fork`.
//!
//! OpenSSL and many other libraries know by that alone that they must reseed.

use wallet_libos_pal::cpu;

use crate::prelude::*;

/// Two jumps stay within the 22 bits that Linux uses.
const LONGEST_JUMP: u32 = 1 << 21;

#[derive(Default)]
pub struct Identity {
    /// The id now, and those in the function's snapshot and in the zygote as far as they are past.
    ids: Cell<[u32; 3]>,
}

impl Identity {
    pub(super) fn begin(&self, id: u32) {
        self.ids.set([id; 3]);
    }

    pub fn id(&self) -> u32 {
        self.ids.get()[0]
    }

    /// The present form of any task's `id`. Programs, and glibc, may have kept an earlier one.
    pub fn resolve(&self, id: u32) -> u32 {
        let ids = self.ids.get();
        if ids.contains(&id) { ids[0] } else { id }
    }
}

impl Kernel {
    /// Gives the first process an id that it has never had, and that its next copy will not get.
    pub fn renumber(&self) -> Result<()> {
        let mut random = [0; 4];
        cpu::fill_random(&mut random);
        self.skip_task_ids(u32::from_le_bytes(random) % LONGEST_JUMP);
        let ([old, older, _], new) = (self.first.ids.get(), self.task_id()?);
        let mut processes = self.processes.borrow_mut();
        let first = processes.remove(&old).ok_or(ESRCH)?;
        let follow = |id: &Cell<u32>| {
            if id.get() == old {
                id.set(new);
            }
        };
        if let Some(leader) = first.leader.borrow().upgrade() {
            follow(&leader.id);
        }
        processes.insert(new, first);
        for process in processes.values() {
            [&process.id, &process.parent, &process.group]
                .into_iter()
                .for_each(follow);
        }
        self.locks.hand_over(old, new);
        self.first.ids.set([new, old, older]);
        Ok(())
    }
}
