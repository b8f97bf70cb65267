//! The text of the files in /proc, in Linux's formats.

use core::arch::x86_64::__cpuid_count;

use wallet_libos_pal::{SPACE_END, prot};

use crate::kernel::{NOMINAL_MEMORY, USER};
use crate::memory::{Mapping, Plain, STACK, Sharing};
use crate::prelude::*;
use crate::task::{Process, signal};

/// The unit of processor time in /proc and in `times`.
pub const TICK: u64 = SECOND / 100;

/// A CPUID leaf, a register (EAX is 0), and the names of its bits from bit 0 on.
#[rustfmt::skip]
const FLAGS: [(u32, usize, &str); 5] = [
    (1, 3, "fpu - - - tsc - - - cx8 - - - - - - cmov - - - clflush - - - mmx fxsr sse sse2"),
    (1, 2, "pni pclmulqdq - - - - - - - ssse3 - - fma cx16 - - - - - sse4_1 sse4_2 - movbe popcnt - aes xsave - avx f16c rdrand hypervisor"),
    (7, 1, "fsgsbase - - bmi1 - avx2 - - bmi2 erms - - - - - - - - rdseed adx - - - clflushopt clwb - - - - sha_ni"),
    (0x8000_0001, 2, "lahf_lm - - - - abm sse4a"),
    (0x8000_0001, 3, "- - - - - - - - - - - syscall - - - - - - - - nx - - - - - - - - lm"),
];

fn cpuid(leaf: u32) -> [u32; 4] {
    let result = __cpuid_count(leaf, 0);
    [result.eax, result.ebx, result.ecx, result.edx]
}

pub fn cpuinfo(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    let text = |bytes: &[u8]| {
        String::from_utf8_lossy(bytes)
            .trim_matches(['\0', ' '])
            .to_owned()
    };
    let [levels, b, c, d] = cpuid(0);
    let vendor = text([b, d, c].bytes());
    let name = text([0x8000_0002, 0x8000_0003, 0x8000_0004].map(cpuid).bytes());
    let [signature, ..] = cpuid(1);
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    let model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0);
    let mut flags = Vec::new();
    for (leaf, register, names) in FLAGS {
        let bits = cpuid(leaf)[register];
        let named = names
            .split(' ')
            .enumerate()
            .filter(|(_, name)| *name != "-");
        flags.extend(
            named
                .filter(|(bit, _)| bits >> bit & 1 != 0)
                .map(|(_, name)| name),
        );
    }
    Ok(format!(
        "processor\t: 0\nvendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n\
         model name\t: {name}\nstepping\t: {}\nphysical id\t: 0\nsiblings\t: 1\ncore id\t\t: 0\n\
         cpu cores\t: 1\napicid\t\t: 0\ncpuid level\t: {levels}\nflags\t\t: {}\n\n",
        signature & 0xf,
        flags.join(" ")
    )
    .into())
}

pub fn meminfo(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    let whole = ["MemTotal", "MemFree", "MemAvailable"].map(|name| (name, NOMINAL_MEMORY >> 10));
    let none = [
        "Buffers",
        "Cached",
        "Active",
        "Inactive",
        "SwapTotal",
        "SwapFree",
        "Shmem",
    ];
    let lines = whole.into_iter().chain(none.map(|name| (name, 0)));
    Ok(lines
        .flat_map(|(name, size)| format!("{name}: {size} kB\n").into_bytes())
        .collect())
}

pub fn system_stat(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let times = format!("{} 0 0 0 0 0 0 0 0 0", kernel.clock.now() / TICK);
    let booted = kernel.clock.unix().saturating_sub(kernel.clock.now()) / SECOND;
    Ok(format!("cpu  {times}\ncpu0 {times}\nintr 0\nctxt 0\nbtime {booted}\n").into())
}

pub fn uptime(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let ticks = kernel.clock.now() / TICK;
    Ok(format!("{}.{:02} 0.00\n", ticks / 100, ticks % 100).into())
}

pub fn cmdline(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    Ok(kernel.process(id)?.program.borrow().command_line.to_vec())
}

fn mappings(process: &Process) -> Vec<(Range<u64>, Mapping)> {
    let thread = process.threads().pop();
    thread
        .map(|thread| thread.memory().mappings(0..SPACE_END))
        .unwrap_or_default()
}

pub fn maps(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for (Range { start, end }, mapping) in mappings(&*kernel.process(id)?) {
        let [r, w, x] =
            [(prot::READ, 'r'), (prot::WRITE, 'w'), (prot::EXECUTE, 'x')].map(|(bit, letter)| {
                if mapping.protection & bit != 0 {
                    letter
                } else {
                    '-'
                }
            });
        let s = if mapping.sharing == Sharing::Private {
            'p'
        } else {
            's'
        };
        let (offset, inode, name) = match &mapping.file {
            Some(file) => (start.wrapping_add(file.bias), file.inode, &*file.path),
            None if end == STACK.end => (0, 0, &b"[stack]"[..]),
            None => (0, 0, &b""[..]),
        };
        text.extend(
            format!("{start:08x}-{end:08x} {r}{w}{x}{s} {offset:08x} 00:00 {inode} ").bytes(),
        );
        text.extend(name);
        text.push(b'\n');
    }
    Ok(text)
}

/// Bytes mapped, and bytes mapped writable. Only the monitor knows which pages are resident, so
/// the second stands in for that.
pub fn sizes(process: &Process) -> (u64, u64) {
    mappings(process)
        .iter()
        .fold((0, 0), |(all, writable), (range, mapping)| {
            let size = range.end - range.start;
            (
                all + size,
                writable + size * u64::from(mapping.protection & prot::WRITE != 0),
            )
        })
}

fn state(process: &Process) -> &'static str {
    match process.status.get() {
        Some(_) => "Z (zombie)",
        None if process.stopped.get() => "T (stopped)",
        None => "R (running)",
    }
}

pub fn stat(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let process = kernel.process(id)?;
    let (size, resident) = sizes(&process);
    Ok(format!(
        "{id} ({}) {} {} {} {} 0 -1 0 0 0 0 0 {} 0 {} 0 20 0 {} 0 {} {size} {}{}\n",
        process.name(),
        &state(&process)[..1],
        process.parent.get(),
        process.group.get(),
        process.session.get(),
        process.cpu_time.get() / TICK,
        process.children_time.get() / TICK,
        process.threads().len(),
        process.started / TICK,
        resident / PAGE_SIZE,
        " 0".repeat(28)
    )
    .into())
}

pub fn statm(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let (size, resident) = sizes(&*kernel.process(id)?);
    Ok(format!(
        "{} {1} 0 0 0 {1} 0\n",
        size / PAGE_SIZE,
        resident / PAGE_SIZE
    )
    .into())
}

pub fn status(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let process = kernel.process(id)?;
    let (size, resident) = sizes(&process);
    let signals = |wanted: fn(u64) -> bool| -> u64 {
        let numbers = (1..=signal::COUNT).filter(|&n| wanted(process.action(n).handler));
        numbers.map(signal::bit).sum()
    };
    let leader = process.leader.borrow().upgrade();
    let blocked = leader.map_or(0, |leader| leader.mask.get());
    let ignored = signals(|handler| handler == signal::IGNORE);
    let caught = signals(|handler| handler > signal::IGNORE);
    Ok(format!(
        "Name:\t{}\nState:\t{}\nTgid:\t{id}\nPid:\t{id}\nPPid:\t{}\nTracerPid:\t0\n\
         Uid:\t{USER}\t{USER}\t{USER}\t{USER}\nGid:\t{USER}\t{USER}\t{USER}\t{USER}\n\
         VmSize:\t{} kB\nVmRSS:\t{} kB\nThreads:\t{}\n\
         SigBlk:\t{blocked:016x}\nSigIgn:\t{ignored:016x}\nSigCgt:\t{caught:016x}\n\
         Cpus_allowed:\t1\nCpus_allowed_list:\t0\n",
        process.name(),
        state(&process),
        process.parent.get(),
        size >> 10,
        resident >> 10,
        process.threads().len()
    )
    .into())
}
