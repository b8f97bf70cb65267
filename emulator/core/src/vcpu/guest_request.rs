//! The host carries messages between the guest and the security processor (GHCB 4.1.7, 4.1.8).

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::ghcb::guest_request::INVALID_LENGTH;

use super::Vcpu;
use super::ghcb::{Failure, RAX, RBX, Request};
use crate::host::Host;

impl<H: Host> Vcpu<'_, H> {
    /// Returns info 2, which is the firmware's status.
    pub(super) fn guest_request(&self, request: u64, response: u64) -> Result<u64, Failure> {
        self.machine.counters.guest_requests.add();
        let message = self.host.read(self.shared_page(request)?);
        self.shared_page(response)?;
        let answer = self.machine.security_processor.lock().answer(message);
        match answer {
            // Signing takes long, so the page is looked up again.
            Ok(answer) => self.host.write(self.shared_page(response)?, &answer),
            Err(status) => return Ok(status.into()),
        }
        Ok(0)
    }

    /// A guest request that also returns the certificate table.
    pub(super) fn extended_guest_request(
        &self,
        ghcb: &Request<H>,
        request: u64,
        response: u64,
    ) -> Result<u64, Failure> {
        let (buffer, pages) = (ghcb.get(RAX)?, ghcb.get(RBX)?);
        let chunks = self.machine.certificates.chunks(PAGE_SIZE as usize);
        if pages < chunks.len() as u64 {
            ghcb.set(RBX, chunks.len() as u64);
            return Ok(INVALID_LENGTH);
        }
        for (index, chunk) in (0..).zip(chunks) {
            self.host.write(
                self.shared_page(buffer.wrapping_add(index * PAGE_SIZE))?,
                chunk,
            );
        }
        self.guest_request(request, response)
    }
}
