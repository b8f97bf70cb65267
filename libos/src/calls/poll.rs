//! Waiting on several descriptors: `poll`, `select` and epoll.

use linux::{POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, pollfd};

use super::{descriptors, time};
use crate::file::{Epoll, MAX_DESCRIPTORS};
use crate::prelude::*;

/// The deadline for a time-out in milliseconds, where a negative one means none.
pub fn milliseconds(t: &Thread, timeout: u64) -> u64 {
    u64::try_from(timeout as i32).map_or(NEVER, |timeout| t.kernel.clock.after(timeout * 1_000_000))
}

/// Waits, under the signal mask at `mask` if there is one. Gives nothing at the deadline.
async fn wait<T>(
    t: &Thread,
    deadline: u64,
    mask: u64,
    attempt: impl FnMut() -> Option<T>,
) -> Result<Option<T>> {
    t.wait_under(t.read_optional(mask)?);
    match t.until(deadline, attempt).await {
        Err(ETIMEDOUT) => Ok(None),
        result => result.map(Some).map_err(never_restart),
    }
}

/// Fills in `revents`, and tells whether any is set.
fn survey(t: &Thread, entries: &mut [pollfd], always: u32) -> Option<()> {
    for entry in entries.iter_mut() {
        entry.revents = match t.process.files.get(entry.fd) {
            Ok(file) => file.events() & (entry.events as u32 | always),
            Err(_) if entry.fd < 0 => 0,
            Err(_) => POLLNVAL,
        } as i16;
    }
    entries.iter().any(|entry| entry.revents != 0).then_some(())
}

pub async fn poll(t: &Thread, address: u64, count: u64, deadline: u64, mask: u64) -> Result {
    ensure(count <= t.process.descriptor_limit(), EINVAL)?;
    let mut entries = (0..count)
        .map(|index| t.read_nth(address, index))
        .collect::<Result<Vec<_>>>()?;
    wait(t, deadline, mask, || {
        survey(t, &mut entries, POLLERR | POLLHUP)
    })
    .await?;
    for (index, entry) in (0..).zip(&entries) {
        t.write_nth(address, index, *entry)?;
    }
    Ok(entries.iter().filter(|entry| entry.revents != 0).count() as u64)
}

pub async fn select(
    t: &Thread,
    count: i32,
    sets: [u64; 3],
    (timeout, unit): (u64, u64),
    mask: u64,
) -> Result {
    const EVENTS: [u32; 3] = [POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI];
    let count = u64::try_from(count)
        .map_err(|_| EINVAL)?
        .min(MAX_DESCRIPTORS);
    let duration = t
        .read_optional(timeout)?
        .map(|given| time::decode(given, unit))
        .transpose()?;
    let deadline = duration.map_or(NEVER, |duration| t.kernel.clock.after(duration));
    let used = || sets.into_iter().zip(EVENTS).filter(|(set, _)| *set != 0);
    let mut entries = Vec::new();
    for (set, events) in used() {
        let mut word = 0_u64;
        for fd in 0..count {
            if fd % 64 == 0 {
                word = t.read_nth(set, fd / 64)?;
            }
            if word >> (fd % 64) & 1 != 0 {
                entries.push(pollfd {
                    fd: fd as i32,
                    events: events as i16,
                    revents: 0,
                });
            }
        }
    }
    let waited = wait(t, deadline, mask, || survey(t, &mut entries, 0)).await;
    t.write_optional(
        timeout,
        time::encode(deadline.saturating_sub(t.kernel.clock.now()), unit),
    )?;
    waited?;
    entries.retain(|entry| entry.revents != 0);
    ensure(
        entries.iter().all(|entry| entry.revents != POLLNVAL as i16),
        EBADF,
    )?;
    for (set, events) in used() {
        let mut words = vec![0_u64; count.div_ceil(64) as usize];
        for entry in entries.iter().filter(|entry| entry.events == events as i16) {
            words[entry.fd as usize / 64] |= 1 << (entry.fd % 64);
        }
        t.memory()
            .write_bytes(set, zerocopy::IntoBytes::as_bytes(&words[..]))?;
    }
    Ok(entries.len() as u64)
}

pub fn epoll_create(t: &Thread, flags: u32) -> Result {
    descriptors::install(t, Rc::new(Epoll::default()), linux::O_RDWR, flags)
}

pub fn epoll_ctl(t: &Thread, set: i32, operation: u32, fd: i32, event: u64) -> Result {
    let (set, file) = (t.process.files.get(set)?, t.process.files.get(fd)?);
    let event = match operation {
        linux::EPOLL_CTL_DEL => linux::epoll_event { events: 0, data: 0 },
        _ => t.read(event)?,
    };
    set.downcast::<Epoll>()
        .ok_or(EINVAL)?
        .control(&set, operation, (fd, &file), event)
        .map(|()| 0)
}

pub async fn epoll_wait(
    t: &Thread,
    set: i32,
    to: u64,
    limit: i32,
    deadline: u64,
    mask: u64,
) -> Result {
    let file = t.process.files.get(set)?;
    let set = file
        .downcast::<Epoll>()
        .filter(|_| limit > 0)
        .ok_or(EINVAL)?;
    let collect = || Some(set.collect(limit as usize)).filter(|events| !events.is_empty());
    let events = wait(t, deadline, mask, collect).await?.unwrap_or_default();
    for (index, event) in (0..).zip(&events) {
        t.write_nth(to, index, *event)?;
    }
    Ok(events.len() as u64)
}
