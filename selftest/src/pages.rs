//! Pages of the VM's RAM for the checks, and the checks of PVALIDATE and RMPADJUST themselves.

use alloc::format;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wallet_abi::LARGE_PAGE_SIZE;
use wallet_abi::snp::rmp::permission::ALL;
use wallet_snp::guarded::{Failure, PageSize, Rights};
use wallet_svsm::{GUEST_VMPL, Hardware, Page};
use wallet_vmpl0::panic::OrEnd;
use wallet_vmpl0::{Cpu, Snp};

use crate::Finding;

const GRANT: Rights = Rights::new(GUEST_VMPL, ALL);

/// The next 2 MiB of RAM, private and not validated. They lie above all that the launch has loaded.
fn private_block(cpu: Cpu) -> Page {
    static NEXT: AtomicU64 = AtomicU64::new(16 * LARGE_PAGE_SIZE);
    let address = NEXT.fetch_add(LARGE_PAGE_SIZE, Relaxed);
    let block = Page::new(address, PageSize::Large).or_end("a block is misaligned");
    cpu.ghcb()
        .make_private(block.range())
        .or_end("the host gave no memory");
    block
}

/// The address of 2 MiB of zeros, below 4 GiB, with these rights.
pub fn block(cpu: Cpu, rights: Rights) -> u64 {
    let block = private_block(cpu);
    block
        .whole_or_split(|page| Snp.pvalidate(page, true))
        .and_then(|()| Snp.zero(block))
        .and_then(|()| block.whole_or_split(|page| Snp.rmpadjust(page, rights)))
        .or_end("cannot validate and grant memory");
    block.address()
}

pub fn small(address: u64) -> Page {
    Page::small(address).or_end("a page is misaligned")
}

/// A 4 KiB operation within a 2 MiB entry makes the host split it.
pub fn split(cpu: Cpu) -> Finding {
    let instructions: [fn(Page) -> Result<(), Failure>; 2] = [
        |page| Snp.rmpadjust(page, GRANT),
        |page| Snp.pvalidate(page, false),
    ];
    for instruction in instructions {
        let block = private_block(cpu);
        match Snp.pvalidate(block, true) {
            Err(Failure::SIZE_MISMATCH) => return Ok("the host makes only 4 KiB entries".into()),
            outcome => outcome.and_then(|()| instruction(small(block.address()))),
        }
        .map_err(|failure| format!("the instruction failed: {failure:?}"))?;
    }
    Ok("the host split 2 MiB entries".into())
}

/// RMPADJUST does not succeed on a page that is not validated.
pub fn adjust_unvalidated(cpu: Cpu) -> Finding {
    match Snp.rmpadjust(small(private_block(cpu).address()), GRANT) {
        Ok(()) => Err("it succeeded".into()),
        Err(Failure::Fault) => Ok("it raised an exception".into()),
        Err(failure) => Ok(format!("it failed: {failure:?}")),
    }
}
