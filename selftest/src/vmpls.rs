//! The checks that need a less privileged VMPL, most of them on another vCPU.

use alloc::format;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};

use wallet_abi::snp::rmp::permission::{ALL, NONE};
use wallet_snp::cpu;
use wallet_svsm::layout::MAX_CPUS;
use wallet_svsm::{GUEST_VMPL, TRUSTLET_VMPL};
use wallet_vmpl0::panic::OrEnd;
use wallet_vmpl0::{Cpu, Machine};

use crate::lower::{Lower, Order};
use crate::{Finding, SECOND, wait};

const FLUSH_TRIES: usize = 8;

/// For each vCPU, the VMPL that it is to run. With 0 it halts.
static WANTED: [AtomicU8; MAX_CPUS] = [const { AtomicU8::new(0) }; MAX_CPUS];
static STARTED: AtomicUsize = AtomicUsize::new(0);

fn wanted(index: usize) -> &'static AtomicU8 {
    WANTED
        .get(index)
        .ok_or(index)
        .or_end("there is no such vCPU")
}

/// The programs on one of the other vCPUs, of which the one at VMPL-2 runs between the checks.
pub struct Other {
    index: usize,
    trustlet: Lower,
    guest: Lower,
}

impl Other {
    /// Has the program at `vmpl` run in place of the other one.
    fn run(&self, vmpl: u8) -> Result<&Lower, &'static str> {
        let (next, last) = match vmpl {
            GUEST_VMPL => (&self.guest, &self.trustlet),
            _ => (&self.trustlet, &self.guest),
        };
        next.order(Order::Count);
        wanted(self.index).store(vmpl, SeqCst);
        last.order(Order::Leave);
        next.runs()
            .then_some(next)
            .ok_or("the host did not run the VMPL")
    }
}

extern "sysv64" fn other_main() -> ! {
    let cpu = Cpu::initialise();
    STARTED.fetch_add(1, SeqCst);
    loop {
        match wanted(cpu.index()).load(SeqCst) {
            0 => cpu::halt(),
            vmpl => cpu.run_vmpl(vmpl),
        }
    }
}

/// A program at VMPL-2 of this vCPU, which comes back at once.
pub fn passing_guest(machine: &Machine, cpu: Cpu) -> Lower {
    let guest = Lower::new(cpu, machine.apic_id(cpu.index()), GUEST_VMPL);
    guest.order(Order::Leave);
    cpu.ghcb()
        .register_vmsa(guest.target)
        .or_end("the host refused a VMSA");
    guest
}

/// The host runs that program and not the gate, whose EFER.SVME is clear.
pub fn switch_past_gate(cpu: Cpu, guest: &Lower) -> Finding {
    let before = guest.count();
    let ran = wait(SECOND, || {
        cpu.run_vmpl(GUEST_VMPL);
        guest.count() != before
    });
    // That program has overwritten its GHCB MSR. If ours went with it, this is never logged.
    ran.then(|| "VMPL-2 ran and came back".into())
        .ok_or("VMPL-2 did not run".into())
}

/// Each other vCPU starts at VMPL-0 and halts, and AP creation for VMPL-2 wakes it.
pub fn start(machine: &Machine, cpu: Cpu, others: &mut Vec<Other>) -> Finding {
    for (index, &apic_id) in machine.apic_ids().iter().enumerate().skip(1) {
        machine.start_cpu(cpu, index, other_main);
        if !wait(10 * SECOND, || STARTED.load(SeqCst) == index) {
            return Err(format!("vCPU {index} did not start"));
        }
        let [trustlet, guest] =
            [TRUSTLET_VMPL, GUEST_VMPL].map(|vmpl| Lower::new(cpu, apic_id, vmpl));
        // Time for it to halt.
        wait(SECOND / 5, || false);
        cpu.ghcb()
            .register_vmsa(trustlet.target)
            .or_end("the host refused a VMSA");
        wanted(index).store(GUEST_VMPL, SeqCst);
        cpu.ghcb()
            .start_vcpu(guest.target)
            .or_end("the host refused a VMSA");
        if !guest.runs() {
            return Err(format!("the halted VMPL-0 of vCPU {index} was not woken"));
        }
        others.push(Other {
            index,
            trustlet,
            guest,
        });
    }
    Ok(format!("{} vCPUs started", others.len() + 1))
}

/// After a flush, neither VMPL can use a revoked permission on any other vCPU.
pub fn flush(others: &[Other]) -> Finding {
    let mut findings = Vec::new();
    for vmpl in [TRUSTLET_VMPL, GUEST_VMPL] {
        let mut needed = true;
        for other in others {
            let lower = other.run(vmpl)?;
            // An exit may end the permission first, and then the flush has shown nothing.
            let mut lasted = false;
            for _ in 0..FLUSH_TRIES {
                lasted = revoke_and_flush(lower).ok_or(format!(
                    "VMPL-{vmpl} of vCPU {} still wrote the page",
                    other.index
                ))?;
                if lasted || !lower.runs() {
                    break;
                }
            }
            needed &= lasted;
        }
        findings.push(match needed {
            true => format!("the flush ended VMPL-{vmpl}'s access"),
            false => format!("VMPL-{vmpl}'s ended even before it, in {FLUSH_TRIES} tries"),
        });
    }
    Ok(findings.join("; "))
}

/// Whether a revoked permission lasted until the flush. `None` if it lasted longer.
fn revoke_and_flush(lower: &Lower) -> Option<bool> {
    lower.allow(NONE);
    let lasted = lower.advances(SECOND / 20);
    cpu::flush_all_tlbs();
    let kept = lower.advances(SECOND / 3);
    lower.allow(ALL);
    (!kept).then_some(lasted)
}

/// A write to a running VMSA takes effect only once that has stopped, so the program sees it.
pub fn write_running_vmsa(other: &Other) -> Finding {
    let lower = other.run(GUEST_VMPL)?;
    lower.order(Order::CountAndExit);
    for value in 0x100..0x110 {
        lower.set_ebx(value);
        // The second round is one that started after the write.
        if !(lower.runs() && lower.runs()) {
            return Err("the VMSA stopped running".into());
        }
        if lower.shown() != value {
            return Err("the VMSA ran on with its old registers".into());
        }
    }
    Ok("each write waited for the VMSA to stop".into())
}

/// A halted VMSA is not in use, so that it can be deleted.
pub fn halt(other: &Other) -> Finding {
    let lower = other.run(TRUSTLET_VMPL)?;
    lower.order(Order::Halt);
    if !wait(10 * SECOND, || lower.shown() == Order::Halt as u32) {
        return Err("the program did not halt".into());
    }
    // Any exit frees a VMSA for a moment, so it must be found free many times in a row.
    let free = || (0..100).all(|_| lower.set_vmsa(true).is_ok());
    match wait(3 * SECOND, free) && lower.set_vmsa(false).is_ok() {
        true => Ok("a halted VMSA could be deleted".into()),
        false => Err("a halted VMSA stayed in use".into()),
    }
}
