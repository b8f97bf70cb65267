//! The state of every page of guest physical memory.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use wallet_abi::PAGE_SIZE;

use crate::{Error, Page};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// No validated copy exists. In every other state one may, so PVALIDATE must not make another.
    Unvalidated,
    /// It holds nothing that the guest may not know.
    Guest,
    /// One of the guest's VMSAs. The guest can only read it.
    Vmsa,
    /// Donated. Only VMPL-0 and VMPL-1 can reach it.
    Pool,
    /// [`crate::layout::RESET_PAGE`] or [`crate::layout::RESET_STACK`]. It stays as it is for good.
    Fixed,
    /// The host interfered while it changed hands, so it may hold anything. It is never used again.
    Lost,
}

pub struct Record(Vec<State>);

impl Record {
    pub fn new(limit: u64) -> Self {
        Self(vec![State::Unvalidated; (limit / PAGE_SIZE) as usize])
    }

    /// The states of the pages that `range` touches.
    pub fn states(&self, range: Range<u64>) -> Result<&[State], Error> {
        self.0.get(indices(range)).ok_or(Error::InvalidAddress)
    }

    /// Succeeds if every page that `range` touches is in `state`.
    pub fn require(&self, range: Range<u64>, state: State) -> Result<(), Error> {
        let as_required = self.states(range)?.iter().all(|&found| found == state);
        as_required.then_some(()).ok_or(Error::InvalidAddress)
    }

    /// Records the state of a page that [`Self::states`] has accepted.
    pub fn set(&mut self, page: Page, state: State) {
        if let Some(states) = self.0.get_mut(indices(page.range())) {
            states.fill(state);
        }
    }
}

fn indices(range: Range<u64>) -> Range<usize> {
    (range.start / PAGE_SIZE) as usize..range.end.div_ceil(PAGE_SIZE) as usize
}
