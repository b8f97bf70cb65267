//! Acts on a thread's signals before it runs, and turns its exceptions into signals.

use linux::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
use wallet_libos_pal::Fault;

use super::frame;
use super::signal::{Action, DEFAULT, IGNORE, Info, STOPPING, bit};
use crate::prelude::*;

/// The length of the `syscall` instruction.
const SYSCALL_LENGTH: u64 = 2;

/// Gets a thread ready to go back to its program, and tells whether it still can.
pub fn prepare_to_run(thread: &Thread) -> bool {
    let process = &thread.process;
    while !thread.exited.get() && !process.stopped.get() {
        let due = thread.due_signals();
        let Some(info) = (due != 0).then(|| thread.take_signal(due)).flatten() else {
            if let Some(mask) = thread.saved_mask.take() {
                thread.set_mask(mask);
                continue;
            }
            settle_call(thread, true);
            return true;
        };
        match process.action(info.number) {
            action if action.ignores(info.number) => {}
            action if action.handler != DEFAULT => handle(thread, info, action, Fault::default()),
            _ if bit(info.number) & STOPPING != 0 => process.set_stopped(Some(info.number)),
            _ => process.exit(info.number),
        }
    }
    false
}

/// Starts an interrupted call again, or makes it fail.
fn settle_call(thread: &Thread, restart: bool) {
    if thread.interrupted.take() {
        let registers = &mut thread.context.borrow_mut().registers;
        if restart {
            registers.rip = registers.rip.wrapping_sub(SYSCALL_LENGTH);
        } else {
            registers.rax = EINTR.negated();
        }
    }
}

fn handle(thread: &Thread, info: Info, action: Action, fault: Fault) {
    settle_call(thread, action.has(linux::SA_RESTART));
    if frame::enter_handler(thread, info, action, fault).is_err() {
        return thread.process.exit(SIGSEGV);
    }
    let own = if action.has(linux::SA_NODEFER) {
        0
    } else {
        bit(info.number)
    };
    thread.set_mask(thread.mask.get() | action.mask | own);
    if action.has(linux::SA_RESETHAND) {
        thread.process.set_action(info.number, Action::default());
    }
}

pub fn fault(thread: &Thread, fault: Fault) {
    let rip = thread.context.borrow().registers.rip;
    let mapped = || {
        thread
            .memory()
            .is_mapped(fault.address..fault.address.saturating_add(1))
    };
    let (number, code, source) = match fault.vector {
        0 => (SIGFPE, linux::FPE_INTDIV, rip),
        1 => (SIGTRAP, linux::TRAP_TRACE, rip),
        3 => (SIGTRAP, linux::SI_KERNEL, 0),
        6 => (SIGILL, linux::ILL_ILLOPN, rip),
        14 if mapped() => (SIGSEGV, linux::SEGV_ACCERR, fault.address),
        14 => (SIGSEGV, linux::SEGV_MAPERR, fault.address),
        16 | 19 => (SIGFPE, linux::FPE_FLTINV, rip),
        17 => (SIGBUS, linux::BUS_ADRALN, 0),
        _ => (SIGSEGV, linux::SI_KERNEL, 0),
    };
    let info = Info {
        number,
        code: code as i32,
        source,
        ..Info::default()
    };
    if !force(thread, info, fault) {
        thread.kernel.request.note(format_args!(
            "process {} had exception {} at {rip:#x}, address {:#x}",
            thread.process.id.get(),
            fault.vector,
            fault.address
        ));
        thread.process.exit(number);
    }
}

/// Enters the handler of a signal that an instruction has raised, and tells whether there is one.
/// The instruction cannot be carried out, so blocking or ignoring the signal does not help.
pub fn force(thread: &Thread, info: Info, fault: Fault) -> bool {
    let action = thread.process.action(info.number);
    let caught =
        !matches!(action.handler, DEFAULT | IGNORE) && thread.mask.get() & bit(info.number) == 0;
    if caught {
        handle(thread, info, action, fault);
    }
    caught
}
