//! Wallet's own SVSM protocol: the core, on this machine.

use alloc::vec::Vec;

use spin::Once;
use wallet_core::{Denied, Platform};
use wallet_dispatch::{Job, Stop};
use wallet_paging::Block;
use wallet_snp::DirectMap;
use wallet_snp::msr_protocol::Reason;
use wallet_svsm::layout::{DIRECT_MAP, MAX_CPUS};
use wallet_svsm::{Call, Error};
use wallet_vmpl0::{Cpu, Gate, heap, panic};
use zerocopy::IntoBytes;

use crate::monitor::Monitor;

static RAM: Once<DirectMap> = Once::new();
static CORE: Once<wallet_core::Monitor> = Once::new();
static GATES: [Once<Gate>; MAX_CPUS] = [const { Once::new() }; MAX_CPUS];

/// Runs once on each vCPU before the guest does: on the first vCPU first, and one at a time.
pub fn start_cpu(monitor: &'static Monitor, cpu: Cpu) {
    #[expect(
        clippy::indexing_slicing,
        reason = "at boot, and no vCPU past MAX_CPUS starts"
    )]
    let gate = GATES[cpu.index()].call_once(|| Gate::new(monitor.machine, cpu));
    // SAFETY: guest memory is mapped there for good, and what lies past it up to the monitor's own
    // memory is not mapped. Every Rust object is in the monitor's own memory.
    let ram = RAM.call_once(|| unsafe { DirectMap::new(DIRECT_MAP, monitor.machine.c_bit) });
    let vcpu = Vcpu { monitor, cpu, gate };
    CORE.call_once(|| wallet_core::Monitor::new(&vcpu, ram));
}

/// Answers a call. The guest's VMSA cannot run until this returns.
pub fn call(monitor: &Monitor, cpu: Cpu, call: &mut Call) -> Result<(), Error> {
    if call.number != 0 {
        return Err(Error::UnsupportedCall);
    }
    let gate = GATES.get(cpu.index()).ok_or(Error::UnsupportedCall)?.wait();
    let served = CORE.wait().serve(&Vcpu { monitor, cpu, gate }, call.rcx);
    served.map_err(|Denied| Error::InvalidAddress)
}

struct Vcpu<'a> {
    monitor: &'a Monitor,
    cpu: Cpu,
    gate: &'a Gate,
}

impl Platform for Vcpu<'_> {
    fn read_guest(&self, address: u64, bytes: &mut [u8]) -> Result<(), Denied> {
        self.monitor
            .svsm
            .read_guest(address, bytes)
            .map_err(|_| Denied)
    }

    fn write_guest(&self, address: u64, bytes: &[u8]) -> Result<(), Denied> {
        self.monitor
            .svsm
            .write_guest(address, bytes)
            .map_err(|_| Denied)
    }

    fn take_from_guest(&self, address: u64) -> Result<Block, Denied> {
        self.monitor.svsm.donate(address).map_err(|_| Denied)?;
        Ok(Block::conjure_donated(address))
    }

    fn give_to_guest(&self, block: Block) -> Result<(), Denied> {
        let given = self.monitor.svsm.give_back(block.address());
        given.map_err(|_| Denied)
    }

    fn dispatch(&self, job: &mut Job) -> Stop {
        self.gate.dispatch(self.cpu, job)
    }

    fn tsc(&self) -> u64 {
        wallet_snp::cpu::tsc()
    }

    fn report(&self, report_data: &[u8; 64]) -> Option<Vec<u8>> {
        Some(
            self.monitor
                .report(self.cpu, report_data)
                .ok()?
                .as_bytes()
                .to_vec(),
        )
    }

    fn random(&self, bytes: &mut [u8]) {
        for part in bytes.chunks_mut(8) {
            let Some(word) = wallet_snp::cpu::random() else {
                panic::end(Reason::Panic, format_args!("RDRAND has failed"));
            };
            for (to, from) in part.iter_mut().zip(word.to_le_bytes()) {
                *to = from;
            }
        }
    }

    fn heap_has_room(&self, bytes: usize) -> bool {
        heap::has_room(bytes)
    }

    fn heap_free(&self) -> usize {
        heap::free_bytes()
    }
}
