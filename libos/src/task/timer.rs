//! Timers that send a signal: those of `setitimer` and of `timer_create`.

use super::Process;
use super::signal::Info;
use crate::prelude::*;

/// When a timer fires next, and how often after that.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub next: u64,
    pub interval: u64,
}

impl Schedule {
    pub const IDLE: Self = Self {
        next: NEVER,
        interval: 0,
    };

    /// Moves past `now`, and tells how many times the timer has fired.
    pub fn expire(&mut self, now: u64) -> u64 {
        let Some(late) = now.checked_sub(self.next) else {
            return 0;
        };
        let Some(missed) = late.checked_div(self.interval) else {
            self.next = NEVER;
            return 1;
        };
        self.next = (now - late % self.interval).saturating_add(self.interval);
        missed + 1
    }

    /// The time left, where 0 means that it is idle.
    pub fn left(self, now: u64) -> u64 {
        if self.next == NEVER {
            0
        } else {
            self.next.saturating_sub(now).max(1000)
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Base {
    Monotonic,
    /// Monotonic too, but absolute times are given as Unix times.
    Unix,
    /// The process's processor time.
    Cpu,
}

#[derive(Clone, Copy)]
pub struct Timer {
    pub base: Base,
    pub schedule: Schedule,
    /// Nothing is sent if its number is 0.
    pub info: Info,
    /// The thread to signal, if not the process.
    pub thread: Option<u32>,
    pub overruns: u64,
}

impl Base {
    pub fn now(self, process: &Process) -> u64 {
        if self == Self::Cpu {
            process.cpu_time.get()
        } else {
            process.kernel.clock.now()
        }
    }
}

/// Sends the signals of all timers that are due, and asks to be run again for the next.
pub fn fire_due(kernel: &Kernel) {
    for process in kernel.processes.borrow().values() {
        for timer in process.timers.borrow_mut().values_mut() {
            let fired = timer.schedule.expire(timer.base.now(process));
            if timer.base != Base::Cpu {
                kernel.scheduler.wake_by(timer.schedule.next);
            }
            if fired == 0 || timer.info.number == 0 {
                continue;
            }
            timer.overruns = fired - 1;
            match timer.thread.map(|id| kernel.thread(id)) {
                None => process.signal(timer.info),
                Some(Ok(thread)) => thread.signal(timer.info),
                Some(Err(_)) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_timer_keeps_its_phase() {
        let mut schedule = Schedule {
            next: 100,
            interval: 30,
        };
        assert_eq!(schedule.expire(99), 0);
        assert_eq!(schedule.expire(165), 3);
        assert_eq!(schedule.next, 190);
        schedule.interval = 0;
        assert_eq!((schedule.expire(190), schedule.expire(500)), (1, 0));
    }
}
