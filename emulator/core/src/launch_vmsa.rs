//! The VMSAs that KVM makes for a launch. QEMU cannot hand it one: it sets the vCPU's registers
//! from the IGVM file, and KVM builds the page from those (`sev_es_sync_vmsa`).

use wallet_abi::snp::vmsa::{EFER_SVME, Segment, Vmsa, features};
use zerocopy::{FromZeros, IntoBytes};

/// What KVM lets the first vCPU have, of the features that are emulated.
const LAUNCH_FEATURES: u64 =
    features::SNP_ACTIVE | features::RESTRICTED_INJECTION | features::DEBUG_SWAP;
const CR0_CACHE_DISABLED: u64 = 3 << 29;
const CR4_MACHINE_CHECKS: u64 = 1 << 6;
const DR7_FIXED: u64 = 0x400;
/// The family, model and stepping of QEMU's `EPYC-v4`.
pub const SIGNATURE: u64 = 0x80_0F12;

/// Why KVM would launch no vCPU with these SEV features, if it would not.
pub fn check_features(sev_features: u64) -> Result<(), &'static str> {
    (sev_features & features::SNP_ACTIVE != 0 && sev_features & !LAUNCH_FEATURES == 0)
        .then_some(())
        .ok_or("a VMSA's SEV features are not supported")
}

/// The VMSA for a vCPU with this context. All vCPUs get the first one's `sev_features`.
pub fn rebuild(context: &Vmsa, sev_features: u64) -> Result<Vmsa, &'static str> {
    macro_rules! only {
        ($($field:ident)*) => { Vmsa { $($field: context.$field,)* ..Vmsa::new_zeroed() } };
    }
    let carried = only!(
        es cs ss ds fs gs gdtr idtr ldtr tr efer cr0 cr3 cr4 xcr0 dr6 dr7 g_pat x87_fcw mxcsr
        rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 rip rflags sev_features
    );
    check_features(context.sev_features)?;
    if carried.as_bytes() != context.as_bytes() || context.dr7 & !DR7_FIXED != 0 {
        return Err("a VMSA has fields that QEMU cannot pass to KVM");
    }
    let table = |register: Segment| Segment {
        selector: 0,
        attributes: 0,
        limit: register.limit & 0xFFFF,
        ..register
    };
    Ok(Vmsa {
        gdtr: table(context.gdtr),
        idtr: table(context.idtr),
        // As `sev_apply_cpu_context` has it.
        tr: Segment {
            base: context.ldtr.base,
            ..context.tr
        },
        cpl: (context.ss.attributes >> 5 & 3) as u8,
        efer: context.efer | EFER_SVME,
        cr0: context.cr0 & !CR0_CACHE_DISABLED,
        cr4: context.cr4 | CR4_MACHINE_CHECKS,
        sev_features,
        ..carried
    })
}

/// The context of each vCPU but the first: at the reset vector, and at VMPL-0.
pub fn reset(signature: u64) -> Vmsa {
    let segment = |attributes| Segment {
        attributes,
        limit: 0xFFFF,
        ..Segment::default()
    };
    let mut vmsa = Vmsa::new_zeroed();
    [vmsa.es, vmsa.ss, vmsa.ds, vmsa.fs, vmsa.gs] = [segment(0x93); 5];
    [vmsa.cs, vmsa.gdtr, vmsa.idtr, vmsa.ldtr, vmsa.tr] = [0x9B, 0, 0, 0x82, 0x8B].map(segment);
    (vmsa.cs.selector, vmsa.cs.base, vmsa.rip) = (0xF000, 0xFFFF_0000, 0xFFF0);
    (vmsa.cr0, vmsa.rflags, vmsa.rdx) = (0x6000_0010, 2, signature);
    (vmsa.dr6, vmsa.dr7, vmsa.g_pat) = (0xFFFF_0FF0, DR7_FIXED, 0x0007_0406_0007_0406);
    (vmsa.xcr0, vmsa.mxcsr, vmsa.x87_fcw) = (1, 0x1F80, 0x37F);
    vmsa.sev_features = features::SNP_ACTIVE;
    vmsa
}
