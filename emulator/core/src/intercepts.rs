//! Which of a guest's actions exit.
//!
//! A VMSA with restricted injection gets what hardware gives: every port, device and host-owned
//! MSR raises #VC. One without it owns QEMU's devices and APIC directly, which is much faster.

use core::ops::RangeInclusive;

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::ghcb::exit;
use wallet_abi::snp::vmsa::features;
use wallet_abi::snp::{MSR_GHCB, MSR_SEV_STATUS};

use crate::devices;
use crate::host::Physical;
use crate::memory::Memory;
use crate::vmcb::Control;

pub const MSR_APIC_BASE: u32 = 0x1B;
pub const MSR_EFER: u32 = 0xC000_0080;
const MSR_VM_CR: u32 = 0xC001_0114;
const MSR_VM_HSAVE_PA: u32 = 0xC001_0117;
/// The MSRs that KVM leaves to an SEV-ES guest: SPEC_CTRL and PRED_CMD, SYSENTER, PAT, SYSCALL,
/// and the segment bases with TSC_AUX.
const GUEST_MSRS: [RangeInclusive<u32>; 5] = [
    0x48..=0x49,
    0x174..=0x176,
    0x277..=0x277,
    0xC000_0081..=0xC000_0084,
    0xC000_0100..=0xC000_0103,
];

pub const EXIT_UNDEFINED_OPCODE: u64 = 0x46;
/// INVLPGA, VMRUN, VMLOAD, VMSAVE, STGI, CLGI and SKINIT, none of which a guest has.
pub const EXITS_SVM: [u64; 7] = [0x7A, 0x80, 0x82, 0x83, 0x84, 0x85, 0x86];

const PORT_MAP_PAGES: u64 = 3;
const MSR_MAP_PAGES: u64 = 2;
const READ: u8 = 1;
const WRITE: u8 = 2;

/// The host addresses of a pair of permission maps (APM 2, 15.10.1 and 15.11).
struct Maps {
    ports: u64,
    msrs: u64,
}

impl Maps {
    fn new(host: &impl Physical, memory: &mut Memory, fill: u8) -> Self {
        let ports = memory.allocate(PORT_MAP_PAGES + MSR_MAP_PAGES);
        for page in 0..PORT_MAP_PAGES + MSR_MAP_PAGES {
            host.write(ports + page * PAGE_SIZE, &[fill; PAGE_SIZE as usize]);
        }
        Self {
            ports,
            msrs: ports + PORT_MAP_PAGES * PAGE_SIZE,
        }
    }

    fn intercept_port(&self, host: &impl Physical, port: u16) {
        let byte = self.ports + u64::from(port / 8);
        host.write(byte, &(host.read::<u8>(byte) | 1 << (port % 8)));
    }

    fn set_msr(&self, host: &impl Physical, msr: u32, intercepted: u8) {
        let block = match msr >> 16 {
            0 => 0,
            0xC000 => 0x800,
            _ => 0x1000,
        };
        let byte = self.msrs + block + u64::from(msr & 0x1FFF) / 4;
        let shift = msr % 4 * 2;
        host.write(
            byte,
            &(host.read::<u8>(byte) & !(3 << shift) | intercepted << shift),
        );
    }
}

pub struct Intercepts {
    restricted: Maps,
    direct: Maps,
}

impl Intercepts {
    pub fn new(host: &impl Physical, memory: &mut Memory) -> Self {
        let restricted = Maps::new(host, memory, 0xFF);
        for msr in GUEST_MSRS.into_iter().flatten() {
            restricted.set_msr(host, msr, 0);
        }
        restricted.set_msr(host, MSR_EFER, WRITE);

        let direct = Maps::new(host, memory, 0);
        for port in devices::guarded_ports() {
            direct.intercept_port(host, port);
        }
        for msr in [
            MSR_GHCB,
            MSR_SEV_STATUS,
            MSR_VM_CR,
            MSR_VM_HSAVE_PA,
            MSR_APIC_BASE,
        ] {
            direct.set_msr(host, msr, READ | WRITE);
        }
        direct.set_msr(host, MSR_EFER, WRITE);
        Self { restricted, direct }
    }

    /// Sets up `control` for a VMSA with these SEV features.
    pub fn apply(&self, control: &mut Control, sev_features: u64) {
        const ALWAYS: [u64; 6] = [
            exit::NMI,
            exit::CPUID,
            exit::IOIO,
            exit::MSR,
            exit::SHUTDOWN,
            exit::VMMCALL,
        ];
        /// The host's IF, which is clear, masks the machine's interrupts, so they stay pending.
        const VIRTUAL_INTERRUPT_MASKING: u64 = 1 << 24;

        let restricted = sev_features & features::RESTRICTED_INJECTION != 0;
        let bit = |code: u64| 1u64 << (code - exit::INTR);
        let exits = ALWAYS.into_iter().chain(EXITS_SVM).map(bit).sum::<u64>()
            | if restricted { bit(exit::HLT) } else { 0 };
        control.intercepts = [exits as u32, (exits >> 32) as u32];
        control.intercept_exceptions = 1 << (EXIT_UNDEFINED_OPCODE - 0x40);
        let dr7 = if sev_features & features::DEBUG_SWAP == 0 {
            1 << 7
        } else {
            0
        };
        (control.intercept_dr_read, control.intercept_dr_write) = (dr7, dr7);
        let maps = if restricted {
            &self.restricted
        } else {
            &self.direct
        };
        (control.port_map, control.msr_map) = (maps.ports, maps.msrs);
        control.interrupt_control = if restricted {
            VIRTUAL_INTERRUPT_MASKING
        } else {
            0
        };
        control.asid = 1;
        control.nested_paging = 1;
    }
}
