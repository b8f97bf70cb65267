//! Bytes as a supply of choices, which a seed or a fuzzer can give.

use std::cell::{Cell, RefCell};

/// Once the bytes are used up, every choice is the first.
#[derive(Default)]
pub struct Dice {
    bytes: RefCell<Vec<u8>>,
    used: Cell<usize>,
}

impl Dice {
    pub fn load(&self, bytes: &[u8]) {
        self.bytes.replace(bytes.to_vec());
        self.used.set(0);
    }

    pub fn is_empty(&self) -> bool {
        self.used.get() >= self.bytes.borrow().len()
    }

    pub fn byte(&self) -> u8 {
        let at = self.used.replace(self.used.get() + 1);
        self.bytes.borrow().get(at).copied().unwrap_or(0)
    }

    pub fn below(&self, bound: u64) -> u64 {
        let high = if bound > 256 { self.byte() } else { 0 };
        u64::from(u16::from_le_bytes([self.byte(), high])) % bound
    }

    pub fn one_in(&self, odds: u64) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Clone>(&self, among: &[T]) -> T {
        among[self.below(among.len() as u64) as usize].clone()
    }

    /// A number at or near one of `edges` or a power of two, or any at all.
    pub fn awkward(&self, edges: &[u64]) -> u64 {
        let base = match self.below(5) {
            0..2 => self.pick(edges),
            2 => 1 << self.below(64),
            3 => 0,
            _ => u64::from_le_bytes([(); 8].map(|()| self.byte())),
        };
        base.wrapping_add_signed(self.pick(&[0, 0, 0, 1, -1, 8, -8, -4096]))
    }
}
