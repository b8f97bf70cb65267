//! The handles that the guest holds.
//!
//! Removing a handle only drops a reference. A process that is running on another vCPU keeps its
//! pages, and those of its ancestors, until that call ends.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use wallet_abi::call::{Cause, Status};

use crate::answer::Halt;
use crate::process::Process;

/// Zygotes, function snapshots and trustlets together.
const MAX_HANDLES: usize = 32_768;
const NO_SUCH_HANDLE: Halt = Halt::error(Status::NoSuchHandle, "there is no such handle");

#[derive(Default)]
pub struct Table {
    /// Each process, after the handles of its parents. Only a trustlet with links has several.
    entries: BTreeMap<u64, (Box<[u64]>, Arc<Process>)>,
    last_handle: u64,
}

impl Table {
    pub fn get(&self, handle: u64) -> Result<Arc<Process>, Halt> {
        self.entries
            .get(&handle)
            .map(|(_, process)| process.clone())
            .ok_or(NO_SUCH_HANDLE)
    }

    pub fn processes(&self) -> impl Iterator<Item = (u64, &Process)> {
        self.entries
            .iter()
            .map(|(&handle, (_, process))| (handle, &**process))
    }

    /// Fails if a parent has been deleted since the child was made from it.
    pub fn insert(&mut self, parents: &[u64], process: &Arc<Process>) -> Result<u64, Halt> {
        if self.lacks_any(parents) {
            return Err(NO_SUCH_HANDLE);
        }
        if self.entries.len() >= MAX_HANDLES {
            return Err(Halt::busy(
                Cause::TooManyHandles,
                "the monitor holds as many handles as it can",
            ));
        }
        self.last_handle += 1;
        self.entries
            .insert(self.last_handle, (parents.into(), process.clone()));
        Ok(self.last_handle)
    }

    /// Removes `handle` and its descendants. Drop them after the table's lock: that frees pages.
    pub fn remove(&mut self, handle: u64) -> Result<Vec<Arc<Process>>, Halt> {
        let (_, process) = self.entries.remove(&handle).ok_or(NO_SUCH_HANDLE)?;
        let childless = process.trustlet().is_ok();
        let mut removed = Vec::from([process]);
        let mut after = handle;
        // A child's handle is above its parents', so one pass finds every orphan.
        while !childless && let Some(orphan) = self.next_orphan(after) {
            removed.extend(self.entries.remove(&orphan).map(|(_, process)| process));
            after = orphan;
        }
        Ok(removed)
    }

    fn next_orphan(&self, after: u64) -> Option<u64> {
        let mut later = self.entries.range(after..);
        later
            .find(|(_, (parents, _))| self.lacks_any(parents))
            .map(|(&handle, _)| handle)
    }

    fn lacks_any(&self, handles: &[u64]) -> bool {
        handles.iter().any(|it| !self.entries.contains_key(it))
    }
}
