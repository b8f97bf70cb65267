//! Memory and a page walker for tests on the host.

extern crate alloc;

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wallet_abi::PAGE_SIZE;

use crate::{Access, Dirty, Frame, FrameAddress, FrameList, Memory, Ram, Words};

const PRIVATE: u64 = 1 << 47;
const DIRTY: u64 = 1 << 6;

/// For a test to look at any frame.
pub fn frame_at(address: u64) -> FrameAddress {
    FrameAddress::containing(address)
}

/// Frames from address 0 on.
pub struct MockRam {
    frames: Vec<Words>,
    accesses: AtomicU64,
}

impl MockRam {
    pub fn new(frames: usize) -> Self {
        Self {
            frames: (0..frames)
                .map(|_| core::array::from_fn(|_| AtomicU64::new(0)))
                .collect(),
            accesses: AtomicU64::new(0),
        }
    }

    /// How often its frames have been reached for.
    pub fn accesses(&self) -> u64 {
        self.accesses.load(Relaxed)
    }

    /// All of its frames.
    pub fn free_list(&self) -> FrameList {
        let mut list = FrameList::default();
        for number in 0..self.frames.len() as u64 {
            let frame = Frame::<Dirty>::conjure(frame_at(number * PAGE_SIZE));
            list.push(self, frame.zero(self));
        }
        list
    }

    /// Whether any frame holds anything but a free list's link.
    pub fn holds_data(&self) -> bool {
        self.frames
            .iter()
            .flat_map(|words| &words[1..])
            .any(|word| word.load(Relaxed) != 0)
    }

    pub fn translate(&self, memory: &Memory, address: u64, access: Access) -> Option<FrameAddress> {
        self.walk(memory.top_level(), address, access)
    }

    /// What the CPU would do for ring 3, written from the manual and not from this crate.
    pub fn walk(&self, top_level: [u64; 2], address: u64, access: Access) -> Option<FrameAddress> {
        let mut entry = *top_level.get((address >> 39) as usize)?;
        let mut word = None;
        for shift in [30, 21, 12, 0] {
            let needed = if access == Access::Write {
                0b111
            } else {
                0b101
            };
            if entry & needed != needed || (access == Access::Execute && entry >> 63 == 1) {
                return None;
            }
            assert!(
                entry & PRIVATE != 0,
                "ring 3 reaches a page that the host can read"
            );
            assert!(entry & 0x180 == 0, "ring 3 reaches a large or global page");
            if shift != 0 {
                let table = self.words(FrameAddress::containing(entry));
                word = Some(&table[(address >> shift) as usize % 512]);
                entry = word?.load(Relaxed);
            }
        }
        if access == Access::Write {
            word?.fetch_or(DIRTY, Relaxed);
        }
        Some(FrameAddress::containing(entry))
    }
}

impl Ram for MockRam {
    fn private_bit(&self) -> u64 {
        PRIVATE
    }

    fn words(&self, frame: FrameAddress) -> &Words {
        self.accesses.store(self.accesses() + 1, Relaxed);
        &self.frames[(frame.address() / PAGE_SIZE) as usize]
    }

    fn read(&self, frame: FrameAddress, offset: usize, bytes: &mut [u8]) {
        for (byte, at) in bytes.iter_mut().zip(offset..) {
            *byte = self.words(frame)[at / 8].load(Relaxed).to_le_bytes()[at % 8];
        }
    }

    fn write(&self, frame: FrameAddress, offset: usize, bytes: &[u8]) {
        for (byte, at) in bytes.iter().zip(offset..) {
            let word = &self.words(frame)[at / 8];
            let mut value = word.load(Relaxed).to_le_bytes();
            value[at % 8] = *byte;
            word.store(u64::from_le_bytes(value), Relaxed);
        }
    }

    fn copy(&self, from: FrameAddress, to: FrameAddress) {
        for (from, to) in self.words(from).iter().zip(self.words(to)) {
            to.store(from.load(Relaxed), Relaxed);
        }
    }

    fn zero(&self, frame: FrameAddress) {
        self.words(frame)
            .iter()
            .for_each(|word| word.store(0, Relaxed));
    }
}
