//! `futex`. No program runs while the LibOS does, so a plain read of the word is atomic.

use super::time;
use crate::prelude::*;
use crate::task::FutexWait;

const ANY: u32 = linux::FUTEX_BITSET_MATCH_ANY;

pub async fn futex(
    t: &Thread,
    address: u64,
    operation: u32,
    value: u32,
    fourth: u64,
    other: u64,
    last: u32,
) -> Result {
    ensure(address.is_multiple_of(4), EINVAL)?;
    match operation & !(linux::FUTEX_PRIVATE_FLAG | linux::FUTEX_CLOCK_REALTIME) {
        linux::FUTEX_WAIT => wait(t, address, value, ANY, time::deadline(t, fourth)?).await,
        linux::FUTEX_WAIT_BITSET => {
            let given = t
                .read_optional(fourth)?
                .map(|given| time::decode(given, time::NANO))
                .transpose()?;
            let unix = operation & linux::FUTEX_CLOCK_REALTIME != 0;
            let deadline = given.map_or(NEVER, |time| {
                if unix {
                    t.kernel.clock.when(time)
                } else {
                    time
                }
            });
            wait(t, address, value, last, deadline).await
        }
        linux::FUTEX_WAKE => Ok(t.wake_futex(address, ANY, value as usize)),
        linux::FUTEX_WAKE_BITSET => Ok(t.wake_futex(address, last, value as usize)),
        command @ (linux::FUTEX_REQUEUE | linux::FUTEX_CMP_REQUEUE) => {
            ensure(
                command == linux::FUTEX_REQUEUE || t.read::<u32>(address)? == last,
                EAGAIN,
            )?;
            let woken = t.wake_futex(address, ANY, value as usize);
            let moved = t.futex_waiters(address, ANY, fourth as u32 as usize);
            for waiter in &moved {
                waiter.futex.update(|wait| {
                    wait.map(|wait| FutexWait {
                        address: other,
                        ..wait
                    })
                });
            }
            Ok(woken + moved.len() as u64)
        }
        _ => Err(ENOSYS),
    }
}

async fn wait(t: &Thread, address: u64, expected: u32, bits: u32, deadline: u64) -> Result {
    ensure(bits != 0, EINVAL)?;
    ensure(t.read::<u32>(address)? == expected, EAGAIN)?;
    t.futex.set(Some(FutexWait {
        address,
        bits,
        ticket: t.kernel.serial(),
    }));
    let woken = t
        .until(deadline, || t.futex.get().is_none().then_some(0))
        .await;
    t.futex.set(None);
    if deadline == NEVER {
        woken
    } else {
        woken.map_err(never_restart)
    }
}
