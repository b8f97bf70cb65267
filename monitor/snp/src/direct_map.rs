//! The pool's frames, through a mapping of guest-physical memory.

use core::ptr::copy_nonoverlapping;

use wallet_abi::PAGE_SIZE;
use wallet_paging::{FrameAddress, Ram, Words};

const SIZE: usize = PAGE_SIZE as usize;

pub struct DirectMap {
    base: u64,
    private_bit: u64,
}

impl DirectMap {
    /// # Safety
    ///
    /// For good, each [`FrameAddress`] must either be mapped at `base` plus its address or fault there,
    /// and hold no Rust object.
    pub const unsafe fn new(base: u64, private_bit: u64) -> Self {
        Self { base, private_bit }
    }

    /// The address of `length` bytes within `frame`.
    fn locate(&self, frame: FrameAddress, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= SIZE && length <= SIZE - offset);
        (self.base + frame.address() + offset as u64) as *mut u8
    }
}

impl Ram for DirectMap {
    fn private_bit(&self) -> u64 {
        self.private_bit
    }

    fn words(&self, frame: FrameAddress) -> &Words {
        // SAFETY: a frame is aligned, and atomics allow any contents and any other writer.
        unsafe { &*self.locate(frame, 0, SIZE).cast() }
    }

    fn read(&self, frame: FrameAddress, offset: usize, bytes: &mut [u8]) {
        let from = self.locate(frame, offset, bytes.len());
        // SAFETY: `bytes` is a Rust object, so it does not overlap a frame.
        unsafe { copy_nonoverlapping(from, bytes.as_mut_ptr(), bytes.len()) };
    }

    fn write(&self, frame: FrameAddress, offset: usize, bytes: &[u8]) {
        let to = self.locate(frame, offset, bytes.len());
        // SAFETY: as in `read`.
        unsafe { copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
    }

    fn copy(&self, from: FrameAddress, to: FrameAddress) {
        // SAFETY: both are whole frames.
        unsafe {
            self.locate(to, 0, SIZE)
                .copy_from(self.locate(from, 0, SIZE), SIZE)
        };
    }

    fn zero(&self, frame: FrameAddress) {
        // SAFETY: it is a whole frame.
        unsafe { self.locate(frame, 0, SIZE).write_bytes(0, SIZE) };
    }
}
