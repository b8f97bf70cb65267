//! Memory that knows who owns each frame, and which vCPUs' TLBs hold it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_paging::mock::{MockRam, frame_at};
use wallet_paging::{Access, FrameAddress, Ram, Words};

/// The guest can donate this many blocks, from address 0 on.
pub const BLOCKS: u64 = 6;

#[derive(Clone, Copy, PartialEq)]
pub struct Translation {
    pub cpu: usize,
    pub page: u64,
    pub access: Access,
    pub frame: FrameAddress,
}

pub struct Watched {
    pub frames: MockRam,
    /// The vCPU whose gate is at work, if any is. It has until its next entry to flush.
    pub gate: AtomicUsize,
    donated: [AtomicBool; BLOCKS as usize],
    tlbs: Mutex<Vec<Translation>>,
}

impl Watched {
    pub const NO_GATE: usize = usize::MAX;

    pub fn new() -> Self {
        Self {
            frames: MockRam::new((BLOCKS * LARGE_PAGE_SIZE / PAGE_SIZE) as usize),
            gate: Self::NO_GATE.into(),
            donated: Default::default(),
            tlbs: Mutex::default(),
        }
    }

    pub fn tlbs(&self) -> MutexGuard<'_, Vec<Translation>> {
        self.tlbs.lock().unwrap()
    }

    pub fn cache(&self, new: Translation) {
        self.require_donated(new.frame);
        let mut tlbs = self.tlbs();
        for old in tlbs.iter().filter(|old| old.cpu != new.cpu) {
            let written = [old.access, new.access].contains(&Access::Write);
            assert!(
                !written || old.frame != new.frame,
                "two vCPUs share a writable frame"
            );
        }
        tlbs.retain(|old| *old != new);
        tlbs.push(new);
    }

    /// Says whether the block was the guest's to give. Whatever goes back is zeros already.
    pub fn donate(&self, block: u64) -> bool {
        let donated = self.donated.get((block / LARGE_PAGE_SIZE) as usize);
        donated.is_some_and(|donated| !donated.swap(true, Relaxed))
    }

    pub fn give_back(&self, block: u64) {
        for address in (block..block + LARGE_PAGE_SIZE).step_by(PAGE_SIZE as usize) {
            let frame = frame_at(address);
            self.require_changeable(frame);
            let words = self.frames.words(frame).iter();
            let bits = words.fold(0, |bits, word| bits | word.load(Relaxed));
            assert_eq!(bits, 0, "a frame in use goes back");
        }
        self.donated[(block / LARGE_PAGE_SIZE) as usize].store(false, Relaxed);
    }

    pub fn is_donated(&self, address: u64) -> bool {
        self.donated[(address / LARGE_PAGE_SIZE) as usize].load(Relaxed)
    }

    fn require_donated(&self, frame: FrameAddress) {
        assert!(
            self.is_donated(frame.address()),
            "a frame of the guest's is used"
        );
    }

    fn require_changeable(&self, frame: FrameAddress) {
        self.require_donated(frame);
        let gate = self.gate.load(Relaxed);
        let held = self
            .tlbs()
            .iter()
            .any(|it| it.frame == frame && it.cpu != gate);
        assert!(!held, "a frame changes while a TLB holds it");
    }
}

impl Ram for Watched {
    fn private_bit(&self) -> u64 {
        self.frames.private_bit()
    }

    fn words(&self, frame: FrameAddress) -> &Words {
        self.require_donated(frame);
        self.frames.words(frame)
    }

    fn read(&self, frame: FrameAddress, offset: usize, bytes: &mut [u8]) {
        self.require_donated(frame);
        self.frames.read(frame, offset, bytes);
    }

    fn write(&self, frame: FrameAddress, offset: usize, bytes: &[u8]) {
        self.require_changeable(frame);
        self.frames.write(frame, offset, bytes);
    }

    fn copy(&self, from: FrameAddress, to: FrameAddress) {
        self.require_donated(from);
        self.require_changeable(to);
        self.frames.copy(from, to);
    }

    fn zero(&self, frame: FrameAddress) {
        self.require_changeable(frame);
        self.frames.zero(frame);
    }
}
