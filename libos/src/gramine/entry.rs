//! The way into Gramine: with the return address in RCX, a jump to the pointer at GS:24.
//!
//! Gramine's glibc and vDSO make each call in that way. The pointer is bent to a few instructions
//! here, which send the calls in [`ASKED`] through the LibOS and all others straight on.

#![allow(unsafe_code)]

use core::arch::global_asm;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use syscalls::Sysno;
use wallet_libos_pal::cpu::Bases;

use super::{clocks, ids};
use crate::prelude::*;

const POINTER: u64 = 24;
const CALLS: usize = 512;

/// A bit for each call that the LibOS must always see.
static ASKED: [u64; CALLS / 64] = {
    let own = [Sysno::clone, Sysno::fork];
    let lists = [&own, clocks::CALLS, ids::CALLS];
    let (mut bits, mut list) = ([0; _], 0);
    while list < lists.len() {
        let mut index = 0;
        while index < lists[list].len() {
            let number = lists[list][index].id() as usize;
            bits[number / 64] |= 1 << (number % 64);
            index += 1;
        }
        list += 1;
    }
    bits
};
/// Until the function's snapshot is sealed the LibOS sees every call, for the watch.
static IS_SEALED: AtomicBool = AtomicBool::new(false);
/// Gramine's own entry, in the process that is running.
static ENTRY: AtomicU64 = AtomicU64::new(0);
/// The return address of the call that is on its way here. No tick interrupts the common region.
static CALLER: AtomicU64 = AtomicU64::new(0);

global_asm!(
    ".global gramine_enter, gramine_asked, gramine_return, gramine_returned",
    ".hidden gramine_enter, gramine_asked, gramine_return, gramine_returned",
    "gramine_enter:",
    "    cmp rax, {calls}",
    "    jae 2f",
    "    cmp byte ptr [rip + {is_sealed}], 0",
    "    je 3f",
    "    bt [rip + {asked}], rax",
    "    jc 3f",
    "2:  jmp [rip + {entry}]",
    "3:  mov [rip + {caller}], rcx",
    "    syscall",
    "gramine_asked:",
    "    ud2",
    // The gate would take a large result for a call of its own.
    "gramine_return:",
    "    mov rdi, rax",
    "    mov eax, {any}",
    "    syscall",
    "gramine_returned:",
    "    ud2",
    calls = const CALLS,
    any = const Sysno::restart_syscall.id(),
    is_sealed = sym IS_SEALED,
    asked = sym ASKED,
    entry = sym ENTRY,
    caller = sym CALLER,
);

// SAFETY: these are the labels above, of which only the addresses are taken.
unsafe extern "C" {
    safe static gramine_enter: u8;
    safe static gramine_asked: u8;
    safe static gramine_return: u8;
    safe static gramine_returned: u8;
}

/// The addresses of the code that brings a call's result to the LibOS in RDI, and of its end.
pub fn way_back() -> Range<u64> {
    &raw const gramine_return as u64..&raw const gramine_returned as u64
}

/// Bends the pointer of the running thread, whose GS base is `base`, unless that is done.
pub fn adopt(t: &Thread, base: u64) -> Result<()> {
    let (entry, own) = (t.read(base + POINTER)?, &raw const gramine_enter as u64);
    if entry != own && entry != 0 {
        t.write(base + POINTER, own)?;
        t.gramine_entry.set(entry);
        resume(t);
    }
    Ok(())
}

/// To be called when `t` gets the processor.
pub fn resume(t: &Thread) {
    if t.gramine_entry.get() != 0 {
        ENTRY.store(t.gramine_entry.get(), Relaxed);
    }
}

/// Makes a call that has come by the pointer look like one that has come by a `syscall`.
pub fn arrive(t: &Thread) -> Result<()> {
    IS_SEALED.store(t.kernel.request.is_sealed(), Relaxed);
    let registers = &mut t.context.borrow_mut().registers;
    if registers.rip == &raw const gramine_asked as u64 {
        registers.rip = CALLER.load(Relaxed);
    } else if t.gramine_entry.get() == 0 {
        adopt(t, Bases::current().gs)?;
    }
    Ok(())
}
