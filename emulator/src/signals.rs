//! Kicks, alarms and the clock.
//!
//! The guest owns the APICs' vectors and timers, so a kick is an NMI, and an alarm is an HPET
//! timer that sends one.

use core::arch::asm;

use spin::Mutex;
use wallet_emulator_core::MAX_CPUS;
use wallet_emulator_core::host::Host;
use wallet_emulator_core::host::reserved::HPET;

use crate::pc::Pc;

const APIC: u64 = 0xFEE0_0000;
const ID: u64 = APIC + 0x20;
const COMMAND_LOW: u64 = APIC + 0x300;
const COMMAND_HIGH: u64 = APIC + 0x310;
const NMI: u64 = 0x400;
const INIT: u64 = 0x4500;
const STARTUP: u64 = 0x4600;

const HPET_CONFIGURATION: u64 = HPET.start + 0x10;
const HPET_COUNTER: u64 = HPET.start + 0xF0;
/// Nanoseconds in a tick of QEMU's HPET.
const TICK: u64 = 10;
/// The most timers that QEMU's HPET can have.
const TIMERS: usize = 24;

unsafe extern "C" {
    /// Lets an NMI in, and returns after one.
    safe fn wait_for_nmi();
}

/// Starts the clock.
pub fn init() {
    Pc.device_write(HPET_CONFIGURATION, 4, 1);
}

pub fn set_apic_id(id: usize) {
    Pc.device_write(ID, 4, (id as u64) << 24);
}

/// Starts a CPU in real mode at the page `entry`.
pub fn start_cpu(cpu: usize, entry: u64) {
    send(cpu, INIT);
    send(cpu, STARTUP | entry >> 12);
}

pub fn kick(cpu: usize) {
    send(cpu, NMI);
}

fn send(cpu: usize, command: u64) {
    // The guest may be between its own two writes.
    let guest_destination = Pc.device_read(COMMAND_HIGH, 4);
    Pc.device_write(COMMAND_HIGH, 4, (cpu as u64) << 24);
    Pc.device_write(COMMAND_LOW, 4, command);
    Pc.device_write(COMMAND_HIGH, 4, guest_destination);
}

pub fn sleep() {
    wait_for_nmi();
}

/// Takes the NMI that caused an exit, which would else cause the next one too.
pub fn consume_kick() {
    // SAFETY: IF is clear, so only an NMI arrives. Its handler changes nothing, and the block may
    // use the stack.
    unsafe { asm!("stgi", "nop", "clgi") };
}

pub fn now() -> u64 {
    // The counter is read in halves.
    loop {
        let high = Pc.device_read(HPET_COUNTER + 4, 4);
        let low = Pc.device_read(HPET_COUNTER, 4);
        if Pc.device_read(HPET_COUNTER + 4, 4) == high {
            return (high << 32 | low) * TICK;
        }
    }
}

/// Each timer serves the earliest alarm of the CPUs that share it.
pub fn set_alarm(cpu: usize, deadline: Option<u64>) {
    static ALARMS: Mutex<[Option<u64>; MAX_CPUS]> = Mutex::new([None; MAX_CPUS]);
    let mut alarms = ALARMS.lock();
    alarms[cpu] = deadline;
    let sharing = (cpu % TIMERS..MAX_CPUS).step_by(TIMERS);
    if let Some((deadline, cpu)) = sharing.filter_map(|cpu| Some((alarms[cpu]?, cpu))).min() {
        start_timer(cpu, deadline);
    }
}

fn start_timer(cpu: usize, deadline: u64) {
    const ENABLED_BY_MESSAGE: u64 = 1 << 2 | 1 << 14;
    let timer = HPET.start + 0x100 + 0x20 * (cpu % TIMERS) as u64;
    let ticks = deadline.div_ceil(TICK);
    for (register, value) in [
        (0x00, 0),
        (0x08, ticks & 0xFFFF_FFFF),
        (0x0C, ticks >> 32),
        (0x10, NMI),
        (0x14, APIC | (cpu as u64) << 12),
        (0x00, ENABLED_BY_MESSAGE),
    ] {
        Pc.device_write(timer + register, 4, value);
    }
}
