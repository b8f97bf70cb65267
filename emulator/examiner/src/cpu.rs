//! Instructions and raw memory accesses. The examiner is a test, and names its memory by address.

use core::arch::asm;

/// Runs instructions. Gives 0, or the vector and the error code (`0xVVEEEE`) of their exception.
macro_rules! attempt {
    ($code:literal $(, $($operands:tt)*)?) => {{
        let exception: u64;
        // SAFETY: the handler changes only R14, and each caller lists what its code changes.
        unsafe {
            core::arch::asm!(
                concat!("xor r14d, r14d; lea r15, [rip + 9f];", $code, "; 9:"),
                out("r14") exception,
                out("r15") _,
                $($($operands)*)?
            )
        };
        exception
    }};
}
pub(crate) use attempt;

pub fn peek<T: Copy>(address: u64) -> T {
    // SAFETY: callers name mapped memory that holds plain data. The empty block keeps the compiler
    // from reusing an earlier read.
    unsafe {
        asm!("");
        (address as *const T).read_unaligned()
    }
}

pub fn poke<T: Copy>(address: u64, value: T) {
    // SAFETY: as for `peek`, and Rust holds no reference to that memory.
    unsafe {
        (address as *mut T).write_unaligned(value);
        asm!("");
    }
}

/// The exception that reading from `address` raises.
pub fn try_read(address: u64) -> u64 {
    attempt!("mov rax, [rax]", inout("rax") address => _)
}

/// The exception, or else the result code with CF in bit 8.
pub fn pvalidate(address: u64, size: u64, validate: bool) -> u64 {
    let result: u64;
    let exception = attempt!(
        ".byte 0xF2, 0x0F, 0x01, 0xFF; setc ah",
        inout("rax") address => result,
        in("rcx") size,
        in("rdx") u64::from(validate),
    );
    if exception == 0 { result } else { exception }
}

/// The exception, or else the result code.
pub fn rmpadjust(address: u64, size: u64, vmpl: u64, permissions: u8, flags: u64) -> u64 {
    let result: u64;
    let exception = attempt!(
        ".byte 0xF3, 0x0F, 0x01, 0xFE",
        inout("rax") address => result,
        in("rcx") size,
        in("rdx") flags | u64::from(permissions) << 8 | vmpl,
    );
    if exception == 0 { result } else { exception }
}

pub fn read_msr(msr: u32) -> u64 {
    // SAFETY: reading an MSR changes nothing.
    unsafe { x86_64::registers::model_specific::Msr::new(msr).read() }
}
