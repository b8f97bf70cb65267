//! The frame that a signal handler finds on its stack: Linux's `struct rt_sigframe`.

use wallet_libos_pal::cpu::Vectors;
use wallet_libos_pal::{COMMON, Fault, Registers};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::signal::{Action, Info};
use crate::prelude::*;

const RED_ZONE: u64 = 128;
/// RFLAGS with only interrupts enabled.
pub const INITIAL_FLAGS: u64 = 0x202;
/// The flags that a handler may change in its frame: the arithmetic ones, and DF.
const RESTORED_FLAGS: u64 = 0xcd5;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    return_address: u64,
    // The `ucontext_t` starts here.
    flags: u64,
    link: u64,
    stack: [u64; 3],
    registers: [u64; 18],
    selectors: u64,
    error: u64,
    vector: u64,
    old_mask: u64,
    fault_address: u64,
    vectors: u64,
    reserved: [u64; 8],
    mask: u64,
    info: [u64; 16],
}

/// The registers in the order of `struct sigcontext`.
#[rustfmt::skip]
fn in_frame_order(r: &mut Registers) -> [&mut u64; 18] {
    [
        &mut r.r8, &mut r.r9, &mut r.r10, &mut r.r11, &mut r.r12, &mut r.r13, &mut r.r14, &mut r.r15,
        &mut r.rdi, &mut r.rsi, &mut r.rbp, &mut r.rbx, &mut r.rdx, &mut r.rax, &mut r.rcx,
        &mut r.rsp, &mut r.rip, &mut r.rflags,
    ]
}

/// What `sigaltstack` sets. A size of 0 disables it.
#[derive(Clone, Copy, Default)]
pub struct AlternateStack {
    pub start: u64,
    pub size: u64,
}

impl AlternateStack {
    pub fn holds(self, rsp: u64) -> bool {
        rsp > self.start && rsp - self.start <= self.size
    }

    /// As a `stack_t`.
    pub fn encode(self, rsp: u64) -> [u64; 3] {
        let flags = match self.size {
            0 => linux::SS_DISABLE,
            _ if self.holds(rsp) => linux::SS_ONSTACK,
            _ => 0,
        };
        [self.start, flags.into(), self.size]
    }
}

/// Saves the running thread's state on its stack, and points it at the handler.
pub fn enter_handler(thread: &Thread, info: Info, action: Action, fault: Fault) -> Result<()> {
    ensure(action.handler < COMMON.end, EFAULT)?;
    let mut context = thread.context.borrow_mut();
    let (rsp, alternate) = (context.registers.rsp, thread.alternate_stack.get());
    let top = if action.has(linux::SA_ONSTACK) && alternate.size != 0 && !alternate.holds(rsp) {
        alternate.start.wrapping_add(alternate.size)
    } else {
        rsp.wrapping_sub(RED_ZONE)
    };
    let vectors = top.wrapping_sub(Vectors::SIZE as u64) & !63;
    // Aligned as just after a call.
    let address = (vectors.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
    let mask = thread.saved_mask.take().unwrap_or(thread.mask.get());
    let frame = Frame {
        return_address: action.restorer,
        stack: alternate.encode(rsp),
        registers: in_frame_order(&mut context.registers).map(|register| *register),
        error: fault.error,
        vector: fault.vector,
        old_mask: mask,
        fault_address: fault.address,
        vectors,
        mask,
        info: info.encode(),
        ..Frame::new_zeroed()
    };
    thread.write(vectors, Vectors::export(&context))?;
    thread.memory().write_bytes(address, frame.as_bytes())?;
    Vectors::initial().load();
    context.registers = Registers {
        rax: 0,
        rdi: info.number.into(),
        rsi: address + core::mem::offset_of!(Frame, info) as u64,
        rdx: address + core::mem::offset_of!(Frame, flags) as u64,
        rip: action.handler,
        rsp: address,
        rflags: INITIAL_FLAGS,
        ..context.registers
    };
    Ok(())
}

/// Restores the running thread from the frame of the handler that has just returned. Gives RAX.
pub fn leave_handler(thread: &Thread) -> Result {
    let mut context = thread.context.borrow_mut();
    let mut frame = Frame::new_zeroed();
    thread
        .memory()
        .read_into(context.registers.rsp.wrapping_sub(8), frame.as_mut_bytes())?;
    if let Some(area) = thread.read_optional(frame.vectors)? {
        Vectors::import(area, &mut context);
    }
    let registers = &mut context.registers;
    for (register, saved) in in_frame_order(registers).into_iter().zip(frame.registers) {
        *register = saved;
    }
    registers.rflags = registers.rflags & RESTORED_FLAGS | INITIAL_FLAGS;
    // Returning to an address that is not canonical would fault in the LibOS.
    ensure(registers.rip < COMMON.end, EFAULT)?;
    thread.set_mask(frame.mask);
    Ok(registers.rax)
}
