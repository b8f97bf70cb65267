//! Clocks, sleeping and timers.

use super::{descriptors, process};
use crate::file::TimerCounter;
use crate::fs::proc::TICK;
use crate::prelude::*;
use crate::task::signal::{self, Info};
use crate::task::timer::{Base, Schedule, Timer};

/// The nanoseconds in the smaller unit of a `timespec` and of a `timeval`.
pub const NANO: u64 = 1;
pub const MICRO: u64 = 1000;
const MAX_TIMERS: i32 = 1024;

pub fn decode([seconds, fraction]: [i64; 2], unit: u64) -> Result {
    ensure(seconds >= 0 && (fraction as u64) < SECOND / unit, EINVAL)?;
    Ok((seconds as u64)
        .saturating_mul(SECOND)
        .saturating_add(fraction as u64 * unit))
}

pub fn encode(nanoseconds: u64, unit: u64) -> [u64; 2] {
    [nanoseconds / SECOND, nanoseconds % SECOND / unit]
}

/// The end of the time-out at `address`, a `timespec` or null.
pub fn deadline(t: &Thread, address: u64) -> Result {
    t.read_optional(address)?.map_or(Ok(NEVER), |given| {
        Ok(t.kernel.clock.after(decode(given, NANO)?))
    })
}

fn base(clock: i32) -> Result<Base> {
    match clock as u32 {
        linux::CLOCK_REALTIME | linux::CLOCK_REALTIME_COARSE | linux::CLOCK_TAI => Ok(Base::Unix),
        linux::CLOCK_MONOTONIC
        | linux::CLOCK_MONOTONIC_RAW
        | linux::CLOCK_MONOTONIC_COARSE
        | linux::CLOCK_BOOTTIME => Ok(Base::Monotonic),
        linux::CLOCK_PROCESS_CPUTIME_ID | linux::CLOCK_THREAD_CPUTIME_ID => Ok(Base::Cpu),
        _ if clock < 0 => Ok(Base::Cpu),
        _ => Err(EINVAL),
    }
}

fn read_clock(t: &Thread, clock: i32) -> Result {
    match base(clock)? {
        Base::Unix => return Ok(t.kernel.clock.unix()),
        Base::Monotonic => return Ok(t.kernel.clock.now()),
        Base::Cpu => t.charge(),
    }
    // A negative clock holds the complement of an id, and in bit 2 whether it is a thread's.
    let (id, of_thread) = match clock {
        0.. => (0, clock as u32 == linux::CLOCK_THREAD_CPUTIME_ID),
        _ => (!(clock >> 3), clock & 4 != 0),
    };
    let time = match (id, of_thread) {
        (0, true) => Ok(t.cpu_time.get()),
        (_, true) => t
            .kernel
            .thread(id as u32)
            .map(|thread| thread.cpu_time.get()),
        (_, false) => process::find(t, id).map(|process| process.cpu_time.get()),
    };
    time.map_err(|_| EINVAL)
}

pub fn clock_gettime(t: &Thread, clock: i32, to: u64) -> Result {
    t.write(to, encode(read_clock(t, clock)?, NANO))
}

pub fn clock_getres(t: &Thread, clock: i32, to: u64) -> Result {
    read_clock(t, clock)?;
    t.write_optional(to, encode(1, NANO))
}

pub fn gettimeofday(t: &Thread, to: u64, zone: u64) -> Result {
    t.write_optional(zone, 0_u64)?;
    t.write_optional(to, encode(t.kernel.clock.unix(), MICRO))
}

pub fn time(t: &Thread, to: u64) -> Result {
    let seconds = t.kernel.clock.unix() / SECOND;
    t.write_optional(to, seconds).map(|_| seconds)
}

pub fn times(t: &Thread, to: u64) -> Result {
    t.charge();
    t.write_optional(
        to,
        [
            t.process.cpu_time.get() / TICK,
            0,
            t.process.children_time.get() / TICK,
            0,
        ],
    )?;
    Ok(t.kernel.clock.now() / TICK)
}

/// The moment on `base` that `time` means, given `TIMER_ABSTIME` in `flags` or not.
fn moment(t: &Thread, base: Base, flags: u32, time: u64) -> u64 {
    match base {
        _ if flags & linux::TIMER_ABSTIME == 0 => base.now(&t.process).saturating_add(time),
        Base::Unix => t.kernel.clock.when(time),
        _ => time,
    }
}

pub async fn sleep(t: &Thread, clock: i32, flags: u32, time: u64, left: u64) -> Result {
    let base = base(clock)?;
    ensure(base != Base::Cpu, EINVAL)?;
    let deadline = moment(t, base, flags, decode(t.read(time)?, NANO)?);
    // Even the shortest sleep lets the other threads run.
    t.kernel.scheduler.end_slice();
    if t.until(deadline, || None::<()>).await == Err(ETIMEDOUT) {
        return Ok(0);
    }
    if flags & linux::TIMER_ABSTIME == 0 {
        t.write_optional(
            left,
            encode(deadline.saturating_sub(t.kernel.clock.now()), NANO),
        )?;
    }
    Err(EINTR)
}

/// Writes `schedule` to `old`, then reads it from `new`: both an interval and a time, or null.
/// A time of 0 stops the timer, and only a timerfd then `keeps_interval`.
fn exchange(
    t: &Thread,
    schedule: &mut Schedule,
    base: Base,
    flags: u32,
    [new, old]: [u64; 2],
    unit: u64,
    keeps_interval: bool,
) -> Result {
    let given = t.read_optional::<[[i64; 2]; 2]>(new)?;
    let left = schedule.left(base.now(&t.process));
    t.write_optional(old, [encode(schedule.interval, unit), encode(left, unit)])?;
    if let Some([interval, time]) = given {
        *schedule = match (decode(interval, unit)?, decode(time, unit)?) {
            (interval, 0) if keeps_interval => Schedule {
                next: NEVER,
                interval,
            },
            (_, 0) => Schedule::IDLE,
            (interval, time) => Schedule {
                next: moment(t, base, flags, time),
                interval,
            },
        };
    }
    Ok(0)
}

/// Acts on one of the timers of `setitimer`, which have negative keys.
fn with_itimer(t: &Thread, which: u32, action: impl FnOnce(&mut Timer) -> Result) -> Result {
    let (base, number) = match which {
        linux::ITIMER_REAL => (Base::Monotonic, linux::SIGALRM),
        linux::ITIMER_VIRTUAL => (Base::Cpu, linux::SIGVTALRM),
        linux::ITIMER_PROF => (Base::Cpu, linux::SIGPROF),
        _ => return Err(EINVAL),
    };
    let info = Info::from_kernel(number);
    let idle = Timer {
        base,
        schedule: Schedule::IDLE,
        info,
        thread: None,
        overruns: 0,
    };
    action(
        t.process
            .timers
            .borrow_mut()
            .entry(!(which as i32))
            .or_insert(idle),
    )
}

pub fn itimer(t: &Thread, which: u32, new: u64, old: u64) -> Result {
    with_itimer(t, which, |timer| {
        exchange(
            t,
            &mut timer.schedule,
            timer.base,
            0,
            [new, old],
            MICRO,
            false,
        )
    })
}

pub fn alarm(t: &Thread, seconds: u32) -> Result {
    with_itimer(t, linux::ITIMER_REAL, |timer| {
        let now = t.kernel.clock.now();
        let left = timer.schedule.left(now).div_ceil(SECOND);
        let next = if seconds == 0 {
            NEVER
        } else {
            now + u64::from(seconds) * SECOND
        };
        timer.schedule = Schedule { next, interval: 0 };
        Ok(left)
    })
}

pub fn timer_create(t: &Thread, clock: i32, event: u64, to: u64) -> Result {
    let base = base(clock)?;
    let mut timers = t.process.timers.borrow_mut();
    let id = (0..MAX_TIMERS)
        .find(|id| !timers.contains_key(id))
        .ok_or(EAGAIN)?;
    // The start of a `struct sigevent`.
    let default = [id as u32, 0, linux::SIGALRM, linux::SIGEV_SIGNAL, 0];
    let [low, high, number, how, thread] = t.read_optional(event)?.unwrap_or(default);
    let (number, thread) = match how {
        linux::SIGEV_NONE => (0, None),
        linux::SIGEV_SIGNAL => (signal::check(number)?, None),
        linux::SIGEV_THREAD_ID => (signal::check(number)?, Some(thread)),
        _ => return Err(EINVAL),
    };
    t.write(to, id)?;
    let value = u64::from(high) << 32 | u64::from(low);
    let info = Info {
        number,
        code: linux::SI_TIMER,
        source: id as u64,
        value,
        ..Info::default()
    };
    timers.insert(
        id,
        Timer {
            base,
            schedule: Schedule::IDLE,
            info,
            thread,
            overruns: 0,
        },
    );
    Ok(0)
}

pub fn timer(t: &Thread, id: i32) -> Result<Timer> {
    t.process
        .timers
        .borrow()
        .get(&id)
        .copied()
        .filter(|_| id >= 0)
        .ok_or(EINVAL)
}

pub fn timer_set(t: &Thread, id: i32, flags: u32, new: u64, old: u64) -> Result {
    let mut timer = timer(t, id)?;
    exchange(
        t,
        &mut timer.schedule,
        timer.base,
        flags,
        [new, old],
        NANO,
        false,
    )?;
    t.process.timers.borrow_mut().insert(id, timer);
    Ok(0)
}

pub fn timer_delete(t: &Thread, id: i32) -> Result {
    timer(t, id)?;
    t.process.timers.borrow_mut().remove(&id);
    Ok(0)
}

pub fn timerfd_create(t: &Thread, clock: i32, flags: u32) -> Result {
    let base = base(clock)?;
    ensure(base != Base::Cpu, EINVAL)?;
    let counter = TimerCounter {
        kernel: t.kernel,
        base,
        schedule: Cell::new(Schedule::IDLE),
    };
    descriptors::install(t, Rc::new(counter), linux::O_RDONLY, flags)
}

pub fn timerfd_set(t: &Thread, fd: i32, flags: u32, new: u64, old: u64) -> Result {
    let file = t.process.files.get(fd)?;
    let counter = file.downcast::<TimerCounter>().ok_or(EINVAL)?;
    let mut schedule = counter.schedule.get();
    exchange(
        t,
        &mut schedule,
        counter.base,
        flags,
        [new, old],
        NANO,
        true,
    )?;
    counter.schedule.set(schedule);
    Ok(0)
}
