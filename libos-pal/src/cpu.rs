//! A program's processor state, and the unprivileged instructions that the LibOS needs.

use core::arch::asm;

use crate::Registers;

/// The registers that the LibOS itself uses, and so saves at every entry.
#[derive(Clone, Default)]
#[repr(C, align(16))]
pub struct Context {
    pub registers: Registers,
    pub xmm: [[u8; 16]; 16],
}

/// The XSAVE components of a thread: x87, SSE, AVX and AVX-512, as far as they are enabled.
const COMPONENTS: u32 = 0xe7;
// Offsets in the standard XSAVE format (AMD64 manual, volume 2, section 11.5).
const MXCSR: usize = 24;
const XMM: usize = 160;
const HEADER: usize = 512;
const HEADER_END: usize = 576;

/// The floating-point and vector registers, in a form that XRSTOR accepts.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct Vectors([u8; Self::SIZE]);

impl Vectors {
    pub const SIZE: usize = 2688;

    /// The state in which a program or a signal handler starts.
    pub fn initial() -> Self {
        let mut area = [0; Self::SIZE];
        area[MXCSR..MXCSR + 2].copy_from_slice(&0x1f80_u16.to_le_bytes());
        Self(area)
    }

    /// Takes the state from the processor. Its XMM registers are the LibOS's by then.
    pub fn save(&mut self) {
        // SAFETY: the area is aligned, and large enough for these components.
        unsafe { asm!("xsave64 [{}]", in(reg) self, in("eax") COMPONENTS, in("edx") 0) };
    }

    pub fn load(&self) {
        // SAFETY: every constructor leaves a valid header and MXCSR. The LibOS computes nothing in
        // floating point, so the program's rounding mode does not matter to it.
        unsafe {
            asm!("xrstor64 [{}]", in(reg) self, in("eax") COMPONENTS, in("edx") 0, clobber_abi("sysv64"));
        }
    }

    /// The running program's whole state, as a signal frame holds it.
    pub fn export(context: &Context) -> [u8; Self::SIZE] {
        let mut vectors = Self::initial();
        vectors.save();
        vectors.0[XMM..XMM + 256].copy_from_slice(context.xmm.as_flattened());
        vectors.0[HEADER] |= 2;
        vectors.0
    }

    /// Makes what a signal frame holds the running program's state, less any invalid bits.
    pub fn import(mut area: [u8; Self::SIZE], context: &mut Context) {
        area[HEADER] &= Layout::components() as u8;
        area[HEADER + 1..HEADER_END].fill(0);
        area[MXCSR + 2..MXCSR + 4].fill(0);
        let xmm = context.xmm.as_flattened_mut();
        xmm.copy_from_slice(&area[XMM..XMM + 256]);
        Self(area).load();
    }
}

/// How much of [`Vectors`] this processor uses.
#[derive(Clone, Copy)]
pub struct Layout {
    pub components: u32,
    pub size: usize,
}

impl Layout {
    fn components() -> u32 {
        let enabled: u32;
        // SAFETY: reads XCR0, which exists wherever XSAVE does.
        unsafe { asm!("xgetbv", in("ecx") 0, out("eax") enabled, out("edx") _) };
        enabled & COMPONENTS
    }

    /// This is slow, since the gate answers each CPUID.
    pub fn find() -> Self {
        let components = Self::components();
        let ends = (2..8).filter(|n| components >> n & 1 != 0).map(|n| {
            let place = core::arch::x86_64::__cpuid_count(0xd, n);
            place.ebx as usize + place.eax as usize
        });
        let size = ends.fold(HEADER_END, usize::max).min(Vectors::SIZE);
        Self { components, size }
    }
}

/// The bases of FS and GS, which hold a program's thread-local storage. The LibOS has none.
#[derive(Clone, Copy, Default)]
pub struct Bases {
    pub fs: u64,
    pub gs: u64,
}

impl Bases {
    pub fn current() -> Self {
        let (fs, gs);
        // SAFETY: only reads registers.
        unsafe { asm!("rdfsbase {}", "rdgsbase {}", out(reg) fs, out(reg) gs) };
        Self { fs, gs }
    }

    /// Both must be canonical addresses.
    pub fn load(self) {
        // SAFETY: no code of the LibOS addresses memory through FS or GS.
        unsafe { asm!("wrfsbase {}", "wrgsbase {}", in(reg) self.fs, in(reg) self.gs) };
    }
}

pub fn timestamp() -> u64 {
    // SAFETY: ring 3 of a trustlet may use RDTSC.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Fills `bytes` from RDRAND. No state is kept, so no two copies of a snapshot can share any.
pub fn fill_random(bytes: &mut [u8]) {
    for chunk in bytes.chunks_mut(8) {
        let mut word = 0;
        // SAFETY: every processor with SEV-SNP has RDRAND.
        let drawn =
            (0..1000).any(|_| unsafe { core::arch::x86_64::_rdrand64_step(&mut word) } == 1);
        assert!(drawn, "RDRAND keeps failing");
        chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]);
    }
}
