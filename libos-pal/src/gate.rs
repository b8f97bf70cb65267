//! [`Pal`] as calls to the gate, and the entry points at which the gate comes back.

use alloc::vec::Vec;
use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::ops::Range;

use wallet_abi::image::{CHUNK_SIZE, MAX_CHUNKS};
use wallet_abi::io;
use wallet_abi::pal::{self, Event, Inputs, Op, Outcome, Span};

use crate::cpu::Context;
use crate::{Arrival, Clock, Fault, Input, Pal, Space, Trap, Verdict};

global_asm!(include_str!("switch.s"), xmm = const offset_of!(Context, xmm), fault = sym own_fault);

unsafe extern "sysv64" {
    /// Returns true after an event, whose registers are not yet in the context.
    fn pal_run(context: &mut Context) -> bool;
}

/// Defines the three entry points, and starts a zygote at `$main`, an `extern "sysv64" fn() -> !`.
///
/// The linker script must put `.pal.entries` first and define `pal_stack_top`.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        core::arch::global_asm!(
            ".pushsection .pal.entries, \"ax\"",
            ".global pal_start",
            "pal_start:",
            "lea rsp, [rip + pal_stack_top]",
            "call {main}",
            ".org 0x10",
            "jmp pal_on_syscall",
            ".org 0x20",
            "jmp pal_on_event",
            ".popsection",
            main = sym $main,
        );
    };
}

const _: () = assert!(pal::SYSCALL_ENTRY == pal::START_ENTRY + 0x10);
const _: () = assert!(pal::EVENT_ENTRY == pal::START_ENTRY + 0x20);

/// The platform of a trustlet.
pub struct Gate;

fn last_event() -> Event {
    // SAFETY: every image maps this page, and the gate writes it only while no Rust code runs.
    unsafe { (pal::EVENT_ADDRESS as *const Event).read_volatile() }
}

extern "sysv64" fn own_fault() -> ! {
    let event = last_event();
    panic!(
        "exception {} at {:#x}, address {:#x}",
        event.vector, event.registers.rip, event.address
    );
}

/// # Safety
/// The call must not change or unmap memory that Rust relies on.
unsafe fn call(op: Op, arguments: [u64; 4]) -> u64 {
    let result: u64;
    // SAFETY: the gate changes only these registers; memory is the caller's concern.
    unsafe {
        asm!(
            "syscall",
            inout("rax") op as u64 => result,
            in("rdi") arguments[0],
            in("rsi") arguments[1],
            in("rdx") arguments[2],
            in("r10") arguments[3],
            clobber_abi("sysv64"),
        );
    }
    assert!(result != pal::INVALID, "refused: {op:?} {arguments:x?}");
    result
}

/// # Safety
/// As for [`call`].
unsafe fn call_on(op: Op, range: Range<u64>, third: u64, fourth: u64) {
    if !range.is_empty() {
        // SAFETY: passed on to the caller.
        unsafe { call(op, [range.start, range.end - range.start, third, fourth]) };
    }
}

/// A call that touches no memory of Rust's: nothing of the LibOS lives in a space.
fn call_plain(op: Op, argument: u64) -> u64 {
    // SAFETY: see above.
    unsafe { call(op, [argument, 0, 0, 0]) }
}

/// Makes a call that returns with a request.
fn next_request(op: Op, argument: u64) -> Arrival {
    let mut inputs = Inputs::default();
    // SAFETY: the monitor writes one `Inputs`, for which any bytes will do.
    unsafe { call(op, [argument, &raw mut inputs as u64, 0, 0]) };
    let spans = inputs.spans.iter().take(inputs.count as usize);
    Arrival {
        inputs: spans.copied().map(Input).collect(),
        context: inputs.context,
    }
}

fn outcome_of(verdict: Verdict, output: &[u8], log: &[u8]) -> Outcome {
    Outcome {
        failed: match verdict {
            Verdict::Result => 0,
            Verdict::Failure { public } => 1 + public as u64,
        },
        output: span(output),
        log: span(log),
    }
}

fn span(bytes: &[u8]) -> Span {
    Span {
        address: bytes.as_ptr() as u64,
        length: bytes.len() as u64,
    }
}

impl Pal for Gate {
    unsafe fn map(&self, range: Range<u64>, protection: u64, offset: Option<u64>) {
        // SAFETY: passed on to the caller.
        unsafe { call_on(Op::Map, range, protection, offset.unwrap_or(pal::ZEROS)) }
    }

    unsafe fn unmap(&self, range: Range<u64>) {
        // SAFETY: passed on to the caller.
        unsafe { call_on(Op::Unmap, range, 0, 0) }
    }

    unsafe fn protect(&self, range: Range<u64>, protection: u64) {
        // SAFETY: passed on to the caller.
        unsafe { call_on(Op::Protect, range, protection, 0) }
    }

    unsafe fn relocate(&self, range: Range<u64>, destination: u64) {
        for start in range.clone().step_by(pal::MAX_MOVE as usize) {
            let part = start..range.end.min(start + pal::MAX_MOVE);
            // SAFETY: passed on to the caller.
            unsafe { call_on(Op::Move, part, destination + (start - range.start), 0) }
        }
    }

    fn create_space(&self, copy: bool) -> Option<Space> {
        let number = call_plain(Op::CreateSpace, copy.into());
        (number != pal::EXHAUSTED).then_some(Space(number))
    }

    fn switch_space(&self, space: Space) {
        call_plain(Op::SwitchSpace, space.0);
    }

    fn delete_space(&self, space: Space) {
        call_plain(Op::DeleteSpace, space.0);
    }

    fn run(&self, context: &mut Context) -> Trap {
        // SAFETY: the switch keeps the calling convention. The program could overwrite the LibOS,
        // which shares its ring, but would harm only itself.
        if !unsafe { pal_run(context) } {
            let registers = &mut context.registers;
            registers.rip = registers.rax >> 16;
            registers.rax &= 0xffff;
            (registers.rcx, registers.r11) = (registers.rip, registers.rflags);
            return Trap::Call;
        }
        let event = last_event();
        context.registers = event.registers;
        match event.vector {
            pal::TICK => Trap::Tick,
            vector => Trap::Fault(Fault {
                vector,
                error: event.error,
                address: event.address,
            }),
        }
    }

    fn clock(&self) -> Option<Clock> {
        let mut clock = Clock::default();
        // SAFETY: the gate writes one `Clock`, for which any bytes will do.
        unsafe { call(Op::Clock, [&raw mut clock as u64, 0, 0, 0]) };
        (clock.tsc_khz != 0).then_some(clock)
    }

    fn sleep(&self, nanoseconds: u64) {
        call_plain(Op::Sleep, nanoseconds);
    }

    fn relay(&self, header: io::Header, data: &[u8], room: usize) -> Option<Vec<u8>> {
        // Not zeroed, so that a short answer dirties few pages.
        let mut answer = Vec::<u8>::with_capacity(room);
        let request = io::Request {
            header,
            data: span(data),
            answer: Span {
                address: answer.as_mut_ptr() as u64,
                length: room as u64,
            },
        };
        // SAFETY: the monitor writes only the answer.
        let length = unsafe { call(Op::Io, [&raw const request as u64, 0, 0, 0]) };
        if length == io::FORBIDDEN {
            return None;
        }
        // SAFETY: it has written the answer, as far as there was room.
        unsafe { answer.set_len(room.min(length as usize)) };
        Some(answer)
    }

    fn image(&self) -> &'static [u8] {
        let longest = CHUNK_SIZE as usize * MAX_CHUNKS as usize;
        // SAFETY: these addresses are reserved for the body, which is read-only. Only an archive
        // that points past its end reaches the unmapped rest, and that ends in `own_fault`.
        unsafe { core::slice::from_raw_parts(pal::IMAGE_ADDRESS as *const u8, longest) }
    }

    fn await_function(&self) -> &'static [u8] {
        let length = call_plain(Op::Ready, 0);
        // SAFETY: the monitor has mapped that many bytes there, outside what the LibOS allocates.
        unsafe { core::slice::from_raw_parts(pal::FUNCTION_ADDRESS as *const u8, length as usize) }
    }

    fn await_request(&self) -> Arrival {
        next_request(Op::Ready, 0)
    }

    fn finish(&self, verdict: Verdict, output: &[u8], log: &[u8]) -> Arrival {
        let outcome = outcome_of(verdict, output, log);
        next_request(Op::Finish, &raw const outcome as u64)
    }

    fn fail(&self, cause: &[u8], log: &[u8]) -> ! {
        let outcome = outcome_of(Verdict::Failure { public: 0 }, cause, log);
        call_plain(Op::Finish, &raw const outcome as u64);
        unreachable!("the request went on after its end");
    }
}
