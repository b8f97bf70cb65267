//! Ends the VM after a bug, or after an attack by the host that cannot be answered with an error.

use core::arch::asm;
use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use wallet_snp::msr_protocol;
use wallet_svsm::layout::{IMAGE, Stack};

use crate::cpu::Cpu;
use crate::log::Serial;

const MAX_FRAMES: usize = 32;

static MAY_HOLD_SECRETS: AtomicBool = AtomicBool::new(false);

/// From now on a panic shows its message only if that is a constant, which can quote no data.
pub fn withhold_messages() {
    MAY_HOLD_SECRETS.store(true, Relaxed);
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    static PANICKED: AtomicBool = AtomicBool::new(false);
    if !PANICKED.swap(true, Relaxed) {
        let _ = describe(info);
    }
    msr_protocol::terminate()
}

fn describe(info: &PanicInfo) -> fmt::Result {
    let cpu = Cpu::current().index();
    write!(Serial, "monitor panic on vCPU {cpu}")?;
    if let Some(location) = info.location() {
        write!(Serial, " at {location}")?;
    }
    if info.message().as_str().is_some() || !MAY_HOLD_SECRETS.load(Relaxed) {
        write!(Serial, ": {}", info.message())?;
    }
    writeln!(Serial)?;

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
