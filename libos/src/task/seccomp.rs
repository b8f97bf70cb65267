//! seccomp: the filters that a thread puts on its own system calls and those of its descendants.
//!
//! They behave as on Linux, but confine nobody: a program can overwrite the LibOS.

use linux_raw_sys::ptrace::*;
use syscalls::Sysno;

use super::bpf::{Data, Program};
use super::delivery;
use super::signal::Info;
use crate::gramine;
use crate::memory::Plain;
use crate::prelude::*;

/// The most instructions in a thread's filters, each of which counts four more.
const MAX_INSTRUCTIONS: usize = 1 << 15;
const MAX_ERRNO: u32 = 4095;

#[derive(Clone, Default)]
pub enum Seccomp {
    #[default]
    Off,
    Strict,
    /// The oldest is first.
    Filters(Rc<[Rc<Program>]>),
}

impl Seccomp {
    pub fn mode(&self) -> u32 {
        match self {
            Self::Off => SECCOMP_MODE_DISABLED,
            Self::Strict => SECCOMP_MODE_STRICT,
            Self::Filters(_) => SECCOMP_MODE_FILTER,
        }
    }

    pub fn filters(&self) -> &[Rc<Program>] {
        match self {
            Self::Filters(filters) => filters,
            _ => &[],
        }
    }

    /// Whether `other` has all of this, and perhaps later filters.
    fn leads_to(&self, other: &Self) -> bool {
        let (own, others) = (self.filters(), other.filters());
        !matches!(self, Self::Strict)
            && own.len() <= others.len()
            && own.iter().zip(others).all(|(a, b)| Rc::ptr_eq(a, b))
    }
}

/// The `seccomp` system call.
pub fn control(t: &Thread, operation: u32, flags: u32, argument: u64) -> Result {
    match (operation, flags) {
        (SECCOMP_SET_MODE_STRICT, 0) => {
            let mode = t.seccomp.borrow().mode();
            ensure(argument == 0 && mode != SECCOMP_MODE_FILTER, EINVAL)?;
            t.seccomp.replace(Seccomp::Strict);
            Ok(0)
        }
        (SECCOMP_SET_MODE_FILTER, _) => add_filter(t, flags, argument),
        (SECCOMP_GET_ACTION_AVAIL, 0) => match t.read(argument)? {
            SECCOMP_RET_KILL_PROCESS
            | SECCOMP_RET_KILL_THREAD
            | SECCOMP_RET_TRAP
            | SECCOMP_RET_ERRNO
            | SECCOMP_RET_TRACE
            | SECCOMP_RET_LOG
            | SECCOMP_RET_ALLOW => Ok(0),
            _ => Err(EOPNOTSUPP),
        },
        _ => Err(EINVAL),
    }
}

fn add_filter(t: &Thread, flags: u32, address: u64) -> Result {
    const KNOWN: u32 = SECCOMP_FILTER_FLAG_TSYNC
        | SECCOMP_FILTER_FLAG_TSYNC_ESRCH
        | SECCOMP_FILTER_FLAG_LOG
        | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    ensure(flags & !KNOWN == 0, EINVAL)?;
    let [length, start]: [u64; 2] = t.read(address)?;
    let length = u64::from(length as u16);
    ensure((1..=BPF_MAXINSNS.into()).contains(&length), EINVAL)?;
    ensure(t.no_new_privileges.get(), EACCES)?;
    ensure(start != 0, EINVAL)?;
    let words = (0..length).map(|index| t.read_nth(start, index));
    let program = Program::new(&words.collect::<Result<Vec<u64>>>()?)?;
    let filters = [t.seccomp.borrow().filters(), &[Rc::new(program)]].concat();
    let total: usize = filters.iter().map(|filter| filter.length() + 4).sum();
    ensure(total - 4 <= MAX_INSTRUCTIONS, ENOMEM)?;
    let seccomp = Seccomp::Filters(filters.into());
    if flags & SECCOMP_FILTER_FLAG_TSYNC != 0 {
        let threads = t.process.threads();
        let astray = |other: &&Rc<Thread>| !other.seccomp.borrow().leads_to(&seccomp);
        if let Some(other) = threads.iter().find(astray) {
            ensure(flags & SECCOMP_FILTER_FLAG_TSYNC_ESRCH == 0, ESRCH)?;
            return Ok(other.id.get().into());
        }
        for other in threads {
            other.seccomp.replace(seccomp.clone());
            other.no_new_privileges.set(true);
        }
    }
    t.seccomp.replace(seccomp);
    Ok(0)
}

/// Judges the call that the running thread has just made. If that is not to be carried out, this
/// does what happens instead and gives the call's result.
#[inline]
pub fn intercept(t: &Thread) -> Option<Result> {
    let is_off = matches!(*t.seccomp.borrow(), Seccomp::Off);
    if is_off { None } else { judge(t) }
}

#[inline(never)]
fn judge(t: &Thread) -> Option<Result> {
    let r = t.context.borrow().registers;
    let call = u64::from(AUDIT_ARCH_X86_64) << 32 | r.rax;
    let seccomp = t.seccomp.borrow().clone();
    if let Seccomp::Strict = seccomp {
        let allowed = [Sysno::read, Sysno::write, Sysno::exit, Sysno::rt_sigreturn];
        if allowed.iter().any(|call| call.id() as u64 == r.rax) {
            return None;
        }
        t.exit(linux::SIGKILL);
        return Some(Ok(0));
    }
    let mut data = Data::default();
    data.bytes_mut()
        .copy_from_slice([call, r.rip, r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9].bytes());
    // The sternest action counts, with the data of the newest filter that asks for it.
    let verdicts = seccomp.filters().iter().rev().map(|f| f.run(&data));
    let verdict = verdicts.min_by_key(|verdict| (verdict & SECCOMP_RET_ACTION_FULL) as i32)?;
    let value = verdict & SECCOMP_RET_DATA;
    match verdict & SECCOMP_RET_ACTION_FULL {
        SECCOMP_RET_ALLOW | SECCOMP_RET_LOG => return None,
        SECCOMP_RET_ERRNO => return Some(Ok(Errno(value.min(MAX_ERRNO)).negated())),
        // Nothing can trace a thread, or listen for its calls.
        SECCOMP_RET_TRACE | SECCOMP_RET_USER_NOTIF => return Some(Err(ENOSYS)),
        SECCOMP_RET_TRAP if t.kernel.gramine.is_on() => return gramine::take(t),
        SECCOMP_RET_TRAP => {
            let info = Info {
                number: linux::SIGSYS,
                error: value,
                code: linux::SYS_SECCOMP as i32,
                source: r.rip,
                value: call,
            };
            if !delivery::force(t, info, Default::default()) {
                t.process.exit(linux::SIGSYS);
            }
        }
        SECCOMP_RET_KILL_THREAD => t.exit(linux::SIGSYS),
        _ => t.process.exit(linux::SIGSYS),
    }
    // The thread is gone, or at its handler's start.
    Some(Ok(0))
}
