//! A firmware that checks whether a host keeps the rules that the monitor depends on.
//!
//! Some of those can be tried only at VMPL-0. They are tried here, in a VM of its own that holds no
//! secret, so that the monitor needs no code for them. `wallet selftest` reads the log:
//! `selftest: start NAME`, and then `selftest: pass NAME: …` or `selftest: fail NAME: …`. If the VM
//! ends or hangs in between, that check has failed.

#![no_std]
#![no_main]

extern crate alloc;

mod lower;
mod pages;
mod trustlet;
mod vmpls;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use wallet_abi::snp::cpuid::LEAF_SEV;
use wallet_snp::cpu;
use wallet_snp::msr_protocol::{self, Reason};
use wallet_vmpl0::{Cpu, Gate, Machine, launch_pages, log};

/// What a check found, if the rule holds, or else what went wrong.
type Finding = Result<String, String>;

/// Cycles of the time stamp counter in about a second. EPYCs count 2 to 4 billion.
const SECOND: u64 = 3_000_000_000;

#[unsafe(no_mangle)]
fn firmware_main(machine: &'static Machine, cpu: Cpu) -> ! {
    check("cpuid", || cpuid(machine));
    check("invlpgb", || {
        cpu::flush_all_tlbs();
        Ok("both instructions ran".into())
    });
    check("split", || pages::split(cpu));
    check("unvalidated", || pages::adjust_unvalidated(cpu));
    // As in the monitor, the gate is known to the host before any other VMPL runs.
    let gate = Gate::new(machine, cpu);
    let guest = vmpls::passing_guest(machine, cpu);
    check("svme", || vmpls::switch_past_gate(cpu, &guest));
    let mut job = trustlet::load(machine, cpu);
    check("traps", || trustlet::traps(cpu, &gate, &guest, &mut job));
    check("timer", || trustlet::timer(cpu, &gate, &mut job));
    let mut others = Vec::new();
    if check("vcpus", || vmpls::start(machine, cpu, &mut others))
        && let Some(other) = others.first()
    {
        check("flush", || vmpls::flush(&others));
        check("running-vmsa", || vmpls::write_running_vmsa(other));
        check("halt", || vmpls::halt(other));
    }
    log::line(format_args!("selftest: done"));
    msr_protocol::terminate(Reason::Panic)
}

/// Runs and logs a check, and says whether it passed.
fn check(name: &str, run: impl FnOnce() -> Finding) -> bool {
    log::line(format_args!("selftest: start {name}"));
    let finding = run();
    match &finding {
        Ok(found) => log::line(format_args!("selftest: pass {name}: {found}")),
        Err(wrong) => log::line(format_args!("selftest: fail {name}: {wrong}")),
    }
    finding.is_ok()
}

fn cpuid(machine: &Machine) -> Finding {
    let page = launch_pages::cpuid();
    let listed = wallet_snp::cpuid::lookup(page, LEAF_SEV, 0, None)[1] & 0x3F;
    let (count, used) = (page.count, machine.c_bit.trailing_zeros());
    match listed == used {
        true => Ok(format!("{count} functions, and the C-bit is {used}")),
        false => Err(format!(
            "it has the C-bit at {listed}, and the host at {used}"
        )),
    }
}

/// Waits until `done`, for at most about so many cycles. Says whether it came to that.
fn wait(cycles: u64, mut done: impl FnMut() -> bool) -> bool {
    let start = cpu::tsc();
    while !done() {
        if cpu::tsc() - start > cycles {
            return false;
        }
        core::hint::spin_loop();
    }
    true
}

/// The bytes from one symbol to another.
///
/// # Safety
///
/// They must enclose constant data.
unsafe fn between(start: *const u8, end: *const u8) -> &'static [u8] {
    // SAFETY: the caller's promise.
    unsafe { core::slice::from_raw_parts(start, end.addr() - start.addr()) }
}
