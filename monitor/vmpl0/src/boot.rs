//! Takes each vCPU from its first instruction to the firmware's own code. A host that refuses a step
//! ends the VM.

use alloc::vec::Vec;

use spin::Once;
use wallet_abi::snp::ghcb::hypervisor_features as feature;
use wallet_abi::snp::{MSR_GHCB, msr_protocol as code};
use wallet_snp::ghcb::VmsaTarget;
use wallet_snp::msr_protocol::{self, Reason};
use wallet_svsm::layout::{self, MAX_CPUS, Stack};
use wallet_svsm::vmsa;

use crate::cpu::Cpu;
use crate::memory::{self, Pages, Shared};
use crate::panic::{self, OrEnd};
use crate::{heap, launch_pages};

core::arch::global_asm!(
    include_str!("entry.s"),
    MSR_GHCB = const MSR_GHCB,
    SEV_INFO_REQUEST = const code::SEV_INFO_REQUEST,
    UNUSABLE = const Reason::Unusable.request(),
    C_BITS_START = const layout::C_BITS.start,
    C_BITS_END = const layout::C_BITS.end,
    PAGE_TABLES = const layout::PAGE_TABLES.start,
    PAGE_TABLES_SIZE = const layout::PAGE_TABLES.end - layout::PAGE_TABLES.start,
    ENTRY_SHARED_BIT = const layout::ENTRY_SHARED_BIT,
    STACK_END = const Stack::Main.range(0).end,
    start = sym start,
);

/// What the monitor and the gate ask of the host (GHCB 2.2, table 1).
const NEEDED_FEATURES: u64 = feature::SNP
    | feature::AP_CREATION
    | feature::RESTRICTED_INJECTION
    | feature::APIC_ID_LIST
    | feature::MULTI_VMPL;

unsafe extern "Rust" {
    /// The firmware's own code for the first vCPU.
    safe fn firmware_main(machine: &'static Machine, cpu: Cpu) -> !;
}

/// What the host has said of the VM.
pub struct Machine {
    /// The bit that makes a page table entry private.
    pub c_bit: u64,
    apic_ids: Vec<u32>,
}

/// Entered once, on the first vCPU.
extern "sysv64" fn start(c_bit: u64, sev_info: u64) -> ! {
    static MACHINE: Once<Machine> = Once::new();
    if !msr_protocol::offers_version(sev_info) {
        msr_protocol::terminate(Reason::Version);
    }
    let cpu = Cpu::current();
    cpu.register_ghcb();
    require_features();
    heap::initialise(cpu);
    cpu.accept_events();
    launch_pages::copy_cpuid();
    let apic_ids = apic_ids(cpu);
    firmware_main(MACHINE.call_once(|| Machine { c_bit, apic_ids }), cpu)
}

impl Machine {
    /// The APIC id of each vCPU, by its index.
    pub fn apic_ids(&self) -> &[u32] {
        &self.apic_ids
    }

    /// The APIC id of the vCPU with this index.
    #[expect(
        clippy::indexing_slicing,
        reason = "at boot, and only listed vCPUs start"
    )]
    pub fn apic_id(&self, index: usize) -> u32 {
        self.apic_ids[index]
    }

    /// Starts the vCPU with this index at `main`, which must begin with [`Cpu::initialise`].
    pub fn start_cpu(&self, cpu: Cpu, index: usize, main: extern "sysv64" fn() -> !) {
        memory::validate_stacks(cpu, index);
        // As after a call, which is what a function's alignment of the stack assumes.
        let rsp = Stack::Main.range(index).end - 8;
        let cr3 = layout::PAGE_TABLES.start | self.c_bit;
        let registers = vmsa::long_mode(0, main as *const () as u64, rsp, cr3);
        let target = VmsaTarget {
            address: Pages::new_vmsa(cpu, &registers).address(),
            apic_id: self.apic_id(index),
            vmpl: 0,
            sev_features: registers.sev_features,
        };
        cpu.ghcb()
            .start_vcpu(target)
            .or_end("the host refused to start a vCPU");
    }
}

/// Names what the host lacks now, where a later request would only fail.
fn require_features() {
    let offered = msr_protocol::features().or_end("the host did not list its features");
    let missing = NEEDED_FEATURES & !offered;
    if missing != 0 {
        let cause = format_args!("the host lacks the GHCB features {missing:#x}");
        panic::end(Reason::Features, cause);
    }
}

/// The host's list of vCPUs. Nothing rests on it but which of them run.
fn apic_ids(cpu: Cpu) -> Vec<u32> {
    let list = Shared::allocate();
    cpu.ghcb()
        .list_apic_ids(list.address)
        .or_end("the host did not list the vCPUs");
    let mut words = [0u32; MAX_CPUS + 2];
    list.page
        .read(zerocopy::IntoBytes::as_mut_bytes(&mut words));
    let count = words[0] as usize;
    if !(1..=MAX_CPUS).contains(&count) {
        let cause = format_args!("the VM has {count} vCPUs, and not 1 to {MAX_CPUS}");
        panic::end(Reason::Unusable, cause);
    }
    words.into_iter().skip(1).take(count).collect()
}
