//! The registers with which a vCPU starts.

use wallet_abi::snp::vmsa::{EFER_SVME, Segment, Vmsa, features};
use zerocopy::FromZeros;

use crate::{GUEST_VMPL, layout};

/// The SEV features of VMPL-0 and VMPL-1. With restricted injection the host can raise only #HV.
pub const MONITOR_FEATURES: u64 =
    features::SNP_ACTIVE | features::RESTRICTED_INJECTION | features::DEBUG_SWAP;
/// The SEV features of the guest. Linux supports neither of the monitor's other two.
pub const GUEST_FEATURES: u64 = features::SNP_ACTIVE;

/// PG, WP, NE, ET, MP and PE.
const CR0_LONG_MODE: u64 = 0x8001_0033;
/// OSXSAVE, OSXMMEXCPT, OSFXSR, MCE and PAE.
const CR4_LONG_MODE: u64 = 0x4_0660;
/// x87, SSE and AVX. Without AVX, the libraries compute GHASH without PCLMULQDQ.
pub const XCR0_LONG_MODE: u64 = 0b111;
/// NXE, LMA and LME.
const EFER_LONG_MODE: u64 = 0xD00;

/// The first vCPU at launch. A verifier knows this VMSA, so it must be the same in every build.
pub fn launch() -> Vmsa {
    long_mode(0, layout::IMAGE.start, 0, layout::BOOT_TABLES)
}

/// Ring 0 in 64-bit mode with interrupts off, with code selector 8 and no descriptor table.
pub fn long_mode(vmpl: u8, rip: u64, rsp: u64, cr3: u64) -> Vmsa {
    let flat = |selector, attributes| Segment {
        selector,
        attributes,
        limit: u32::MAX,
        base: 0,
    };
    let data = flat(0x10, 0xC93);
    Vmsa {
        cs: flat(0x08, 0xA9B),
        ds: data,
        es: data,
        ss: data,
        fs: data,
        gs: data,
        cr0: CR0_LONG_MODE,
        cr3,
        cr4: CR4_LONG_MODE,
        efer: EFER_LONG_MODE | EFER_SVME,
        xcr0: XCR0_LONG_MODE,
        rip,
        rsp,
        vmpl,
        sev_features: MONITOR_FEATURES,
        ..reset()
    }
}

/// A vCPU of the guest's as KVM has it after a reset: as in APM 2, 14.1.3, but with the caches and
/// machine checks on.
pub fn reset() -> Vmsa {
    let segment = |attributes| Segment {
        selector: 0,
        attributes,
        limit: 0xFFFF,
        base: 0,
    };
    let data = segment(0x93);
    Vmsa {
        cs: Segment {
            selector: 0xF000,
            base: 0xFFFF_0000,
            ..segment(0x9B)
        },
        ds: data,
        es: data,
        ss: data,
        fs: data,
        gs: data,
        gdtr: segment(0),
        idtr: segment(0),
        ldtr: segment(0x82),
        tr: segment(0x8B),
        cr0: 0x10,
        cr4: 0x40,
        efer: EFER_SVME,
        rip: 0xFFF0,
        rflags: 2,
        dr6: 0xFFFF_0FF0,
        dr7: 0x400,
        g_pat: 0x0007_0406_0007_0406,
        xcr0: 1,
        mxcsr: 0x1F80,
        x87_fcw: 0x37F,
        vmpl: GUEST_VMPL,
        sev_features: GUEST_FEATURES,
        ..Vmsa::new_zeroed()
    }
}
