//! Time in nanoseconds, from the time stamp counter and the platform's last reading.

use core::cell::Cell;

use wallet_libos_pal::{Clock as Reading, cpu};

pub const SECOND: u64 = 1_000_000_000;
/// The deadline of a wait that has none.
pub const NEVER: u64 = u64::MAX;

/// What a zygote, which is told no time, starts from: 2025-01-01, at a nominal 2.5 GHz.
pub const ZYGOTE_EPOCH: u64 = 1_735_689_600 * SECOND;
const NOMINAL_KHZ: u64 = 2_500_000;

#[derive(Default)]
pub struct Clock {
    /// A value of the counter, and the monotonic time then.
    base: Cell<(u64, u64)>,
    /// Nanoseconds a tick, times 2^32.
    scale: Cell<u64>,
    /// The Unix time at monotonic time 0.
    epoch: Cell<u64>,
    latest: Cell<u64>,
}

impl Clock {
    pub fn new() -> Self {
        let clock = Self::default();
        clock.latest.set(SECOND);
        clock.rebase(None);
        clock
    }

    /// Carries on from the latest monotonic time, with a counter that may have jumped either way.
    pub fn rebase(&self, reading: Option<Reading>) {
        let tsc = cpu::timestamp();
        let nominal = Reading {
            unix_ns: ZYGOTE_EPOCH,
            tsc,
            tsc_khz: NOMINAL_KHZ,
        };
        self.rebase_at(tsc, reading.unwrap_or(nominal));
    }

    fn rebase_at(&self, tsc: u64, reading: Reading) {
        self.scale.set((1_000_000 << 32) / reading.tsc_khz.max(1));
        self.base.set((tsc, self.latest.get()));
        let unix = reading
            .unix_ns
            .saturating_add(self.between(reading.tsc, tsc));
        self.epoch.set(unix.saturating_sub(self.latest.get()));
    }

    /// Capped at 36 years, so that no reading can make a sum of times overflow.
    fn between(&self, earlier: u64, later: u64) -> u64 {
        let ticks = u128::from(later.saturating_sub(earlier));
        ((ticks * u128::from(self.scale.get())) >> 32).min(1 << 60) as u64
    }

    /// The monotonic time.
    pub fn now(&self) -> u64 {
        self.at(cpu::timestamp())
    }

    fn at(&self, tsc: u64) -> u64 {
        let (base_tsc, base) = self.base.get();
        // The trustlet may have moved to a vCPU whose counter lags.
        let now = self.latest.get().max(base + self.between(base_tsc, tsc));
        self.latest.set(now);
        now
    }

    /// The counter's rate.
    pub fn khz(&self) -> u64 {
        (1_000_000 << 32) / self.scale.get().max(1)
    }

    pub fn unix(&self) -> u64 {
        self.unix_at(self.now())
    }

    /// The monotonic time at which the Unix time is `unix`.
    pub fn when(&self, unix: u64) -> u64 {
        unix.saturating_sub(self.epoch.get())
    }

    /// The Unix time at the monotonic time `when`.
    pub fn unix_at(&self, when: u64) -> u64 {
        self.epoch.get().saturating_add(when)
    }

    pub fn after(&self, nanoseconds: u64) -> u64 {
        self.now().saturating_add(nanoseconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(unix_ns: u64, tsc: u64, tsc_khz: u64) -> Reading {
        Reading {
            unix_ns,
            tsc,
            tsc_khz,
        }
    }

    #[test]
    fn monotonic_time_carries_on_when_the_counter_goes_back() {
        let clock = Clock::default();
        clock.rebase_at(9000, reading(0, 9000, 1_000_000));
        assert_eq!(clock.at(9500), 500);
        assert_eq!(clock.at(9400), 500);
        clock.rebase_at(100, reading(7000, 60, 2_000_000));
        assert_eq!(clock.at(300), 600);
        assert_eq!(clock.when(7020), 500);
    }

    #[test]
    fn absurd_readings_do_not_overflow() {
        let clock = Clock::default();
        for khz in [0, 1, u64::MAX] {
            let before = clock.at(0);
            clock.rebase_at(1, reading(u64::MAX, 0, khz));
            assert!(clock.at(u64::MAX) >= before);
        }
    }
}
