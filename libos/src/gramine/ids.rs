//! Gramine's first process is always 1. Programs see an id that is new in each copy of a snapshot.

use syscalls::Sysno::{self, *};

use super::Detour;
use crate::prelude::*;

/// Gramine's id of the first process, and of its first thread.
pub const FIRST: u64 = 1;
/// Gramine's ids lie below this.
const OFFSET: u32 = 1 << 22;
const OWN_LINK: &[u8; 11] = b"/proc/self\0";
const PROC: &[u8] = b"/proc/";

#[rustfmt::skip]
pub const CALLS: &[Sysno] = &[
    getpid, gettid, getppid, kill, tkill, tgkill, getpgid, setpgid, getsid, prlimit64,
    getpriority, setpriority, sched_getaffinity, sched_setaffinity, sched_getparam, sched_setparam,
    sched_getscheduler, sched_setscheduler, open, openat, stat, lstat, newfstatat, access, readlink,
    readlinkat,
];

/// The result of a call that asks for the first process's id.
pub fn answer(t: &Thread, call: Sysno) -> Option<Result> {
    let id = t.kernel.first.id();
    let is_asked = match call {
        getpid => t.process.is_first(),
        gettid => t.is_first(),
        getppid => t.process.parent.get() == id,
        readlink if t.process.is_first() => return read_own_link(t),
        _ => false,
    };
    is_asked.then_some(Ok((OFFSET + id).into()))
}

fn read_own_link(t: &Thread) -> Option<Result> {
    let r = t.context.borrow().registers;
    t.read::<[u8; 11]>(r.rdi)
        .ok()
        .filter(|path| path == OWN_LINK)?;
    let name = format!("{}", OFFSET + t.kernel.first.id());
    let shown = &name.as_bytes()[..name.len().min(r.rdx as usize)];
    let written = t.memory().write_bytes(r.rsi, shown);
    Some(written.map(|()| shown.len() as u64))
}

/// Puts Gramine's id wherever the call has one that the first process has had.
pub fn translate(t: &Thread, call: Sysno, detour: &mut Detour) -> Result<()> {
    let places = match call {
        open | stat | lstat | access | readlink => return translate_path(t, detour, 0),
        openat | newfstatat | readlinkat => return translate_path(t, detour, 1),
        tgkill | setpgid => 0..2,
        getpriority | setpriority => 1..2,
        getpid | gettid | getppid => 0..0,
        _ => 0..usize::from(CALLS.contains(&call)),
    };
    for argument in &mut detour.arguments[places] {
        // A negative id is a group's.
        let id = *argument as i32;
        if is_first(t, id.unsigned_abs()) {
            *argument = (i64::from(id.signum()) * FIRST as i64) as u64;
        }
    }
    Ok(())
}

fn is_first(t: &Thread, id: u32) -> bool {
    let first = &t.kernel.first;
    id > OFFSET && first.resolve(id - OFFSET) == first.id()
}

fn translate_path(t: &Thread, detour: &mut Detour, index: usize) -> Result<()> {
    let address = detour.arguments[index];
    if t.read::<[u8; PROC.len()]>(address)? != PROC {
        return Ok(());
    }
    let path = t.read_path(address)?;
    let own = |name: &&[u8]| {
        let id = str::from_utf8(name).ok().and_then(|id| id.parse().ok());
        id.is_some_and(|id| is_first(t, id))
    };
    // The id may be there twice, as in /proc/ID/task/ID.
    let names = path.split(|&byte| byte == b'/');
    let names: Vec<&[u8]> = names
        .map(|name| if own(&name) { b"1" } else { name })
        .collect();
    let mut inner = names.join(&b'/');
    if inner == path {
        return Ok(());
    }
    inner.push(0);
    detour.lend(index, &inner)
}
