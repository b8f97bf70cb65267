//! A zygote whose programs run on Gramine, which in turn runs on this LibOS (docs/gramine.md).
//!
//! Gramine serves the programs' system calls. It knows nothing of snapshots, so the few calls that
//! must notice one come here first: those about process ids, clocks and randomness.

mod clocks;
mod detour;
mod entry;
mod ids;

use core::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use syscalls::Sysno;
use wallet_libos_pal::cpu::Bases;

use crate::fs::path::Path;
use crate::net::Address;
use crate::prelude::*;
use crate::task::signal::{self, IGNORE};
use detour::Detour;

/// Its presence marks the zygote.
const MANIFEST: &[u8] = b"/etc/wallet/gramine.manifest";
/// Gramine keeps Unix sockets to itself, so this stands for /dev/wallet/storage.
const STORAGE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 54), 1);
/// A process of Gramine's reports its end, and needs a few turns of the scheduler to be gone.
const SETTLING_TURNS: u32 = 32;

#[derive(Default)]
pub struct Gramine {
    is_on: Cell<bool>,
    /// The signals for which the first process has given Gramine a handler.
    handled: Cell<u64>,
    /// How many of [`SETTLING_TURNS`] have passed.
    turns: Cell<u32>,
}

impl Gramine {
    /// Looks at the image, as the first thread is about to start its program.
    pub fn begin(&self, t: &Thread) {
        self.is_on.set(Path::new(MANIFEST).find(t, 0).is_ok());
        self.handled.set(0);
    }

    pub fn is_on(&self) -> bool {
        self.is_on.get()
    }

    /// Gives `EAGAIN` until a child that has ended can no longer be taken for a running one.
    pub fn settle(&self, kernel: &Kernel) -> Result<()> {
        let has_children = || !kernel.threads_where(|t| !t.process.is_first()).is_empty();
        let turns = self.turns.take() + 1;
        if self.is_on() && turns < SETTLING_TURNS && has_children() {
            self.turns.set(turns);
            kernel.scheduler.note_progress();
            return Err(EAGAIN);
        }
        Ok(())
    }

    pub fn is_storage(&self, target: &Address) -> bool {
        self.is_on() && *target == Address::Inet(SocketAddr::V4(STORAGE))
    }
}

/// Gramine sets a thread's FS base just before it runs a program there, which its own never do.
pub fn note_fs_base(t: &Thread) {
    if t.kernel.gramine.is_on() {
        _ = entry::adopt(t, Bases::current().gs);
    }
}

pub use entry::resume;

/// Takes a call that Gramine's filter has trapped, in place of SIGSYS. Gives what RAX is to hold,
/// or nothing if the LibOS is to carry out the call itself.
pub fn take(t: &Thread) -> Option<Result> {
    if detour::is_back(t) {
        return Some(come_back(t));
    }
    if let Err(error) = entry::arrive(t) {
        return Some(Err(error));
    }
    let r = t.context.borrow().registers;
    let mut detour = Detour::new(t);
    let call = Sysno::new(r.rax as usize);
    let answer = match call {
        Some(Sysno::clock_gettime) if clocks::is_ours(r.rdi) => return None,
        // Gramine lacks these, and glibc hides the failure of `times`, whose caller reads garbage.
        Some(Sysno::getrusage | Sysno::times) => return None,
        Some(Sysno::clone | Sysno::fork) if is_fork_in_place(t) => Some(fork_in_place(t)),
        Some(Sysno::getrandom) => {
            t.kernel.snapshot.watch.draw(t, r.rsi, r.rdx as u32);
            None
        }
        Some(Sysno::rt_sigaction) => {
            _ = note_handler(t, r.rdi as u32, r.rsi);
            None
        }
        Some(call) => {
            // Gramine reports a bad argument.
            _ = clocks::translate(t, call, &mut detour);
            ids::answer(t, call).or_else(|| {
                _ = ids::translate(t, call, &mut detour);
                None
            })
        }
        None => None,
    };
    // These never return to their caller as it stands.
    let returns = !matches!(call, Some(Sysno::rt_sigreturn | Sysno::exit));
    answer.or_else(|| Some(detour.go(returns && watch_signal(t).is_some())))
}

/// Ends a detour. If the watch has seen something meanwhile, Gramine raises its signal.
fn come_back(t: &Thread) -> Result {
    let (result, mark) = detour::end(t)?;
    match watch_signal(t).filter(|_| mark != t.kernel.snapshot.watch.last_mark()) {
        Some(number) => Detour::new(t).call(Sysno::tkill, [ids::FIRST, number.into()], result),
        None => Ok(result),
    }
}

/// The signal that `t` is to get for each of its deeds, as long as it has a handler for it.
fn watch_signal(t: &Thread) -> Option<u32> {
    let number = t.kernel.snapshot.watch.signal().filter(|_| t.is_first())?;
    (t.kernel.gramine.handled.get() & signal::bit(number) != 0).then_some(number)
}

fn note_handler(t: &Thread, number: u32, action: u64) -> Result<()> {
    let bit = signal::bit(signal::check(number)?);
    if let Some(handler) = t.read_optional::<u64>(action)?
        && t.process.is_first()
    {
        let own = if handler > IGNORE { bit } else { 0 };
        t.kernel.gramine.handled.update(|set| set & !bit | own);
    }
    Ok(())
}

fn is_fork_in_place(t: &Thread) -> bool {
    let shares = clone_flags(t) & linux::CLONE_VM != 0;
    !shares && t.is_first() && t.kernel.snapshot.forks_in_place.take()
}

/// As the LibOS's own, but Gramine's helpers do not count as threads, and glibc keeps Gramine's id.
fn fork_in_place(t: &Thread) -> Result {
    let threads = t.process.threads();
    let programs = threads.iter().filter(|t| t.gramine_entry.get() != 0);
    ensure(programs.count() == 1, EAGAIN)?;
    if clone_flags(t) & linux::CLONE_CHILD_SETTID != 0 {
        let child_id = t.context.borrow().registers.r10;
        t.write(child_id, ids::FIRST as u32)?;
    }
    Ok(0)
}

/// Those of the call that `t` has made, if that is `clone`.
fn clone_flags(t: &Thread) -> u32 {
    let r = t.context.borrow().registers;
    let is_clone = r.rax == Sysno::clone.id() as u64;
    if is_clone { r.rdi as u32 } else { 0 }
}
