//! The one-shot requests and intermediates that an app has run here, so that none runs twice.

use crate::{Digest, Error, crypto::hash, limits};
use alloc::collections::VecDeque;

/// How far a request's time may be ahead of the guest's clock. That clock is not trusted: this only
/// keeps one caller from raising the floor over everybody's requests for longer.
const AHEAD_MS: u64 = 300_000;

/// One run of a request from one of its stages on. Stamps sort by the time that the request bears.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp(u64, [u8; 8]);

impl Stamp {
    pub fn new(time_ms: u64, now_ms: u64, request: &Digest, stage: usize) -> Result<Self, Error> {
        if time_ms > now_ms.saturating_add(AHEAD_MS) {
            return Err(Error::RequestFromTheFuture);
        }
        // Were two to collide, the second would be refused.
        let [a, b, c, d, e, f, g, h, ..] = hash(&[request, &stage.to_be_bytes()]);
        Ok(Self(time_ms, [a, b, c, d, e, f, g, h]))
    }
}

#[derive(Default)]
pub(crate) struct Seen {
    /// In rising order.
    latest: VecDeque<Stamp>,
    /// The greatest stamp that was forgotten. Whatever is not above it may have run.
    floor: Option<Stamp>,
}

impl Seen {
    /// Takes all the memory that it can come to need, so that no request makes it grow.
    pub fn reserve(&mut self) {
        (self.latest).reserve_exact(limits::SEEN.saturating_sub(self.latest.len()));
    }

    /// Uses `stamp` up.
    pub fn take(&mut self, stamp: Stamp) -> Result<(), Error> {
        if Some(stamp) <= self.floor {
            return Err(Error::RequestTooOld);
        }
        let place = (self.latest.binary_search(&stamp).err()).ok_or(Error::RequestReplayed)?;
        if self.latest.len() < limits::SEEN {
            self.latest.insert(place, stamp);
        } else if let Some(place) = place.checked_sub(1) {
            self.floor = self.latest.pop_front();
            self.latest.insert(place, stamp);
        } else {
            self.floor = Some(stamp);
        }
        Ok(())
    }

    /// Frees its memory, and still refuses all that it has taken.
    pub fn forget_all(&mut self) {
        self.floor = core::mem::take(&mut self.latest).pop_back().or(self.floor);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec::Vec;

    fn stamp(time_ms: u64, number: u64) -> Stamp {
        Stamp::new(time_ms, u64::MAX, &hash(&[&number.to_be_bytes()]), 0).unwrap()
    }

    #[test]
    fn nothing_is_taken_twice_however_much_is_forgotten() {
        let (mut seen, mut taken, mut seed) = (Seen::default(), Vec::new(), 1_u64);
        seen.reserve();
        for number in 0..4 * limits::SEEN as u64 {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            // Callers' clocks differ, so requests come out of order.
            let fresh = stamp(number + (seed >> 56), number);
            assert_eq!(seen.take(fresh), Ok(()));
            taken.push(fresh);
            assert!(
                seen.take(taken[(seed >> 20) as usize % taken.len()])
                    .is_err()
            );
            assert_eq!(seen.latest.capacity(), limits::SEEN);
        }
        assert_eq!(seen.take(taken[0]), Err(Error::RequestTooOld));
        seen.forget_all();
        seen.forget_all();
        assert!(taken.into_iter().all(|stamp| seen.take(stamp).is_err()));
        assert_eq!(seen.take(stamp(1 << 20, 0)), Ok(()));
    }

    #[test]
    fn a_stamp_that_is_forgotten_at_once_is_not_taken_twice() {
        let mut seen = Seen::default();
        for number in 0..limits::SEEN as u64 {
            assert_eq!(seen.take(stamp(2, number)), Ok(()));
        }
        assert_eq!(seen.take(stamp(1, 0)), Ok(()));
        assert_eq!(seen.take(stamp(1, 0)), Err(Error::RequestTooOld));
        assert!((0..limits::SEEN as u64).all(|number| seen.take(stamp(2, number)).is_err()));
    }

    #[test]
    fn a_time_far_ahead_of_the_clock_is_refused() {
        assert!(Stamp::new(AHEAD_MS + 7, 7, &[0; 48], 0).is_ok());
        let late = Stamp::new(AHEAD_MS + 8, 7, &[0; 48], 0);
        assert_eq!(late.err(), Some(Error::RequestFromTheFuture));
    }
}
