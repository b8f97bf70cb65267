//! What AMD-V needs to run a VMSA: the control block and the floating-point state
//! (APM 2, appendix B and 11.5).

use wallet_abi::snp::vmsa::Vmsa;
use zerocopy::{FromBytes, FromZeros};

/// The state components that a guest can enable: x87, SSE and AVX.
pub const XCR0_ALL: u64 = 0b111;

/// The control area of a VMCB.
#[derive(FromBytes)]
#[repr(C)]
pub struct Control {
    pub intercept_cr: u32,
    pub intercept_dr_read: u16,
    pub intercept_dr_write: u16,
    pub intercept_exceptions: u32,
    /// Bit n stands for exit code 0x60 + n.
    pub intercepts: [u32; 2],
    reserved_014: [u8; 44],
    pub port_map: u64,
    pub msr_map: u64,
    pub tsc_offset: u64,
    pub asid: u32,
    pub tlb_control: u32,
    pub interrupt_control: u64,
    pub interrupt_shadow: u64,
    pub exit_code: u64,
    pub exit_info_1: u64,
    pub exit_info_2: u64,
    pub exit_interrupt_info: u64,
    pub nested_paging: u64,
    reserved_098: [u8; 24],
    pub nested_cr3: u64,
    reserved_0b8: [u8; 840],
}

/// An XSAVE area in the standard format.
#[derive(FromBytes)]
#[repr(C, align(64))]
pub struct Fpu {
    fcw: u16,
    fsw: u16,
    ftw: u16,
    fop: u16,
    rip: u64,
    dp: u64,
    mxcsr: u32,
    mxcsr_mask: u32,
    x87: [[u8; 16]; 8],
    xmm: [u8; 256],
    reserved: [u8; 96],
    components: u64,
    header: [u64; 7],
    ymm: [u8; 256],
}

/// A VMCB whose save area runs on into a whole VMSA, since the two start alike.
#[derive(FromBytes)]
#[repr(C, align(4096))]
pub struct Context {
    pub control: Control,
    pub state: Vmsa,
    pub fpu: Fpu,
    /// The components of `fpu` that the next entry must load. The emulator leaves the x87
    /// registers alone, so those only after a change of VMSA.
    ///
    /// When any CPU loads an x87 state that is not marked as initial, QEMU rewrites the first CPU's
    /// hidden flags without a lock, which can undo that CPU's VMRUN or exit. So it must be rare.
    pub to_load: u64,
}

const _: () = assert!(core::mem::offset_of!(Context, state) == 0x400);

/// The x87 bit of XCR0.
pub const X87: u64 = 1;
/// Bytes of an x87 register.
const X87_SIZE: usize = 10;

impl Context {
    /// Moves the floating-point registers of `state` to where the processor loads them from.
    pub fn unpack_fpu(&mut self) {
        let state = &self.state;
        let initial = (state.x87_fcw, state.x87_fsw, state.x87_ftw & 0xFF) == (0x37F, 0, 0);
        self.to_load = XCR0_ALL;
        self.fpu = Fpu {
            fcw: state.x87_fcw,
            fsw: state.x87_fsw,
            ftw: state.x87_ftw & 0xFF,
            fop: state.x87_fop,
            rip: state.x87_rip,
            dp: state.x87_dp,
            // A reserved bit would fault in the emulator.
            mxcsr: state.mxcsr & 0xFFFF,
            xmm: state.fpreg_xmm,
            ymm: state.fpreg_ymm,
            components: if initial { XCR0_ALL & !X87 } else { XCR0_ALL },
            ..Fpu::new_zeroed()
        };
        for (slot, register) in self
            .fpu
            .x87
            .iter_mut()
            .zip(state.fpreg_x87.chunks(X87_SIZE))
        {
            slot[..X87_SIZE].copy_from_slice(register);
        }
    }

    /// The reverse of [`Self::unpack_fpu`].
    pub fn pack_fpu(&mut self) {
        let (state, fpu) = (&mut self.state, &self.fpu);
        state.x87_fcw = fpu.fcw;
        state.x87_fsw = fpu.fsw;
        state.x87_ftw = fpu.ftw;
        state.x87_fop = fpu.fop;
        state.x87_rip = fpu.rip;
        state.x87_dp = fpu.dp;
        state.mxcsr = fpu.mxcsr;
        state.fpreg_xmm = fpu.xmm;
        state.fpreg_ymm = fpu.ymm;
        for (register, slot) in state.fpreg_x87.chunks_mut(X87_SIZE).zip(&fpu.x87) {
            register.copy_from_slice(&slot[..X87_SIZE]);
        }
    }
}
