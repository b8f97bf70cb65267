//! The log, the control channel's UART and the way out of QEMU.

use core::fmt::{self, Arguments, Write};

use spin::Mutex;
use wallet_emulator_core::host::Host;
use wallet_emulator_core::host::reserved::{CONTROL_PORTS, EXIT_PORT, LOG_PORT};

use crate::pc::Pc;

const DATA: u16 = CONTROL_PORTS.start;
const FIFO_CONTROL: u16 = DATA + 2;
const LINE_STATUS: u16 = DATA + 5;
const DATA_READY: u32 = 1 << 0;

/// Keeps the lines of different CPUs apart.
static LOG: Mutex<Port> = Mutex::new(Port(LOG_PORT));

struct Port(u16);

impl Write for Port {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes()
            .for_each(|byte| Pc.port_write(self.0, 1, byte.into()));
        Ok(())
    }
}

pub fn init() {
    /// QEMU then hands over 14 bytes at a time.
    const FIFO_ENABLED: u32 = 0xC1;
    Pc.port_write(FIFO_CONTROL, 1, FIFO_ENABLED);
}

pub fn log(line: Arguments) {
    let _ = writeln!(LOG.lock(), "{line}");
}

/// QEMU exits with status 3.
pub fn stop(reason: Arguments) -> ! {
    // The lock is kept, so that this line is the last.
    let mut log = LOG.lock();
    let _ = writeln!(log, "stopped: {reason}");
    loop {
        Pc.port_write(EXIT_PORT, 1, 1);
    }
}

pub fn receive() -> Option<u8> {
    (Pc.port_read(LINE_STATUS, 1) & DATA_READY != 0).then(|| Pc.port_read(DATA, 1) as u8)
}

pub fn reply(line: Arguments) {
    let _ = writeln!(Port(DATA), "{line}");
}
