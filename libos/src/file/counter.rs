//! Files that hold a count: eventfd and timerfd.

use super::{READABLE, Stream, WRITABLE, events_where};
use crate::memory::{Sink, Source};
use crate::prelude::*;
use crate::task::timer::{Base, Schedule};

pub struct EventCounter {
    count: Cell<u64>,
    /// Whether a read takes 1, not all.
    semaphore: bool,
    changes: Cell<u64>,
}

impl EventCounter {
    pub fn new(count: u64, semaphore: bool) -> Self {
        Self {
            count: Cell::new(count),
            semaphore,
            changes: Cell::new(0),
        }
    }
}

impl Stream for EventCounter {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        ensure(to.room() >= 8, EINVAL)?;
        ensure(self.count.get() != 0, EAGAIN)?;
        let taken = if self.semaphore { 1 } else { self.count.get() };
        to.put(&taken.to_le_bytes())?;
        self.count.update(|count| count - taken);
        self.changes.update(|changes| changes + 1);
        Ok(8)
    }

    fn write(&self, from: &mut dyn Source) -> Result<usize> {
        let mut bytes = [0; 8];
        ensure(from.take(&mut bytes)? == 8, EINVAL)?;
        let added = u64::from_le_bytes(bytes);
        ensure(added != u64::MAX, EINVAL)?;
        ensure(added < u64::MAX - self.count.get(), EAGAIN)?;
        self.count.update(|count| count + added);
        self.changes.update(|changes| changes + 1);
        Ok(8)
    }

    fn events(&self) -> u32 {
        let count = self.count.get();
        events_where([(READABLE, count != 0), (WRITABLE, count < u64::MAX - 1)])
    }

    fn changes(&self) -> u64 {
        self.changes.get()
    }
}

pub struct TimerCounter {
    pub kernel: &'static Kernel,
    pub base: Base,
    pub schedule: Cell<Schedule>,
}

impl Stream for TimerCounter {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        ensure(to.room() >= 8, EINVAL)?;
        ensure(self.events() != 0, EAGAIN)?;
        let mut schedule = self.schedule.get();
        to.put(&schedule.expire(self.kernel.clock.now()).to_le_bytes())?;
        self.schedule.set(schedule);
        Ok(8)
    }

    fn events(&self) -> u32 {
        let next = self.schedule.get().next;
        if next <= self.kernel.clock.now() {
            return READABLE;
        }
        self.kernel.scheduler.wake_by(next);
        0
    }

    fn changes(&self) -> u64 {
        self.schedule.get().next
    }
}
