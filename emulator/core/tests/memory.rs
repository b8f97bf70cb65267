//! The RMP's rules, and that the nested page tables never allow more than it does.

mod common;

use common::{FakeHost, machine};
use wallet_abi::snp::rmp::permission::{ALL, EXECUTE_SUPERVISOR, EXECUTE_USER, READ, WRITE};
use wallet_abi::snp::rmp::{
    FAIL_INPUT, FAIL_INUSE, FAIL_PERMISSION, FAIL_SIZEMISMATCH, SUCCESS, adjust,
};
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_emulator_core::C_BIT;
use wallet_emulator_core::host::Physical;
use wallet_emulator_core::memory::{Access, Denial, Memory};
use wallet_emulator_core::options::Opt;
use wallet_emulator_core::rmp::VMSA;

const BLOCK: u64 = 2 * LARGE_PAGE_SIZE;
const PAGE: u64 = BLOCK + 5 * PAGE_SIZE;

fn private(address: u64, vmpl: usize, needs: u8) -> Access {
    Access {
        address,
        private: true,
        vmpl,
        needs,
    }
}

fn grant(vmpl: usize, permissions: u8) -> u64 {
    vmpl as u64 | u64::from(permissions) << adjust::PERMISSION_SHIFT
}

/// A machine whose [`BLOCK`] is one validated large page.
fn validated() -> (FakeHost, Memory) {
    validated_with(&[Opt::LargePages])
}

fn validated_with(options: &[Opt]) -> (FakeHost, Memory) {
    let (host, mut memory) = machine(options);
    memory.convert(&host, BLOCK, true, true).unwrap();
    assert_eq!(
        memory.pvalidate(&host, BLOCK, true, true),
        Ok((SUCCESS, false))
    );
    (host, memory)
}

#[test]
fn a_page_is_usable_only_when_private_and_validated() {
    let (host, mut memory) = machine(&[]);
    let access = private(PAGE, 0, READ);
    assert_eq!(memory.check(access), Err(Denial::WrongState));
    assert_eq!(
        memory.pvalidate(&host, PAGE, false, true),
        Err(Denial::WrongState)
    );
    memory.convert(&host, PAGE, false, true).unwrap();
    assert_eq!(memory.check(access), Err(Denial::NotValidated));
    assert_eq!(
        memory.rmpadjust(&host, 0, PAGE, false, grant(1, ALL)),
        Err(Denial::NotValidated)
    );
    assert_eq!(
        memory.pvalidate(&host, PAGE, false, true),
        Ok((SUCCESS, false))
    );
    assert_eq!(
        memory.pvalidate(&host, PAGE, false, true),
        Ok((SUCCESS, true))
    );
    assert_eq!(memory.check(access), Ok(PAGE));
    assert_eq!(memory.check(private(PAGE, 1, READ)), Err(Denial::Forbidden));
    assert_eq!(memory.shared(PAGE), Err(Denial::WrongState));
    assert_eq!(
        memory.check(private(common::RAM[0].end, 0, READ)),
        Err(Denial::Unbacked)
    );
}

#[test]
fn by_default_the_host_makes_only_small_entries() {
    let (host, mut memory) = machine(&[]);
    memory.convert(&host, BLOCK, true, true).unwrap();
    assert_eq!(
        memory.pvalidate(&host, BLOCK, true, true),
        Ok((FAIL_SIZEMISMATCH, false))
    );
    assert_eq!(
        memory.pvalidate(&host, PAGE, false, true),
        Ok((SUCCESS, false))
    );
}

#[test]
fn with_stale_tlbs_a_revoked_permission_lasts_until_the_flush() {
    let (host, mut memory) = validated_with(&[Opt::LargePages, Opt::StaleTlb]);
    let reached = |memory: &Memory| walk(&host, memory.nested_root(2), PAGE | C_BIT).is_some();
    memory
        .rmpadjust(&host, 0, BLOCK, true, grant(2, ALL))
        .unwrap();
    memory.admit(&host, private(PAGE, 2, READ), PAGE | C_BIT);
    memory
        .rmpadjust(&host, 0, BLOCK, true, grant(2, 0))
        .unwrap();
    assert!(reached(&memory));
    memory.flush(&host, 0);
    assert_eq!((reached(&memory), host.flushed.get()), (false, 0b101));
}

#[test]
fn with_stale_caches_a_new_page_must_be_read_before_it_is_written() {
    let (host, mut memory) = validated_with(&[Opt::LargePages, Opt::StaleCache]);
    let write = |page| private(page, 0, READ | WRITE);
    assert_eq!(memory.check(write(PAGE)), Err(Denial::Unread));
    memory.admit(&host, private(PAGE, 0, READ), PAGE | C_BIT);
    assert_eq!(memory.check(write(PAGE)), Ok(PAGE));
    assert_eq!(memory.check(write(BLOCK)), Err(Denial::Unread));
}

#[test]
fn a_small_operation_splits_a_large_page_for_good() {
    let (host, mut memory) = validated();
    assert_eq!(
        memory.pvalidate(&host, PAGE, true, true),
        Ok((FAIL_INPUT, false))
    );
    assert_eq!(
        memory.rmpadjust(&host, 0, BLOCK, true, grant(2, READ)),
        Ok(SUCCESS)
    );
    assert_eq!(
        memory.pvalidate(&host, PAGE, false, false),
        Ok((SUCCESS, false))
    );
    assert_eq!(
        memory.check(private(PAGE, 2, READ)),
        Err(Denial::NotValidated)
    );
    assert_eq!(
        memory.check(private(PAGE + PAGE_SIZE, 2, READ)),
        Ok(PAGE + PAGE_SIZE)
    );
    assert_eq!(
        memory.pvalidate(&host, BLOCK, true, true),
        Ok((FAIL_SIZEMISMATCH, false))
    );
    assert_eq!(
        memory.rmpadjust(&host, 0, BLOCK, true, grant(2, ALL)),
        Ok(FAIL_SIZEMISMATCH)
    );
}

#[test]
fn a_vmpl_passes_on_only_what_it_has_and_only_downwards() {
    let (host, mut memory) = validated();
    for (vmpl, attributes, result) in [
        (0, grant(1, READ), SUCCESS),
        (0, grant(0, ALL), FAIL_PERMISSION),
        (1, grant(1, READ), FAIL_PERMISSION),
        (2, grant(1, 0), FAIL_PERMISSION),
        (1, grant(2, READ | WRITE), FAIL_PERMISSION),
        (1, grant(2, READ) | adjust::VMSA, SUCCESS),
        (0, grant(4, READ), FAIL_INPUT),
        (0, grant(1, WRITE), FAIL_INPUT),
        (0, grant(1, READ | EXECUTE_SUPERVISOR), FAIL_INPUT),
        (0, grant(1, 0x20), FAIL_INPUT),
        (0, grant(1, READ) | 1 << 17, FAIL_INPUT),
    ] {
        let found = memory.rmpadjust(&host, vmpl, PAGE, false, attributes);
        assert_eq!(found, Ok(result), "VMPL-{vmpl} with {attributes:#x}");
    }
    let (_, entry) = memory.private(PAGE).unwrap();
    assert_eq!(
        [1, 2, 3].map(|vmpl| entry.permissions(vmpl)),
        [READ, READ, 0]
    );
    assert!(!entry.is(VMSA), "only VMPL-0 makes a VMSA");
}

#[test]
fn a_running_vmsa_cannot_be_written_adjusted_or_reclaimed() {
    let (host, mut memory) = validated();
    assert_eq!(
        memory.rmpadjust(&host, 0, PAGE, false, grant(1, 0) | adjust::VMSA),
        Ok(SUCCESS)
    );
    memory.occupy(&host, 3, PAGE);
    assert_eq!(
        memory.check(private(PAGE + 8, 0, READ | WRITE)),
        Err(Denial::InUse(3))
    );
    assert_eq!(
        memory.rmpadjust(&host, 0, PAGE, false, grant(1, 0)),
        Ok(FAIL_INUSE)
    );
    assert_eq!(
        memory.convert(&host, PAGE, false, false),
        Err(Denial::InUse(3))
    );
    memory.vacate(&host, 3);
    assert_eq!(memory.check(private(PAGE, 0, READ | WRITE)), Ok(PAGE));
}

#[test]
fn a_page_that_becomes_shared_loses_its_contents_and_its_rights() {
    let (host, mut memory) = validated();
    memory
        .rmpadjust(&host, 0, PAGE, false, grant(2, ALL))
        .unwrap();
    host.write(PAGE + 100, b"secret");
    memory.convert(&host, PAGE, false, true).unwrap();
    assert_eq!(
        memory.check(private(PAGE, 2, READ)),
        Ok(PAGE),
        "it was private already"
    );
    memory.convert(&host, PAGE, false, false).unwrap();
    assert_eq!(host.read::<[u8; 6]>(PAGE + 100), [0; 6]);
    memory.convert(&host, PAGE, false, true).unwrap();
    assert_eq!(
        memory.pvalidate(&host, PAGE, false, true),
        Ok((SUCCESS, false))
    );
    assert_eq!(memory.check(private(PAGE, 2, READ)), Err(Denial::Forbidden));
}

#[test]
fn a_host_cannot_swap_pages_unnoticed_unless_both_are_validated() {
    let (host, mut memory) = validated();
    let access = private(PAGE, 0, READ);
    memory.redirect(&host, PAGE, PAGE + PAGE_SIZE);
    assert_eq!(memory.check(access), Err(Denial::Misplaced));

    let other = memory.map.take_spare(PAGE_SIZE).unwrap();
    memory.redirect(&host, PAGE, other);
    memory.convert(&host, PAGE, false, true).unwrap();
    assert_eq!(memory.check(access), Err(Denial::NotValidated));

    // The attack that a guest invites by validating an address twice.
    memory.pvalidate(&host, PAGE, false, true).unwrap();
    assert_eq!(memory.check(access), Ok(other));
    memory.redirect(&host, PAGE, PAGE);
    assert_eq!(memory.check(access), Ok(PAGE));
}

/// What the processor would find in the nested tables: the host page and the rights to it.
fn walk(host: &FakeHost, root: u64, alias: u64) -> Option<(u64, u8)> {
    let mut entry = root;
    for shift in [39, 30, 21, 12] {
        entry = host.read((entry & 0xF_FFFF_FFFF_F000) + (alias >> shift & 511) * 8);
        if entry & 1 == 0 {
            return None;
        }
        if shift == 12 || entry & 0x80 != 0 {
            let write = if entry & 2 != 0 { WRITE } else { 0 };
            let execute = if entry >> 63 == 0 { EXECUTE_USER } else { 0 };
            let page = (entry & 0xF_FFFF_FFFF_F000) + alias % (1 << shift);
            return Some((page, READ | write | execute));
        }
    }
    unreachable!()
}

/// Whether the RMP lets `vmpl` have these rights to `page` through `alias`.
fn allowed(memory: &Memory, vmpl: usize, alias: u64, (page, rights): (u64, u8)) -> bool {
    let address = alias & !C_BIT;
    let as_private = |needs| memory.check(private(address, vmpl, needs)) == Ok(page);
    as_private(rights)
        || (rights & EXECUTE_USER != 0 && as_private(rights ^ EXECUTE_USER | EXECUTE_SUPERVISOR))
        || (alias == address && rights & EXECUTE_USER == 0 && memory.shared(address) == Ok(page))
}

#[test]
fn the_nested_tables_never_allow_more_than_the_rmp_and_a_flush_ends_every_loss() {
    let pages = [BLOCK, PAGE, BLOCK + LARGE_PAGE_SIZE - PAGE_SIZE];
    let aliases = pages.iter().flat_map(|&page| [page, page | C_BIT]);
    let places: Vec<_> = aliases
        .flat_map(|alias| (0..3).map(move |vmpl| (vmpl, alias)))
        .collect();
    let mut admitted = 0;
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (host, mut memory) = if seed % 2 == 0 {
            validated()
        } else {
            machine(&[Opt::LargePages][..seed as usize / 2 % 2])
        };
        let mut tlb = vec![Vec::new(); 3];
        for step in 0..60 {
            let large = random.u8(0..4) != 0 && step < 30;
            let address = if large {
                BLOCK
            } else {
                pages[random.usize(0..3)]
            };
            let vmpl = random.usize(0..3);
            match random.u8(0..12) {
                0 => drop(memory.convert(&host, address, large, random.u8(0..4) != 0)),
                1 | 2 => drop(memory.pvalidate(&host, address, large, random.u8(0..4) != 0)),
                3..6 => {
                    let attributes =
                        grant(vmpl.max(1), [0, 1, 3, 5, 7, 13, 15][random.usize(0..7)]);
                    let _ = memory.rmpadjust(&host, 0, address, large, attributes);
                }
                _ => {
                    let extra = [0, WRITE, EXECUTE_USER][random.usize(0..3)];
                    let is_private = extra == EXECUTE_USER || random.bool();
                    let access = Access {
                        address,
                        private: is_private,
                        vmpl,
                        needs: READ | extra,
                    };
                    let c_bit = if is_private && random.u8(0..4) != 0 {
                        C_BIT
                    } else {
                        0
                    };
                    if let Ok(page) = memory.check(access) {
                        memory.admit(&host, access, address | c_bit);
                        let found = walk(&host, memory.nested_root(vmpl), address | c_bit);
                        let reached = found.map(|(page, rights)| (page, rights & access.needs));
                        assert_eq!(reached, Some((page, access.needs)), "seed {seed}");
                        admitted += 1;
                    }
                }
            }
            // For VMPL-3, so that the others are flushed only if they have lost something.
            memory.flush(&host, 3);
            let flushed = host.flushed.take();
            (0..3)
                .filter(|vmpl| flushed >> vmpl & 1 != 0)
                .for_each(|vmpl| tlb[vmpl].clear());
            for &(vmpl, alias) in &places {
                let found = walk(&host, memory.nested_root(vmpl), alias).map(|to| (alias, to));
                let new = found.filter(|entry| !tlb[vmpl].contains(entry));
                tlb[vmpl].extend(new);
            }
            for (vmpl, entries) in tlb.iter().enumerate() {
                for &(alias, to) in entries {
                    assert!(
                        allowed(&memory, vmpl, alias, to),
                        "seed {seed}, step {step}"
                    );
                }
            }
        }
    }
    assert!(admitted > 500, "only {admitted} accesses were allowed");
}
