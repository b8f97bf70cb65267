//! The free frames, of those that the guest has donated.

use alloc::vec::Vec;
use core::mem::take;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use spin::Mutex;
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_paging::{FRAME_LIMIT, Frame, FrameList, Memory, Ram};

use crate::Platform;
use crate::answer::Halt;

/// Frames move in and out in batches of about this many, each in constant time.
pub const BATCH: u64 = 512;

pub struct Pool {
    pub ram: &'static dyn Ram,
    /// All but the last hold at least [`BATCH`] frames.
    batches: Mutex<Vec<FrameList>>,
    donated: AtomicU64,
}

impl Pool {
    pub fn new(ram: &'static dyn Ram) -> Self {
        Self {
            ram,
            batches: Mutex::default(),
            donated: AtomicU64::new(0),
        }
    }

    /// The frames donated, and those free.
    pub fn count(&self) -> (u64, u64) {
        (
            self.donated.load(Relaxed),
            self.batches.lock().iter().map(FrameList::len).sum(),
        )
    }

    pub fn donate(&self, platform: &dyn Platform, address: u64) -> Result<(), Halt> {
        if address >= FRAME_LIMIT || !address.is_multiple_of(LARGE_PAGE_SIZE) {
            return Err(Halt::invalid(
                "a donation is 2 MiB, aligned, and below 512 GiB",
            ));
        }
        platform.take_from_guest(address)?;
        let mut frames = FrameList::default();
        for offset in (0..LARGE_PAGE_SIZE).step_by(PAGE_SIZE as usize) {
            frames.push_zeroed(self.ram, Frame::containing(address + offset));
        }
        self.donated.fetch_add(frames.len(), Relaxed);
        self.give(frames);
        Ok(())
    }

    /// At least `needed` frames, and a batch if there is one.
    pub fn lend(&self, needed: u64) -> Result<Loan<'_>, Halt> {
        let mut loan = Loan {
            pool: self,
            frames: FrameList::default(),
        };
        let mut batches = self.batches.lock();
        while loan.frames.len() < needed.max(BATCH)
            && let Some(batch) = batches.pop()
        {
            loan.frames.append(self.ram, batch);
        }
        drop(batches);
        match needed.saturating_sub(loan.frames.len()) {
            0 => Ok(loan),
            short => Err(Halt::need_frames(short)),
        }
    }

    /// Zeroes and takes back all that `memory` owns.
    pub fn reclaim(&self, memory: &mut Memory) {
        let mut frames = FrameList::default();
        memory.edit(self.ram, &mut frames).clear();
        self.give(frames);
    }

    fn give(&self, mut frames: FrameList) {
        while !frames.is_empty() {
            // One vCPU must not come to hold all the frames while another has none.
            let mut batch = match frames.len() < 4 * BATCH {
                true => take(&mut frames),
                false => frames.split_off(self.ram, 2 * BATCH),
            };
            let mut batches = self.batches.lock();
            if let Some(small) = batches.pop_if(|last| last.len() < BATCH) {
                batch.append(self.ram, small);
            }
            batches.push(batch);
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
