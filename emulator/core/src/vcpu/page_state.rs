//! The guest asks the host to make pages private or shared (GHCB 4.1.6).

use wallet_abi::LARGE_PAGE_SIZE;
use wallet_abi::snp::psc::{Header, MAX_ENTRIES, entry, error, operation};

use super::Vcpu;
use super::ghcb::{Failure, Request};
use crate::host::Host;
use crate::memory::Denial;

impl<H: Host> Vcpu<'_, H> {
    /// Works through the list in the scratch area. Returns info 2.
    pub(super) fn change_page_states(&self, request: &Request<H>) -> Result<u64, Failure> {
        let entry_offset = |index: u16| size_of::<Header>() as u64 + 8 * u64::from(index);
        let list = request.scratch(entry_offset(0))?;
        let mut header: Header = self.host.read(list);
        if usize::from(header.end_entry) >= MAX_ENTRIES {
            return Ok(error::INVALID_HEADER);
        }
        request.scratch(entry_offset(header.end_entry + 1))?;
        while header.current_entry <= header.end_entry {
            let slot = list + entry_offset(header.current_entry);
            let word: u64 = self.host.read(slot);
            let large = word & entry::LARGE != 0;
            let operation = word >> entry::OPERATION_SHIFT & 0xF;
            if let Err(code) = self.change_page_state(word & entry::ADDRESS_MASK, operation, large)
            {
                return Ok(code);
            }
            let done = if large { 512 } else { 1 };
            self.host
                .write(slot, &(word & !entry::CURRENT_PAGE_MASK | done));
            header.current_entry += 1;
            self.host.write(list, &header);
        }
        Ok(0)
    }

    /// Fails with an [`error`].
    pub(super) fn change_page_state(
        &self,
        address: u64,
        operation: u64,
        large: bool,
    ) -> Result<(), u64> {
        let private = match operation {
            _ if large && !address.is_multiple_of(LARGE_PAGE_SIZE) => {
                return Err(error::INVALID_ENTRY);
            }
            operation::PRIVATE => true,
            operation::SHARED => false,
            operation::SMASH_HINT | operation::UNSMASH_HINT => return Ok(()),
            _ => return Err(error::INVALID_ENTRY),
        };
        match self
            .machine
            .memory
            .lock()
            .convert(self.host, address, large, private)
        {
            // OVMF declares device ranges shared, and QEMU lets it.
            Err(Denial::Unbacked) if !private => Ok(()),
            result => result.map_err(|_| error::GENERIC),
        }
    }
}
