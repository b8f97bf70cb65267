//! The VMSA and the guest policy against Microsoft's `igvm` crates.

use std::mem::offset_of;

use igvm::snp_defs::{SevFeatures, SevSelector, SevVmsa};
use igvm_defs::SnpPolicy;
use wallet_abi::snp::report::policy;
use wallet_abi::snp::vmsa::{Segment, Vmsa, features};

/// Fields with one name, then `ours = theirs` pairs.
macro_rules! same_offsets {
    ($ours:ty, $theirs:ty: $($both:ident)*; $($our:ident = $their:ident)*) => {
        assert_eq!(size_of::<$ours>(), size_of::<$theirs>());
        $(assert_eq!(offset_of!($ours, $both), offset_of!($theirs, $both), stringify!($both));)*
        $(assert_eq!(offset_of!($ours, $our), offset_of!($theirs, $their), stringify!($our));)*
    };
}

#[test]
fn vmsa_fields() {
    same_offsets!(Segment, SevSelector: selector limit base; attributes = attrib);
    same_offsets!(Vmsa, SevVmsa:
        es cs ss ds fs gs gdtr ldtr idtr tr pl0_ssp pl1_ssp pl2_ssp pl3_ssp u_cet vmpl cpl efer xss
        cr4 cr3 cr0 dr7 dr6 rflags rip dr0 dr1 dr2 dr3 dr0_addr_mask dr1_addr_mask dr2_addr_mask
        dr3_addr_mask rsp s_cet ssp rax star lstar cstar sfmask kernel_gs_base sysenter_cs
        sysenter_esp sysenter_eip cr2 dbgctl rcx rdx rbx rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15
        sev_features virtual_tom tlb_id pcpu_id xcr0 mxcsr x87_ftw x87_fsw x87_fcw x87_ds x87_cs
        x87_rip;
        g_pat = pat
        guest_exit_info_1 = exit_info1
        guest_exit_info_2 = exit_info2
        guest_exit_code = guest_error_code
        vintr_ctrl = v_intr_cntrl
        event_inj = event_inject
        x87_dp = x87dp
        x87_fop = x87_op
        fpreg_x87 = x87_registers1
        fpreg_xmm = xmm_registers
        fpreg_ymm = ymm_registers
    );
}

#[test]
fn sev_features() {
    let none = SevFeatures::new();
    for (ours, theirs) in [
        (features::SNP_ACTIVE, none.with_snp(true)),
        (features::VIRTUAL_TOM, none.with_vtom(true)),
        (features::REFLECT_VC, none.with_reflect_vc(true)),
        (
            features::RESTRICTED_INJECTION,
            none.with_restrict_injection(true),
        ),
        (
            features::ALTERNATE_INJECTION,
            none.with_alternate_injection(true),
        ),
        (features::DEBUG_SWAP, none.with_debug_swap(true)),
        (features::PREVENT_HOST_IBS, none.with_prevent_host_ibs(true)),
        (features::BTB_ISOLATION, none.with_snp_btb_isolation(true)),
        (
            features::VMPL_SSS,
            none.with_vmpl_supervisor_shadow_stack(true),
        ),
        (features::SECURE_TSC, none.with_secure_tsc(true)),
    ] {
        assert_eq!(ours, u64::from(theirs));
    }
}

#[test]
fn policy_bits() {
    let none = SnpPolicy::from(0);
    for (ours, theirs) in [
        (policy::SMT, none.with_smt(1)),
        (policy::MUST_BE_ONE, none.with_reserved_must_be_one(1)),
        (policy::MIGRATION_AGENT, none.with_migrate_ma(1)),
        (policy::DEBUG, none.with_debug(1)),
        (policy::SINGLE_SOCKET, none.with_single_socket(1)),
    ] {
        assert_eq!(ours, u64::from(theirs));
    }
}
