//! The free frames, of those that the guest has donated.

use alloc::vec;
use alloc::vec::Vec;
use core::mem::take;
use core::sync::atomic::AtomicU64;

use spin::Mutex;
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_paging::{Block, FRAME_LIMIT, FrameList, Memory, Ram};

use crate::Platform;
use crate::answer::Halt;

/// Frames move in and out in batches of about this many, each in constant time.
pub const BATCH: u64 = 512;

/// The frames of one donation.
const BLOCK: u64 = Block::FRAMES;

/// Work done so far, as [`wallet_abi::call::Info`] reports it.
#[derive(Default)]
pub struct Counts {
    pub dispatches: AtomicU64,
    pub faults: AtomicU64,
    pub pages_copied: AtomicU64,
    pub bytes_hashed: AtomicU64,
}

pub struct Pool {
    pub ram: &'static dyn Ram,
    pub counts: Counts,
    free: Mutex<Free>,
}

#[derive(Default)]
struct Free {
    /// All but the last hold at least [`BATCH`] frames.
    batches: Vec<FrameList>,
    /// The donations none of whose frames is in use or on a list.
    blocks: Vec<Block>,
    /// The frames of all donations, free or not.
    donated: u64,
    /// No donation lies at or above this address.
    end: u64,
    /// The frames that [`Self::gather`] last left on the lists.
    scattered: u64,
}

impl Free {
    fn frames(&self) -> u64 {
        self.listed() + self.blocks.len() as u64 * BLOCK
    }

    fn listed(&self) -> u64 {
        self.batches.iter().map(FrameList::len).sum()
    }

    fn add(&mut self, ram: &dyn Ram, mut batch: FrameList) {
        if let Some(small) = self.batches.pop_if(|last| last.len() < BATCH) {
            batch.append(ram, small);
        }
        self.batches.push(batch);
    }

    /// Takes the donations that are wholly free off the lists, in time linear in those.
    fn gather(&mut self, ram: &dyn Ram) {
        let mut counts = vec![0; (self.end / LARGE_PAGE_SIZE) as usize];
        let found = |block| self.blocks.push(block);
        Block::gather(ram, &mut self.batches, &mut counts, found);
        for batch in take(&mut self.batches) {
            self.add(ram, batch);
        }
    }
}

impl Pool {
    pub fn new(ram: &'static dyn Ram) -> Self {
        Self {
            ram,
            counts: Counts::default(),
            free: Mutex::default(),
        }
    }

    /// The frames donated, and those free.
    pub fn count(&self) -> (u64, u64) {
        let free = self.free.lock();
        (free.donated, free.frames())
    }

    pub fn donate(&self, platform: &dyn Platform, address: u64) -> Result<(), Halt> {
        if address >= FRAME_LIMIT || !address.is_multiple_of(LARGE_PAGE_SIZE) {
            return Err(Halt::invalid(
                "a donation is 2 MiB, aligned, and below 512 GiB",
            ));
        }
        let block = platform.take_from_guest(address)?;
        let mut free = self.free.lock();
        free.blocks.push(block);
        free.donated += BLOCK;
        free.end = free.end.max(address + LARGE_PAGE_SIZE);
        Ok(())
    }

    /// Gives up to `most` donations back while `keep` frames stay free, and lists them.
    pub fn release(&self, platform: &dyn Platform, keep: u64, most: usize) -> Vec<u64> {
        let mut free = self.free.lock();
        let spare = most.min((free.frames().saturating_sub(keep) / BLOCK) as usize);
        // With as many frames as the last search left, another would almost surely find nothing.
        if spare > 0 && free.blocks.is_empty() && free.listed() != free.scattered {
            free.gather(self.ram);
            free.scattered = free.listed();
        }
        let stay = free.blocks.len().saturating_sub(spare);
        let blocks = free.blocks.split_off(stay);
        free.donated -= blocks.len() as u64 * BLOCK;
        drop(free);
        // If the host makes this fail, the block stays with nobody.
        let give = |block: Block| {
            let address = block.address();
            platform.give_to_guest(block).is_ok().then_some(address)
        };
        blocks.into_iter().filter_map(give).collect()
    }

    /// At least `needed` frames, and a batch if there is one.
    pub fn lend(&self, needed: u64) -> Result<Loan<'_>, Halt> {
        let mut free = self.free.lock();
        let mut frames = FrameList::default();
        while frames.len() < needed.max(BATCH)
            && let Some(batch) = free.batches.pop()
        {
            frames.append(self.ram, batch);
        }
        // A whole donation is broken up only for want of others, so that it can go back.
        let missing = needed.max(BATCH / 2).saturating_sub(frames.len());
        let stay = (free.blocks.len()).saturating_sub(missing.div_ceil(BLOCK) as usize);
        let short = needed.saturating_sub(frames.len() + free.blocks.len() as u64 * BLOCK);
        let blocks = match short {
            0 => free.blocks.split_off(stay),
            _ => Vec::new(),
        };
        drop(free);
        for block in blocks {
            frames.push_block(self.ram, block);
        }
        let loan = Loan { pool: self, frames };
        (short == 0).then_some(loan).ok_or(Halt::need_frames(short))
    }

    /// Zeroes and takes back all that `memory` owns.
    pub fn reclaim(&self, memory: &mut Memory) {
        let mut frames = FrameList::default();
        memory.edit(self.ram, &mut frames).clear();
        self.give(frames);
    }

    pub fn give(&self, mut frames: FrameList) {
        while !frames.is_empty() {
            // One vCPU must not come to hold all the frames while another has none.
            let batch = match frames.len() < 4 * BATCH {
                true => take(&mut frames),
                false => frames.split_off(self.ram, 2 * BATCH),
            };
            self.free.lock().add(self.ram, batch);
        }
    }
}

/// Free frames that go back to the pool unless they are used.
pub struct Loan<'a> {
    pool: &'a Pool,
    pub frames: FrameList,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.pool.give(take(&mut self.frames));
    }
}

/// Enough frames for `bytes` at a fresh address, with their tables.
pub fn frames_for(bytes: u64) -> u64 {
    let pages = bytes.div_ceil(PAGE_SIZE);
    pages + pages / 256 + 8
}
