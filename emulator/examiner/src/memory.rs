//! Page states, page sizes and the result codes of PVALIDATE and RMPADJUST.

use wallet_abi::snp::ghcb::exit;
use wallet_abi::snp::psc::{entry, operation};
use wallet_abi::snp::rmp::permission::ALL;
use wallet_abi::snp::rmp::{SIZE_2M, SIZE_4K};
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};

use crate::cpu::{peek, poke, pvalidate, rmpadjust, try_read};
use crate::ghcb::{Ghcb, SCRATCH};
use crate::layout::SHARED;

const SMALL: u64 = 4 * LARGE_PAGE_SIZE;
const LARGE: u64 = 5 * LARGE_PAGE_SIZE;
const REMAPPED: u64 = 6 * LARGE_PAGE_SIZE;

fn change_state(ghcb: Ghcb, page: u64, operation: u64) -> u64 {
    poke(
        SHARED + ghcb.buffer(),
        [0, page | operation << entry::OPERATION_SHIFT],
    );
    ghcb.call(exit::PAGE_STATE_CHANGE, 0, 0, &[(SCRATCH, ghcb.buffer())])
}

pub fn examine(ghcb: Ghcb) {
    ghcb.report(
        "make_private",
        change_state(ghcb, SMALL, operation::PRIVATE),
    );
    ghcb.report("read_unvalidated", try_read(SMALL));
    ghcb.report("adjust_unvalidated", rmpadjust(SMALL, SIZE_4K, 1, ALL, 0));
    ghcb.report("large_on_small", pvalidate(SMALL, SIZE_2M, true));
    ghcb.report("bad_size", pvalidate(SMALL, 2, true));
    ghcb.report(
        "validate_shared_mapping",
        pvalidate(SHARED + SMALL, SIZE_4K, true),
    );
    ghcb.report("validate", pvalidate(SMALL, SIZE_4K, true));
    ghcb.report("validate_again", pvalidate(SMALL, SIZE_4K, true));
    ghcb.report("read_validated", try_read(SMALL));
    ghcb.report("adjust_own_vmpl", rmpadjust(SMALL, SIZE_4K, 0, ALL, 0));
    poke(SMALL, 0x5EC2E7u64);
    ghcb.report("read_as_shared", peek(SHARED + SMALL));
    ghcb.report("read_after_shared", try_read(SMALL));

    let odd = LARGE + PAGE_SIZE;
    ghcb.report(
        "bad_state_change",
        change_state(ghcb, odd | entry::LARGE, operation::PRIVATE),
    );
    change_state(ghcb, LARGE | entry::LARGE, operation::PRIVATE);
    ghcb.report("large_misaligned", pvalidate(odd, SIZE_2M, true));
    ghcb.report("validate_large", pvalidate(LARGE, SIZE_2M, true));
    ghcb.report("read_large", try_read(odd));
    ghcb.report("rescind_within_large", pvalidate(odd, SIZE_4K, false));
    ghcb.report("read_rescinded", try_read(odd));
    ghcb.report("read_beside_rescinded", try_read(LARGE));
    ghcb.report("adjust_split_large", rmpadjust(LARGE, SIZE_2M, 1, ALL, 0));
}

/// Reads a page until the host takes it away.
pub fn await_remap(ghcb: Ghcb) {
    pvalidate(REMAPPED, SIZE_4K, true);
    ghcb.report("awaiting_remap", REMAPPED);
    let exception = core::iter::repeat_with(|| try_read(REMAPPED)).find(|&found| found != 0);
    ghcb.report("read_remapped", exception.unwrap_or(0));
}
