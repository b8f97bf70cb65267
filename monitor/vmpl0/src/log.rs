//! The monitor's log, on the second serial port. The host reads it, so it must hold no secret.

use core::fmt::{self, Write};

use spin::Mutex;

use crate::cpu::Cpu;

const COM2: u16 = 0x2F8;

/// Writes a line to the log.
pub fn line(text: fmt::Arguments) {
    static ONE_LINE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _held = ONE_LINE_AT_A_TIME.lock();
    let _ = writeln!(Serial, "{text}");
}

/// The port itself, without the lock. The host takes each byte at once, so there is no polling.
pub(crate) struct Serial;

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let ghcb = Cpu::current().ghcb();
        text.bytes()
            .try_for_each(|byte| ghcb.write_port(COM2, byte))
            .or(Err(fmt::Error))
    }
}
