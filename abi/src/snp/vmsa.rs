//! The VM save area: one vCPU's registers at one VMPL (APM 2, appendix B, table B-4).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The guest address at which KVM measures each launch VMSA.
pub const LAUNCH_ADDRESS: u64 = 0xFFFF_FFFF_F000;

/// EFER.SVME. A VMSA without it cannot be run (APM 2, 15.5.1).
pub const EFER_SVME: u64 = 1 << 12;

/// Bits of [`Vmsa::sev_features`].
pub mod features {
    pub const SNP_ACTIVE: u64 = 1 << 0;
    pub const VIRTUAL_TOM: u64 = 1 << 1;
    pub const REFLECT_VC: u64 = 1 << 2;
    pub const RESTRICTED_INJECTION: u64 = 1 << 3;
    pub const ALTERNATE_INJECTION: u64 = 1 << 4;
    pub const DEBUG_SWAP: u64 = 1 << 5;
    pub const PREVENT_HOST_IBS: u64 = 1 << 6;
    pub const BTB_ISOLATION: u64 = 1 << 7;
    pub const VMPL_SSS: u64 = 1 << 8;
    pub const SECURE_TSC: u64 = 1 << 9;
}

/// A segment or descriptor table register.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Segment {
    pub selector: u16,
    /// Bits 47:40 of the descriptor, then its bits 55:52.
    pub attributes: u16,
    pub limit: u32,
    pub base: u64,
}

/// The whole VMSA page. Up to `last_excp_to` it has the layout of a VMCB's save area.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Vmsa {
    pub es: Segment,
    pub cs: Segment,
    pub ss: Segment,
    pub ds: Segment,
    pub fs: Segment,
    pub gs: Segment,
    pub gdtr: Segment,
    pub ldtr: Segment,
    pub idtr: Segment,
    pub tr: Segment,
    pub pl0_ssp: u64,
    pub pl1_ssp: u64,
    pub pl2_ssp: u64,
    pub pl3_ssp: u64,
    pub u_cet: u64,
    pub reserved_0c8: [u8; 2],
    pub vmpl: u8,
    pub cpl: u8,
    pub reserved_0cc: [u8; 4],
    pub efer: u64,
    pub reserved_0d8: [u8; 104],
    pub xss: u64,
    pub cr4: u64,
    pub cr3: u64,
    pub cr0: u64,
    pub dr7: u64,
    pub dr6: u64,
    pub rflags: u64,
    pub rip: u64,
    pub dr0: u64,
    pub dr1: u64,
    pub dr2: u64,
    pub dr3: u64,
    pub dr0_addr_mask: u64,
    pub dr1_addr_mask: u64,
    pub dr2_addr_mask: u64,
    pub dr3_addr_mask: u64,
    pub reserved_1c0: [u8; 24],
    pub rsp: u64,
    pub s_cet: u64,
    pub ssp: u64,
    pub isst_addr: u64,
    pub rax: u64,
    pub star: u64,
    pub lstar: u64,
    pub cstar: u64,
    pub sfmask: u64,
    pub kernel_gs_base: u64,
    pub sysenter_cs: u64,
    pub sysenter_esp: u64,
    pub sysenter_eip: u64,
    pub cr2: u64,
    pub reserved_248: [u8; 32],
    pub g_pat: u64,
    pub dbgctl: u64,
    pub br_from: u64,
    pub br_to: u64,
    pub last_excp_from: u64,
    pub last_excp_to: u64,
    pub reserved_298: [u8; 80],
    pub pkru: u32,
    pub tsc_aux: u32,
    pub reserved_2f0: [u8; 24],
    pub rcx: u64,
    pub rdx: u64,
    pub rbx: u64,
    pub reserved_320: u64,
    pub rbp: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub reserved_380: [u8; 16],
    pub guest_exit_info_1: u64,
    pub guest_exit_info_2: u64,
    pub guest_exit_int_info: u64,
    pub guest_nrip: u64,
    pub sev_features: u64,
    pub vintr_ctrl: u64,
    /// Why the VMSA last stopped: [`super::ghcb::exit::VMGEXIT`] after a call.
    pub guest_exit_code: u64,
    pub virtual_tom: u64,
    pub tlb_id: u64,
    pub pcpu_id: u64,
    pub event_inj: u64,
    pub xcr0: u64,
    pub reserved_3f0: [u8; 16],
    pub x87_dp: u64,
    pub mxcsr: u32,
    pub x87_ftw: u16,
    pub x87_fsw: u16,
    pub x87_fcw: u16,
    pub x87_fop: u16,
    pub x87_ds: u16,
    pub x87_cs: u16,
    pub x87_rip: u64,
    pub fpreg_x87: [u8; 80],
    pub fpreg_xmm: [u8; 256],
    pub fpreg_ymm: [u8; 256],
    pub reserved_670: [u8; 2448],
}
