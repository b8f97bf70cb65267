//! Ends the VM after a bug, or when the host has made it impossible to go on.
//!
//! The host reads the log, so the more that the monitor holds, the less it says.

use core::arch::asm;
use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use wallet_snp::msr_protocol::{self, Reason};
use wallet_svsm::layout::{IMAGE, Stack};

use crate::cpu::Cpu;
use crate::log::Serial;

const MAX_FRAMES: usize = 32;

static MAY_HOLD_SECRETS: AtomicBool = AtomicBool::new(false);
static MAY_SERVE_TENANTS: AtomicBool = AtomicBool::new(false);
static ENDING: AtomicBool = AtomicBool::new(false);

/// From now on a panic shows its message only if that is a constant, which can quote no data.
pub fn withhold_messages() {
    MAY_HOLD_SECRETS.store(true, SeqCst);
}

/// From now on the log gets one fixed line. Even where the code stopped could tell of a tenant's data.
pub fn withhold_details() {
    MAY_SERVE_TENANTS.store(true, SeqCst);
}

/// Ends the VM on purpose. `cause` goes to the log, so it must quote no secret.
pub fn end(reason: Reason, cause: fmt::Arguments) -> ! {
    terminate(reason, |cpu| {
        writeln!(Serial, "monitor ends the VM on vCPU {cpu}: {cause}")
    })
}

/// For a step of the boot that the host can make fail.
pub trait OrEnd<T> {
    fn or_end(self, cause: &'static str) -> T;
}

impl<T, E: fmt::Debug> OrEnd<T> for Result<T, E> {
    fn or_end(self, cause: &'static str) -> T {
        self.unwrap_or_else(|error| end(Reason::Refused, format_args!("{cause}: {error:x?}")))
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    terminate(Reason::Panic, |cpu| {
        write!(Serial, "monitor panic on vCPU {cpu}")?;
        if let Some(location) = info.location() {
            write!(Serial, " at {location}")?;
        }
        if info.message().as_str().is_some() || !MAY_HOLD_SECRETS.load(SeqCst) {
            write!(Serial, ": {}", info.message())?;
        }
        writeln!(Serial)
    })
}

fn terminate(reason: Reason, describe: impl FnOnce(usize) -> fmt::Result) -> ! {
    if !ENDING.swap(true, SeqCst) {
        let cpu = Cpu::current().index();
        let _ = match MAY_SERVE_TENANTS.load(SeqCst) {
            true => writeln!(Serial, "monitor ends the VM"),
            false => describe(cpu).and_then(|()| backtrace(cpu)),
        };
    }
    msr_protocol::terminate(reason)
}

fn backtrace(cpu: usize) -> fmt::Result {
    let mut frame: u64;
    // SAFETY: this only copies a register.
    unsafe { asm!("mov {}, rbp", out(reg) frame, options(nomem, nostack, preserves_flags)) };
    for _ in 0..MAX_FRAMES {
        let on =
            |stack: Stack| (stack.range(cpu).start..=stack.range(cpu).end - 16).contains(&frame);
        if !frame.is_multiple_of(8) || !Stack::ALL.into_iter().any(on) {
            break;
        }
        // SAFETY: both words lie on one of this vCPU's stacks.
        let [next, return_address] = unsafe { (frame as *const [u64; 2]).read_volatile() };
        // Anything else is not a return address, and so may be data.
        if !IMAGE.contains(&return_address) {
            break;
        }
        writeln!(Serial, "  at {return_address:#x}")?;
        frame = next;
    }
    Ok(())
}
