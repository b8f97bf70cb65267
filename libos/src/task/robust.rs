//! Robust futexes: those that a thread holds when it ends are marked, so that others can recover.

use linux::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};

use crate::prelude::*;

impl Thread {
    /// Goes through the list that `set_robust_list` gave, as far as it can be read.
    pub(super) fn abandon_futexes(&self) {
        let head = self.robust_list.take();
        let Ok(Some([mut next, offset, pending])) = self.read_optional::<[u64; 3]>(head) else {
            return;
        };
        // The lowest bit of a link says that its futex inherits priority.
        let futex = |link: u64| (link & !1).wrapping_add(offset);
        for _ in 0..linux::ROBUST_LIST_LIMIT {
            let link = next;
            match self.read(link & !1) {
                Ok(following) if link != head => next = following,
                _ => break,
            }
            if link != pending {
                self.abandon(futex(link));
            }
        }
        if pending != 0 {
            self.abandon(futex(pending));
        }
    }

    fn abandon(&self, address: u64) {
        let Ok(word) = self.read::<u32>(address) else {
            return;
        };
        if self.kernel.first.resolve(word & FUTEX_TID_MASK) == self.id.get() {
            _ = self.write(address, word & FUTEX_WAITERS | FUTEX_OWNER_DIED);
        }
        // Also if it had let go, and died before it could wake anyone.
        self.wake_futex(address, u32::MAX, 1);
    }
}
