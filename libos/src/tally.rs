//! Counts transfers and their bytes, for /proc.

use core::cell::Cell;

#[derive(Default)]
pub struct Tally(Cell<(u64, u64)>);

impl Tally {
    pub fn add(&self, bytes: u64) {
        self.0
            .update(|(count, sum)| (count + 1, sum.wrapping_add(bytes)));
    }

    /// How many there were, and their bytes.
    pub fn get(&self) -> (u64, u64) {
        self.0.get()
    }
}
