//! What the logic needs of the machine that it runs on.

use core::fmt::Arguments;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::vmcb::Context;

/// The host's memory, by host physical address.
pub trait Physical {
    fn read<T: FromBytes>(&self, address: u64) -> T;
    /// An aligned write of eight bytes is atomic.
    fn write<T: IntoBytes + Immutable + ?Sized>(&self, address: u64, value: &T);
    fn zero(&self, address: u64, length: u64);
    /// Returns when no CPU holds a translation from before the call for a VMPL in the bit mask.
    fn flush(&self, vmpls: u8);
}

/// The host's CPUs and devices. A method without a `cpu` argument acts on the calling CPU.
pub trait Host: Physical {
    /// Runs the guest, which is at `vmpl`, until its next exit.
    fn enter(&self, cpu: usize, vmpl: usize, context: &mut Context);
    /// Ends the current or else the next `enter` or `sleep` of `cpu`.
    fn kick(&self, cpu: usize);
    /// Waits for a kick.
    fn sleep(&self);
    /// Nanoseconds since the machine started.
    fn now(&self) -> u64;
    /// Kicks `cpu` at `deadline`, in place of any earlier alarm. A CPU whose alarm has gone off must
    /// set another, or `None`.
    fn set_alarm(&self, cpu: usize, deadline: Option<u64>);

    /// Reads 1, 2 or 4 bytes from a port.
    fn port_read(&self, port: u16, size: usize) -> u32;
    fn port_write(&self, port: u16, size: usize, value: u32);
    /// Reads 1, 2, 4 or 8 bytes from a memory-mapped device.
    fn device_read(&self, address: u64, size: usize) -> u64;
    fn device_write(&self, address: u64, size: usize, value: u64);
    /// EAX, EBX, ECX and EDX.
    fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4];
    fn random(&self, bytes: &mut [u8]);

    /// Adds a line to the log.
    fn log(&self, line: Arguments);
    /// Logs the reason and ends the machine.
    fn stop(&self, reason: Arguments) -> !;
    /// The next byte on the control channel, if one has come.
    fn receive(&self) -> Option<u8>;
    /// Sends a line on the control channel.
    fn reply(&self, line: Arguments);
}

/// The devices that a [`Host`] keeps for itself, and that the guest is not shown.
pub mod reserved {
    use core::ops::Range;

    /// QEMU's `isa-debugcon`.
    pub const LOG_PORT: u16 = 0xE9;
    /// QEMU's `isa-debug-exit`.
    pub const EXIT_PORT: u16 = 0xF4;
    /// The UART of the control channel.
    pub const CONTROL_PORTS: Range<u16> = 0x2E8..0x2F0;
    /// The HPET, which is the clock and the alarms.
    pub const HPET: Range<u64> = 0xFED0_0000..0xFED0_1000;
}
