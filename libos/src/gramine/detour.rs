//! Hands a call to Gramine, perhaps with other arguments, and perhaps to come back here after it.
//!
//! What must be put back lies on the program's stack, where Gramine can read it too. So it is
//! copied by a `fork`, and is gone if a signal's handler jumps out of the call.

use syscalls::Sysno;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{clone_flags, entry};
use crate::prelude::*;

const RED_ZONE: u64 = 128;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    rip: u64,
    rsp: u64,
    arguments: [u64; 4],
    /// The watch's last mark before the call.
    mark: u64,
    /// If `hides_result` is not 0, the program gets this in place of the call's result.
    result: u64,
    hides_result: u64,
}

pub struct Detour<'a> {
    t: &'a Thread,
    frame: Frame,
    /// The first four, as Gramine is to get them.
    pub arguments: [u64; 4],
    /// The lowest address of the stack that is in use.
    floor: u64,
}

impl<'a> Detour<'a> {
    /// For the call that `t` has just made.
    pub fn new(t: &'a Thread) -> Self {
        let r = t.context.borrow().registers;
        let arguments = [r.rdi, r.rsi, r.rdx, r.r10];
        let frame = Frame {
            rip: r.rip,
            rsp: r.rsp,
            arguments,
            mark: t.kernel.snapshot.watch.last_mark().into(),
            result: 0,
            hides_result: 0,
        };
        let floor = r.rsp.wrapping_sub(RED_ZONE);
        Self {
            t,
            frame,
            arguments,
            floor,
        }
    }

    /// Makes the argument at `index` point to a copy of `bytes`.
    pub fn lend(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        self.floor = push(self.t, self.floor, bytes)?;
        self.arguments[index] = self.floor;
        Ok(())
    }

    /// Enters Gramine, and gives the call's number. It comes back if it `must`, or was changed.
    pub fn go(mut self, must: bool) -> Result {
        let (t, mut r) = (self.t, self.t.context.borrow().registers);
        r.rcx = r.rip;
        if must || self.arguments != self.frame.arguments {
            // A child with a stack of its own comes back too.
            if clone_flags(t) != 0 && r.rsi != 0 {
                let frame = Frame {
                    rsp: r.rsi,
                    ..self.frame
                };
                self.arguments[1] = push(t, r.rsi, frame.as_bytes())?;
            }
            r.rsp = push(t, self.floor, self.frame.as_bytes())?;
            r.rcx = entry::way_back().start;
            [r.rdi, r.rsi, r.rdx, r.r10] = self.arguments;
        }
        r.rip = t.gramine_entry.get();
        t.context.borrow_mut().registers = r;
        Ok(r.rax)
    }

    /// Has Gramine carry out a call that the program has not made, and then gives that `result`.
    pub fn call(mut self, call: Sysno, arguments: [u64; 2], result: u64) -> Result {
        self.t.context.borrow_mut().registers.rax = call.id() as u64;
        self.arguments[..2].copy_from_slice(&arguments);
        (self.frame.result, self.frame.hides_result) = (result, 1);
        self.go(true)
    }
}

fn push(t: &Thread, floor: u64, bytes: &[u8]) -> Result {
    let address = floor.wrapping_sub(bytes.len() as u64) & !15;
    t.memory().write_bytes(address, bytes).map(|()| address)
}

pub fn is_back(t: &Thread) -> bool {
    t.context.borrow().registers.rip == entry::way_back().end
}

/// Puts the registers back. Gives the program's result, and the watch's last mark before the call.
pub fn end(t: &Thread) -> Result<(u64, u32)> {
    let mut r = t.context.borrow().registers;
    let mut frame = Frame::new_zeroed();
    t.memory().read_into(r.rsp, frame.as_mut_bytes())?;
    let is_hidden = frame.hides_result != 0;
    let result = if is_hidden { frame.result } else { r.rdi };
    (r.rip, r.rsp) = (frame.rip, frame.rsp);
    [r.rdi, r.rsi, r.rdx, r.r10] = frame.arguments;
    t.context.borrow_mut().registers = r;
    Ok((result, frame.mark as u32))
}
