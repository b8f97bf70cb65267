//! A page that the host can read and write at any time.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A shared page. Its contents can only be copied in and out, in whole aligned words.
#[repr(C, align(4096))]
pub struct SharedPage([AtomicU64; 512]);

impl SharedPage {
    /// The word at byte `offset`, or zero past the end of the page.
    pub fn load(&self, offset: usize) -> u64 {
        self.0.get(offset / 8).map_or(0, |word| word.load(Relaxed))
    }

    /// Sets the word at byte `offset`, unless that is past the end of the page.
    pub fn store(&self, offset: usize, value: u64) {
        if let Some(word) = self.0.get(offset / 8) {
            word.store(value, Relaxed);
        }
    }

    /// Copies the start of the page into the whole words of `bytes`.
    pub fn read(&self, bytes: &mut [u8]) {
        for (word, chunk) in self.0.iter().zip(bytes.as_chunks_mut().0) {
            *chunk = word.load(Relaxed).to_le_bytes();
        }
    }

    /// Copies the whole words of `bytes` to the start of the page.
    pub fn write(&self, bytes: &[u8]) {
        for (word, chunk) in self.0.iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_le_bytes(*chunk), Relaxed);
        }
    }
}
