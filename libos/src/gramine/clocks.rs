//! Gramine has only the wall clock, which jumps at a snapshot. The others come from the LibOS.

use syscalls::Sysno;
use zerocopy::IntoBytes;

use super::Detour;
use crate::calls::time::{NANO, decode, encode};
use crate::prelude::*;

pub const CALLS: &[Sysno] = &[
    Sysno::clock_gettime,
    Sysno::clock_nanosleep,
    Sysno::futex,
    Sysno::getrusage,
    Sysno::times,
];

/// Whether the LibOS reads `clock`. A negative one holds an id that only Gramine knows.
pub fn is_ours(clock: u64) -> bool {
    let wall = [linux::CLOCK_REALTIME, linux::CLOCK_REALTIME_COARSE];
    clock as i32 >= 0 && !wall.contains(&(clock as u32))
}

/// Restates a deadline by the monotonic clock as one by the wall clock.
pub fn translate(t: &Thread, call: Sysno, detour: &mut Detour) -> Result<()> {
    let [first, second] = [0, 1].map(|index| detour.arguments[index] as u32);
    let index = match call {
        Sysno::clock_nanosleep
            if first == linux::CLOCK_MONOTONIC && second & linux::TIMER_ABSTIME != 0 =>
        {
            2
        }
        Sysno::futex if second & !linux::FUTEX_PRIVATE_FLAG == linux::FUTEX_WAIT_BITSET => 3,
        _ => return Ok(()),
    };
    let Some(given) = t.read_optional(detour.arguments[index])? else {
        return Ok(());
    };
    // Gramine drops what is less than a microsecond, which would end the wait too early.
    let deadline = decode(given, NANO)?.saturating_add(999);
    let unix = t.kernel.clock.unix_at(deadline);
    detour.lend(index, encode(unix, NANO).as_bytes())
}
