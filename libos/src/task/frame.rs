//! The frame that a signal handler finds on its stack: Linux's `struct rt_sigframe`.

use wallet_libos_pal::cpu::{Context, Vectors};
use wallet_libos_pal::{COMMON, Fault, Registers};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::signal::{Action, Info};
use crate::prelude::*;

const RED_ZONE: u64 = 128;
/// RFLAGS with only interrupts enabled.
pub const INITIAL_FLAGS: u64 = 0x202;
/// The flags that a handler may change in its frame: the arithmetic ones, and DF.
const RESTORED_FLAGS: u64 = 0xcd5;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
/// CS, GS, FS and SS, as a 64-bit program has them on Linux.
const SELECTORS: u64 = 0x33 | 0x2b << 48;

/// The part of the vector registers' area that FXSAVE knows. XSAVE's header follows.
const LEGACY_SIZE: usize = 512;
const HEADER_SIZE: usize = 64;
/// Where in that part [`Extension`] is.
const EXTENSION: usize = 464;
/// `FP_XSTATE_MAGIC1`, and `FP_XSTATE_MAGIC2`, which follows the area. A program that misses
/// either takes the area for FXSAVE's, and so loses the upper halves of the AVX registers.
const MAGIC: [u32; 2] = [0x4650_5853, 0x4650_5845];

/// Linux's `struct _fpx_sw_bytes`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Extension {
    magic: u32,
    size_with_magic: u32,
    components: u64,
    size: u32,
    padding: [u32; 7],
}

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

fn write_vectors(thread: &Thread, address: u64, context: &Context) -> Result {
    let layout = thread.kernel.vectors;
    let extension = Extension {
        magic: MAGIC[0],
        size_with_magic: layout.size as u32 + 4,
        components: layout.components.into(),
        size: layout.size as u32,
        padding: [0; 7],
    };
    let mut area = Vectors::export(context);
    area[EXTENSION..LEGACY_SIZE].copy_from_slice(extension.as_bytes());
    thread.memory().write_bytes(address, &area[..layout.size])?;
    thread.write(address + layout.size as u64, MAGIC[1])
}

/// Reads only as much as the area says that it has, since a handler may have put its own there.
fn read_vectors(thread: &Thread, address: u64) -> Result<[u8; Vectors::SIZE]> {
    let (memory, mut area) = (thread.memory(), [0; Vectors::SIZE]);
    memory.read_into(address, &mut area[..LEGACY_SIZE])?;
    let mut extension = Extension::new_zeroed();
    extension
        .as_mut_bytes()
        .copy_from_slice(&area[EXTENSION..LEGACY_SIZE]);
    let size = extension.size as usize;
    if extension.magic == MAGIC[0]
        && (LEGACY_SIZE + HEADER_SIZE..=extension.size_with_magic as usize).contains(&size)
        && thread.read::<u32>(address + size as u64)? == MAGIC[1]
    {
        let rest = &mut area[LEGACY_SIZE..size.min(thread.kernel.vectors.size)];
        memory.read_into(address + LEGACY_SIZE as u64, rest)?;
        area[LEGACY_SIZE] &= extension.components as u8;
    } else {
        // Only x87 and SSE are restored.
        area[LEGACY_SIZE] = 3;
    }
    Ok(area)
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
    let vectors = top.wrapping_sub(thread.kernel.vectors.size as u64 + 4) & !63;
    // Aligned as just after a call.
    let address = (vectors.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
    let mask = thread.saved_mask.take().unwrap_or(thread.mask.get());
    let frame = Frame {
        return_address: action.restorer,
        flags: CONTEXT_FLAGS,
        stack: alternate.encode(rsp),
        registers: in_frame_order(&mut context.registers).map(|register| *register),
        selectors: SELECTORS,
        error: fault.error,
        vector: fault.vector,
        old_mask: mask,
        fault_address: fault.address,
        vectors,
        mask,
        info: info.encode(),
        ..Frame::new_zeroed()
    };
    write_vectors(thread, vectors, &context)?;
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
    if frame.vectors != 0 {
        Vectors::import(read_vectors(thread, frame.vectors)?, &mut context);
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
