//! What all vCPUs share, and the loop in which each serves the guest.

use spin::Mutex;
use wallet_abi::call;
use wallet_abi::snp::message::Message;
use wallet_abi::snp::report::Report;
use wallet_svsm::{Error, GUEST_VMPL, Reporter, Svsm, layout};
use wallet_vmpl0::{Cpu, Machine, Shared, Snp, launch_pages, panic};
use zerocopy::{FromZeros, IntoBytes};

use crate::wallet;

pub struct Monitor {
    pub machine: &'static Machine,
    pub svsm: Svsm<Snp>,
    /// Its lock also covers the two pages below.
    reporter: Mutex<Reporter>,
    request: Shared,
    response: Shared,
}

impl Monitor {
    pub fn new(machine: &'static Machine) -> Self {
        Self {
            machine,
            svsm: Svsm::new(Snp, layout::GUEST_LIMIT, machine.apic_ids()),
            reporter: Mutex::new(Reporter::new(&launch_pages::secrets().vmpck[0])),
            request: Shared::allocate(),
            response: Shared::allocate(),
        }
    }

    /// Gets a VMPL-0 attestation report. [`Error::Busy`] means that a later try may succeed.
    pub fn report(&self, cpu: Cpu, report_data: &[u8; 64]) -> Result<Report, Error> {
        // No tenant sends anything to a monitor that has not been attested.
        panic::withhold_details();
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
                // AMD's manual does not promise that a change of VMPL empties the TLB, and COCONUT,
                // which runs on silicon, does not rely on it either.
                wallet_snp::cpu::flush_all_tlbs();
                // Whatever the host does, only the guest's VMSA tells whether it has called.
                cpu.run_vmpl(GUEST_VMPL);
            } else {
                // The guest has the host start this vCPU, which ends the wait.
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
