//! Requests to the host that need no GHCB page (GHCB 2.3.1).

use core::arch::asm;

use wallet_abi::snp::{MSR_GHCB, msr_protocol as code, psc};

use crate::{Refused, cpu};

/// Asks the host to make the page at `address` shared. It must not be validated.
pub fn share_page(address: u64) -> Result<(), Refused> {
    let operation = psc::operation::SHARED << psc::entry::OPERATION_SHIFT;
    let message = code::PAGE_STATE_REQUEST | address | operation;
    request(message, code::PAGE_STATE_RESPONSE)
}

/// Makes the shared page at `address` the GHCB of this vCPU at this VMPL.
pub(crate) fn register_ghcb(address: u64) -> Result<(), Refused> {
    let message = code::REGISTER_GHCB_REQUEST | address;
    request(message, code::REGISTER_GHCB_RESPONSE | address)?;
    exchange(address);
    Ok(())
}

/// Asks the host to end the VM, for as long as it does not.
pub fn terminate() -> ! {
    loop {
        exchange(code::TERMINATION_REQUEST);
        cpu::vmgexit();
    }
}

/// Makes one request, and leaves the MSR as it was: it names the GHCB between requests.
fn request(message: u64, expected: u64) -> Result<(), Refused> {
    let ghcb = exchange(message);
    cpu::vmgexit();
    match exchange(ghcb) {
        reply if reply == expected => Ok(()),
        reply => Err(Refused(reply)),
    }
}

/// Writes the GHCB MSR and returns what it held.
fn exchange(value: u64) -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: only the host acts on this MSR, and it cannot reach private memory.
    unsafe {
        asm!("rdmsr", in("ecx") MSR_GHCB, out("eax") low, out("edx") high, options(nomem, nostack));
        asm!("wrmsr", in("ecx") MSR_GHCB, in("eax") value as u32, in("edx") (value >> 32) as u32, options(nomem, nostack));
    }
    u64::from(high) << 32 | u64::from(low)
}
