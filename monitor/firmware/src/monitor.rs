//! What all vCPUs share, and the loop in which each serves the guest.

use alloc::vec::Vec;

use spin::Mutex;
use wallet_abi::call;
use wallet_abi::snp::message::Message;
use wallet_abi::snp::report::Report;
use wallet_svsm::{Error, GUEST_VMPL, Reporter, Svsm, layout};
use zerocopy::{FromZeros, IntoBytes};

use crate::cpu::Cpu;
use crate::memory::Shared;
use crate::platform::Snp;
use crate::{launch_pages, wallet};

pub struct Monitor {
    pub svsm: Svsm<Snp>,
    /// The bit that makes a page table entry private.
    pub c_bit: u64,
    apic_ids: Vec<u32>,
    /// Its lock also covers the two pages below.
    reporter: Mutex<Reporter>,
    request: Shared,
    response: Shared,
}

impl Monitor {
    pub fn new(c_bit: u64, apic_ids: Vec<u32>) -> Self {
        Self {
            svsm: Svsm::new(Snp, layout::GUEST_LIMIT, &apic_ids),
            c_bit,
            apic_ids,
            reporter: Mutex::new(Reporter::new(&launch_pages::secrets().vmpck[0])),
            request: Shared::allocate(),
            response: Shared::allocate(),
        }
    }

    pub fn cpu_count(&self) -> usize {
        self.apic_ids.len()
    }

    /// The APIC id of the vCPU with this index.
    pub fn apic_id(&self, index: usize) -> u32 {
        self.apic_ids[index]
    }

    /// Gets a VMPL-0 attestation report. [`Error::Busy`] means that a later try may succeed.
    pub fn report(&self, cpu: Cpu, report_data: &[u8; 64]) -> Result<Report, Error> {
        self.reporter.lock().report(report_data, |request| {
            self.request.page.write(request.as_bytes());
            cpu.ghcb()
                .guest_request(self.request.address, self.response.address)
                .ok()?;
            let mut response = Message::new_zeroed();
            self.response.page.read(response.as_mut_bytes());
            Some(response)
        })
    }

    /// Runs the guest on this vCPU and serves its calls.
    pub fn run(&self, cpu: Cpu) -> ! {
        loop {
            if self.svsm.has_guest(cpu.index()) {
                // Whatever the host answers, only the guest's VMSA tells whether it has called.
                let _ = cpu.ghcb().run_vmpl(GUEST_VMPL);
            } else {
                // The guest has the host start this vCPU, and its first call ends the wait.
                wallet_snp::cpu::halt();
            }
            self.svsm
                .serve(cpu.index(), |request| match request.protocol {
                    call::PROTOCOL => wallet::call(self, cpu, request),
                    _ => Err(Error::UnsupportedProtocol),
                });
        }
    }
}
