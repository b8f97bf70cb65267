//! What the processor says of itself: its name, its features and its caches.

use core::arch::x86_64::__cpuid_count;

use crate::memory::Plain;
use crate::prelude::*;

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
    subleaf(leaf, 0)
}

fn subleaf(leaf: u32, index: u32) -> [u32; 4] {
    let result = __cpuid_count(leaf, index);
    [result.eax, result.ebx, result.ecx, result.edx]
}

/// The text of /proc/cpuinfo.
pub fn cpuinfo(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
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
    let khz = kernel.clock.khz();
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
         model name\t: {name}\nstepping\t: {}\ncpu MHz\t\t: {}.{:03}\n\
         cache size\t: {} KB\nphysical id\t: 0\nsiblings\t: 1\ncore id\t\t: 0\n\
         cpu cores\t: 1\napicid\t\t: 0\ncpuid level\t: {levels}\nflags\t\t: {}\n\n",
        signature & 0xf,
        khz / 1000,
        khz % 1000,
        caches().last().map_or(0, Cache::size) >> 10,
        flags.join(" ")
    )
    .into())
}

pub struct Cache {
    pub level: u32,
    pub kind: &'static str,
    pub line: u32,
    pub partitions: u32,
    pub ways: u32,
    pub sets: u32,
}

impl Cache {
    pub fn size(&self) -> u64 {
        let factors = [self.line, self.partitions, self.ways, self.sets];
        factors.into_iter().map(u64::from).product()
    }
}

/// The caches, from the nearest on.
pub fn caches() -> Vec<Cache> {
    // AMD's leaf and Intel's have one layout, and each maker leaves the other's empty.
    let has = |leaf: u32| cpuid(leaf & 0x8000_0000)[0] >= leaf;
    let listed = |leaf| -> Vec<_> {
        let indexes = (0..8).filter(|_| has(leaf));
        indexes
            .map_while(|n| listed_cache(subleaf(leaf, n)))
            .collect()
    };
    let mut lists = [0x8000_001d, 4].into_iter().map(listed);
    lists
        .find(|list| !list.is_empty())
        .unwrap_or_else(summarised_caches)
}

/// AMD64 manual, volume 3, section E.4.15.
fn listed_cache([a, b, c, _]: [u32; 4]) -> Option<Cache> {
    Some(Cache {
        level: a >> 5 & 7,
        kind: ["Data", "Instruction", "Unified"].get((a as usize & 0x1f).checked_sub(1)?)?,
        line: (b & 0xfff) + 1,
        partitions: (b >> 12 & 0x3ff) + 1,
        ways: (b >> 22) + 1,
        sets: c.checked_add(1)?,
    })
}

/// For a virtual machine without topology extensions (sections E.4.4 and E.4.5).
fn summarised_caches() -> Vec<Cache> {
    // Code 9 refers to the leaf that is missing. Every EPYC has 16 ways there.
    const WAYS: [u32; 16] = [0, 1, 2, 3, 4, 6, 8, 0, 16, 16, 32, 48, 64, 96, 128, 0];
    let ([.., data, code], [.., second, third]) = (cpuid(0x8000_0005), cpuid(0x8000_0006));
    let coded = |word: u32| WAYS[word as usize >> 12 & 0xf];
    let summaries = [
        (1, "Data", data, data >> 24, data >> 16 & 0xff),
        (1, "Instruction", code, code >> 24, code >> 16 & 0xff),
        (2, "Unified", second, second >> 16, coded(second)),
        (3, "Unified", third, (third >> 18) * 512, coded(third)),
    ];
    let cache = |(level, kind, word, kibibytes, ways): (_, _, u32, u32, u32)| {
        let line = word & 0xff;
        let sets = (u64::from(kibibytes) << 10).checked_div((line * ways).into())? as u32;
        (sets != 0).then_some(Cache {
            level,
            kind,
            line,
            partitions: 1,
            ways,
            sets,
        })
    };
    summaries.into_iter().filter_map(cache).collect()
}
