//! The files of /proc that describe the whole trustlet.

use wallet_libos_pal::cpu;

use super::{TICK, line};
use crate::fs::{FUNCTION_DEVICE, IMAGE_DEVICE, SYSTEM_DEVICE, TMP_DEVICE};
use crate::kernel::NOMINAL_MEMORY;
use crate::prelude::*;

/// Each one's device, source, place, type and access.
const MOUNTS: [(u64, &str, &str, &str, &str); 6] = [
    (IMAGE_DEVICE, "image", "/", "wallet", "ro"),
    (FUNCTION_DEVICE, "function", "/function", "wallet", "ro"),
    (SYSTEM_DEVICE, "proc", "/proc", "proc", "ro"),
    (SYSTEM_DEVICE, "sysfs", "/sys", "sysfs", "ro"),
    (TMP_DEVICE, "tmpfs", "/tmp", "tmpfs", "rw"),
    (TMP_DEVICE, "tmpfs", "/dev/shm", "tmpfs", "rw"),
];

pub fn mounts(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    let describe =
        |(_, source, place, kind, access)| format!("{source} {place} {kind} {access} 0 0\n");
    Ok(MOUNTS.map(describe).concat().into())
}

pub fn mountinfo(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    let lines = (1..)
        .zip(MOUNTS)
        .map(|(id, (device, source, place, kind, access))| {
            format!("{id} 1 0:{device} / {place} {access} - {kind} {source} {access}\n")
        });
    Ok(lines.collect::<String>().into())
}

pub fn meminfo(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    let whole = "MemTotal MemFree MemAvailable".split(' ');
    let none = "Buffers Cached SwapCached Active Inactive Active(file) Inactive(file) SwapTotal \
        SwapFree Dirty Writeback AnonPages Mapped Shmem Slab SReclaimable Committed_AS";
    let sizes = whole.map(|name| (name, NOMINAL_MEMORY >> 10));
    let sizes = sizes.chain(none.split(' ').map(|name| (name, 0)));
    let lines = sizes.map(|(name, size)| format!("{name}: {size} kB\n"));
    Ok(lines.collect::<String>().into())
}

pub fn vmstat(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    line(format_args!(
        "nr_free_pages {}\npgpgin 0\npgpgout 0\npswpin 0\npswpout 0\npgfault 0\npgmajfault 0\noom_kill 0",
        NOMINAL_MEMORY / PAGE_SIZE
    ))
}

fn running(kernel: &Kernel) -> usize {
    kernel.threads_where(|thread| !thread.is_blocked()).len()
}

pub fn loadavg(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let threads = kernel.threads_where(|_| true);
    let newest = threads.iter().map(|thread| thread.id.get()).max();
    line(format_args!(
        "0.00 0.00 0.00 {}/{} {}",
        running(kernel),
        threads.len(),
        newest.unwrap_or(0)
    ))
}

pub fn stat(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let (now, idle) = (kernel.clock.now(), kernel.scheduler.idle_time.get());
    let times = format!("{} 0 0 {} 0 0 0 0 0 0", (now - idle) / TICK, idle / TICK);
    let booted = kernel.clock.unix().saturating_sub(now) / SECOND;
    line(format_args!(
        "cpu  {times}\ncpu0 {times}\nintr 0\nctxt {}\nbtime {booted}\nprocesses {}\n\
         procs_running {}\nprocs_blocked 0\nsoftirq 0",
        kernel.scheduler.turns.get(),
        kernel.processes.borrow().len(),
        running(kernel)
    ))
}

pub fn uptime(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let seconds = |time| format!("{}.{:02}", time / SECOND, time % SECOND / TICK);
    let times = [kernel.clock.now(), kernel.scheduler.idle_time.get()];
    line(times.map(seconds).join(" "))
}

/// One of version 4 (RFC 9562).
fn random_uuid() -> Vec<u8> {
    let mut bytes = [0; 16];
    cpu::fill_random(&mut bytes);
    bytes[6] = bytes[6] & 0xf | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let mut text = format!("{:032x}\n", u128::from_be_bytes(bytes));
    for place in [20, 16, 12, 8] {
        text.insert(place, '-');
    }
    text.into()
}

pub fn uuid(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    kernel
        .snapshot
        .watch
        .draw(&kernel.scheduler.current(), 16, 0);
    Ok(random_uuid())
}

/// Programs take it for the same in all processes of a machine, so a snapshot may repeat it.
pub fn boot_id(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    Ok(kernel.boot_id.get_or_init(random_uuid).clone())
}
