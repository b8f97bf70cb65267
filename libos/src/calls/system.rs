//! What a program learns of the machine, and its identity and limits there.

use super::{process, time};
use crate::file::{Device, Stream};
use crate::fs::proc;
use crate::kernel::{HOST_NAME, NOMINAL_MEMORY, RELEASE, USER, VERSION};
use crate::memory::Buffer;
use crate::prelude::*;
use crate::task::Process;

/// There is one user and one group, so an id can only be set to that or left alone (-1).
pub fn keep_ids(ids: &[u32]) -> Result {
    ensure(ids.iter().all(|id| matches!(*id, USER | u32::MAX)), EPERM).map(|()| 0)
}

pub fn capget(t: &Thread, to: u64) -> Result {
    t.write_optional(to, [0_u32; 6])
}

pub fn uname(t: &Thread, to: u64) -> Result {
    let fields = ["Linux", HOST_NAME, RELEASE, VERSION, "x86_64", "(none)"];
    let padded = fields.map(|text| {
        let mut field = [0_u8; 65];
        field[..text.len()].copy_from_slice(text.as_bytes());
        field
    });
    t.write(to, padded)
}

pub fn sysinfo(t: &Thread, to: u64) -> Result {
    let (uptime, memory) = (t.kernel.clock.now() / SECOND, NOMINAL_MEMORY);
    let threads = t.kernel.scheduler.threads.borrow().len() as u64;
    t.write(
        to,
        [
            uptime, 0, 0, 0, memory, memory, 0, 0, 0, 0, threads, 0, 0, 1,
        ],
    )
}

pub fn getrandom(t: &Thread, to: u64, length: u64, flags: u32) -> Result {
    ensure(
        flags & !(linux::GRND_NONBLOCK | linux::GRND_RANDOM | linux::GRND_INSECURE) == 0,
        EINVAL,
    )?;
    t.kernel.snapshot.watch.draw(t, length, flags);
    Ok(Device::Random.read(&mut Buffer::new(t, to, length)?)? as u64)
}

pub fn prlimit(t: &Thread, id: i32, resource: u32, new: u64, old: u64) -> Result {
    let process = process::find(t, id)?;
    let mut limits = process.limits.borrow_mut();
    let limit = limits.get_mut(resource as usize).ok_or(EINVAL)?;
    let previous = *limit;
    if let Some([soft, hard]) = t.read_optional::<[u64; 2]>(new)? {
        ensure(soft <= hard, EINVAL)?;
        // No hard limit rises, which keeps that on descriptors within the table's.
        ensure(hard <= previous[1], EPERM)?;
        *limit = [soft, hard];
    }
    t.write_optional(old, previous)
}

/// A `struct rusage`, with all time counted as the user's.
pub fn usage(time: u64, resident: u64) -> [u64; 18] {
    let mut words = [0; 18];
    words[..2].copy_from_slice(&time::encode(time, time::MICRO));
    words[4] = resident >> 10;
    words
}

pub fn getrusage(t: &Thread, who: i32, to: u64) -> Result {
    t.charge();
    let time = match who {
        linux::RUSAGE_CHILDREN => &t.process.children_time,
        _ if who as u32 == linux::RUSAGE_SELF => &t.process.cpu_time,
        _ if who as u32 == linux::RUSAGE_THREAD => &t.cpu_time,
        _ => return Err(EINVAL),
    };
    t.write(to, usage(time.get(), proc::sizes(&t.process).1))
}

/// The processes that `which`, one of the `PRIO_*`, and `who` select. There is at least one.
fn selected(t: &Thread, which: u32, who: i32) -> Result<Vec<Rc<Process>>> {
    let all = match which {
        linux::PRIO_PROCESS => vec![process::find(t, who)?],
        linux::PRIO_PGRP if who >= 0 && who != 1 => t
            .kernel
            .processes_where(|other| process::selects(t, -who, other)),
        linux::PRIO_PGRP => Vec::new(),
        linux::PRIO_USER => t.kernel.processes_where(|_| matches!(who as u32, 0 | USER)),
        _ => return Err(EINVAL),
    };
    ensure(!all.is_empty(), ESRCH).map(|()| all)
}

pub fn getpriority(t: &Thread, which: u32, who: i32) -> Result {
    let all = selected(t, which, who)?;
    Ok(all
        .iter()
        .fold(0, |most, one| most.max(20 - one.niceness.get())) as u64)
}

pub fn setpriority(t: &Thread, which: u32, who: i32, niceness: i32) -> Result {
    for process in selected(t, which, who)? {
        ensure(niceness >= process.niceness.get(), EACCES)?;
        process.niceness.set(niceness.min(19));
    }
    Ok(0)
}

/// `which` counts from 1 here.
pub fn ioprio_get(t: &Thread, which: u32, who: i32) -> Result {
    Ok(selected(t, which.wrapping_sub(1), who)?[0]
        .io_priority
        .get()
        .into())
}

pub fn ioprio_set(t: &Thread, which: u32, who: i32, priority: u16) -> Result {
    // The classes are none, real-time, best effort and idle.
    match (priority >> 13, priority & 7) {
        (1, _) => return Err(EPERM),
        (0, 0) | (2 | 3, _) => {}
        _ => return Err(EINVAL),
    }
    for process in selected(t, which.wrapping_sub(1), who)? {
        process.io_priority.set(priority);
    }
    Ok(0)
}

pub fn sched_yield(t: &Thread) -> Result {
    t.kernel.scheduler.end_slice();
    Ok(0)
}

pub fn get_affinity(t: &Thread, id: i32, size: u64, to: u64) -> Result {
    process::find(t, id)?;
    ensure(size >= 8, EINVAL)?;
    t.write(to, 1_u64).map(|_| 8)
}

pub fn set_affinity(t: &Thread, id: i32, from: u64) -> Result {
    process::find(t, id)?;
    ensure(t.read::<u8>(from)? & 1 != 0, EINVAL).map(|()| 0)
}

/// The least or greatest priority of a policy, given that of the real-time ones.
pub fn priority_bound(policy: u32, real_time: u64) -> Result {
    match policy {
        linux::SCHED_FIFO | linux::SCHED_RR => Ok(real_time),
        linux::SCHED_NORMAL | linux::SCHED_BATCH | linux::SCHED_IDLE => Ok(0),
        _ => Err(EINVAL),
    }
}
