//! Which of a channel's sequence numbers are used, so that calls can overtake but never repeat.

const WORDS: usize = 64;
/// How far a call may lag behind the highest one accepted.
const WIDTH: u64 = WORDS as u64 * 64;

/// A ring of one bit for each of the last [`WIDTH`] sequence numbers, as in RFC 6479.
pub(crate) struct Window {
    highest: u64,
    used: [u64; WORDS],
}

impl Window {
    pub fn new() -> Self {
        Self {
            highest: 0,
            used: [0; WORDS],
        }
    }

    pub fn is_fresh(&self, sequence: u64) -> bool {
        let (word, bit) = place(sequence);
        match self.highest.checked_sub(sequence) {
            None => true,
            Some(lag) => lag < WIDTH && self.used.get(word).is_some_and(|used| used & bit == 0),
        }
    }

    /// Uses `sequence` up. Says whether it was fresh.
    #[must_use]
    pub fn take(&mut self, sequence: u64) -> bool {
        if !self.is_fresh(sequence) {
            return false;
        }
        // The numbers that enter the window take over the bits of those that leave it.
        for before in (self.highest..sequence).take(WIDTH as usize) {
            self.set(before.saturating_add(1), false);
        }
        self.highest = self.highest.max(sequence);
        self.set(sequence, true);
        true
    }

    fn set(&mut self, sequence: u64, is_used: bool) {
        let (word, bit) = place(sequence);
        if let Some(used) = self.used.get_mut(word) {
            *used = if is_used { *used | bit } else { *used & !bit };
        }
    }
}

fn place(sequence: u64) -> (usize, u64) {
    ((sequence % WIDTH / 64) as usize, 1 << (sequence % 64))
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::collections::BTreeSet;

    #[test]
    fn agrees_with_a_set_of_all_used_numbers() {
        let (mut window, mut used) = (Window::new(), BTreeSet::new());
        let mut seed = 1_u64;
        for _ in 0..50_000 {
            seed = seed
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            let highest: u64 = used.last().copied().unwrap_or(0);
            let sequence = match seed >> 56 {
                0 => highest + (seed >> 20) % (3 * WIDTH),
                1..32 => highest.saturating_sub(WIDTH - 2 + (seed >> 20) % 4),
                32..128 => highest.saturating_sub((seed >> 20) % WIDTH),
                _ => (highest + 8).saturating_sub((seed >> 20) % 32),
            };
            let fresh = sequence + WIDTH > highest && used.insert(sequence);
            assert_eq!(window.take(sequence), fresh, "{sequence} after {highest}");
        }
    }

    #[test]
    fn the_first_and_last_numbers_work_once() {
        let mut window = Window::new();
        for sequence in [0, u64::MAX] {
            assert!(window.take(sequence));
            assert!(!window.take(sequence));
        }
    }
}
