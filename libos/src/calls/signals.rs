//! Sending, blocking, awaiting and handling signals.

use super::{descriptors, process, time};
use crate::file::SignalWatch;
use crate::prelude::*;
use crate::task::signal::{self, Action, Info, UNBLOCKABLE, bit};
use crate::task::{AlternateStack, leave_handler};

pub fn sigaction(t: &Thread, number: u32, new: u64, old: u64) -> Result {
    let previous = t.process.action(signal::check(number)?);
    if let Some([handler, flags, restorer, mask]) = t.read_optional::<[u64; 4]>(new)? {
        ensure(bit(number) & UNBLOCKABLE == 0, EINVAL)?;
        t.process.set_action(
            number,
            Action {
                handler,
                flags,
                restorer,
                mask,
            },
        );
    }
    t.write_optional(
        old,
        [
            previous.handler,
            previous.flags,
            previous.restorer,
            previous.mask,
        ],
    )
}

pub fn sigprocmask(t: &Thread, how: u32, new: u64, old: u64) -> Result {
    let previous = t.mask.get();
    if let Some(set) = t.read_optional::<u64>(new)? {
        t.set_mask(match how {
            linux::SIG_BLOCK => previous | set,
            linux::SIG_UNBLOCK => previous & !set,
            linux::SIG_SETMASK => set,
            _ => return Err(EINVAL),
        });
    }
    t.write_optional(old, previous)
}

pub fn sigreturn(t: &Thread) -> Result {
    leave_handler(t).inspect_err(|_| t.process.exit(linux::SIGSEGV))
}

pub async fn suspend(t: &Thread, mask: Option<u64>) -> Result {
    t.wait_under(mask);
    t.until(NEVER, || None).await.map_err(never_restart)
}

pub async fn sigtimedwait(t: &Thread, set: u64, to: u64, timeout: u64) -> Result {
    let wanted = t.read::<u64>(set)? & !UNBLOCKABLE;
    let taken = t
        .retry(time::deadline(t, timeout)?, || {
            t.take_signal(wanted).ok_or(EAGAIN)
        })
        .await;
    let info = taken.map_err(never_restart)?;
    t.write_optional(to, info.encode())
        .map(|_| info.number.into())
}

pub fn sigaltstack(t: &Thread, new: u64, old: u64) -> Result {
    let (previous, rsp) = (t.alternate_stack.get(), t.context.borrow().registers.rsp);
    if let Some([start, flags, size]) = t.read_optional::<[u64; 3]>(new)? {
        ensure(!previous.holds(rsp), EPERM)?;
        t.alternate_stack.set(match flags as u32 {
            linux::SS_DISABLE => AlternateStack::default(),
            0 | linux::SS_ONSTACK if size < linux::MINSIGSTKSZ.into() => return Err(ENOMEM),
            0 | linux::SS_ONSTACK => AlternateStack { start, size },
            _ => return Err(EINVAL),
        });
    }
    t.write_optional(old, previous.encode(rsp))
}

/// Nothing for signal 0, which only tests that its target exists.
fn outgoing(t: &Thread, number: u32, code: i32) -> Result<Option<Info>> {
    (number != 0)
        .then(|| Ok(Info::sent_by(&t.process, signal::check(number)?, code)))
        .transpose()
}

pub fn kill(t: &Thread, id: i32, number: u32) -> Result {
    let info = outgoing(t, number, linux::SI_USER as i32)?;
    let targets = t.kernel.processes_where(|other| {
        process::selects(t, id, other) && (id != -1 || other.id.get() != t.process.id.get())
    });
    ensure(!targets.is_empty(), ESRCH)?;
    if let Some(info) = info {
        targets.iter().for_each(|target| target.signal(info));
    }
    Ok(0)
}

pub fn tgkill(t: &Thread, process: Option<u32>, thread: u32, number: u32) -> Result {
    let target = t.kernel.thread(thread)?;
    ensure(
        process.is_none_or(|id| t.kernel.first.resolve(id) == target.process.id.get()),
        ESRCH,
    )?;
    if let Some(info) = outgoing(t, number, linux::SI_TKILL)? {
        target.signal(info);
    }
    Ok(0)
}

pub fn sigqueue(t: &Thread, id: i32, number: u32, address: u64) -> Result {
    let [_, code, source, value]: [u64; 4] = t.read(address)?;
    let target = t.kernel.process(id as u32)?;
    if let Some(info) = outgoing(t, number, code as i32)? {
        target.signal(Info {
            source,
            value,
            ..info
        });
    }
    Ok(0)
}

pub fn pidfd_send_signal(t: &Thread, fd: i32, number: u32, info: u64, flags: u32) -> Result {
    ensure(flags == 0, EINVAL)?;
    let id = process::watched(&*t.process.files.get(fd)?)? as i32;
    match info {
        0 => kill(t, id, number),
        _ => sigqueue(t, id, number, info),
    }
}

pub fn signalfd(t: &Thread, fd: i32, mask: u64, flags: u32) -> Result {
    let mask = t.read::<u64>(mask)? & !UNBLOCKABLE;
    if fd == -1 {
        let (kernel, mask) = (t.kernel, Cell::new(mask));
        let watch = Rc::new(SignalWatch { kernel, mask });
        return descriptors::install(t, watch, linux::O_RDWR, flags);
    }
    let file = t.process.files.get(fd)?;
    file.downcast::<SignalWatch>().ok_or(EINVAL)?.mask.set(mask);
    Ok(fd as u64)
}
