//! What the launch leaves in place for good, and the largest VM.

use wallet_abi::snp::rmp::permission::{EXECUTE_SUPERVISOR, EXECUTE_USER, READ, WRITE};
use wallet_abi::snp::svsm::{core_call, result};
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_svsm::layout::{GUEST_LIMIT, MAX_CPUS, RESET_PAGE, RESET_STACK};
use wallet_svsm::parameters::{Firmware, Region};
use wallet_svsm::{Error, vmsa};

use crate::guest::{ARENA, CALLING_AREA, Guest, LARGE, RESCIND, VALIDATE, firmware};
use crate::machine::Machine;

/// A guest of the largest size, whose firmware ends with the reset vector.
fn largest(machine: &Machine) -> Guest<'_> {
    let (start, end) = (RESET_PAGE - PAGE_SIZE, RESET_PAGE + PAGE_SIZE);
    let firmware = Firmware {
        image: Region { start, end },
        ..firmware()
    };
    let apic_ids: Vec<_> = (0..MAX_CPUS as u32).collect();
    Guest::start_sized(machine, &firmware, GUEST_LIMIT, &apic_ids).unwrap()
}

/// The answer to each call that could change the page or have the monitor write it.
fn attempts(guest: &Guest, page: u64) -> [u64; 4] {
    guest.accept(ARENA.start);
    guest.poke(ARENA.start + PAGE_SIZE, &vmsa::reset());
    [
        guest.pvalidate(&[page | RESCIND]),
        guest.call(core_call::REMAP_CA, page, 0, 0),
        guest.create_vcpu(page, ARENA.start),
        guest.create_vcpu(ARENA.start + PAGE_SIZE, page),
    ]
}

#[test]
fn the_guest_can_run_the_reset_vector_and_never_change_it() {
    let machine = Machine::default();
    let guest = largest(&machine);
    assert_eq!(attempts(&guest, RESET_PAGE), [result::INVALID_ADDRESS; 4]);
    assert_eq!(
        guest.pvalidate(&[RESET_PAGE | VALIDATE]),
        result::INVALID_ADDRESS
    );
    assert_eq!(
        guest.svsm.write_guest(RESET_PAGE, b"x"),
        Err(Error::InvalidAddress)
    );
    let run = READ | EXECUTE_USER | EXECUTE_SUPERVISOR;
    assert_eq!(machine.frame(RESET_PAGE).permissions[1..3], [0, run]);
    assert_eq!(
        machine.frame(RESET_PAGE - PAGE_SIZE).permissions[2],
        run | WRITE
    );
}

#[test]
fn the_stack_of_the_reset_state_is_never_validated() {
    let machine = Machine::default();
    let guest = largest(&machine);
    assert_eq!(
        guest.pvalidate(&[LARGE | VALIDATE]),
        result::INVALID_ADDRESS
    );
    let list = [RESET_STACK, RESET_STACK + PAGE_SIZE].map(|page| page | VALIDATE);
    assert_eq!(
        guest.pvalidate(&list),
        result::SUCCESS,
        "OVMF must be able to go on"
    );
    assert_eq!(attempts(&guest, RESET_STACK), [result::INVALID_ADDRESS; 4]);
    assert!(!machine.frame(RESET_STACK).validated);
    assert!(machine.frame(RESET_STACK + PAGE_SIZE).validated);
}

#[test]
fn a_firmware_that_asks_for_that_stack_does_not_start() {
    let mut firmware = firmware();
    firmware.memory[1] = Region {
        start: RESET_STACK,
        end: RESET_STACK + PAGE_SIZE,
    };
    let machine = Machine::default();
    assert_eq!(
        Guest::start_with(&machine, &firmware).err(),
        Some(Error::InvalidAddress)
    );
}

#[test]
fn the_last_block_of_256_gib_joins_the_pool_and_no_ring_0_may_run_it() {
    const { assert!(GUEST_LIMIT >= (256 + 4) << 30) };
    let machine = Machine::default();
    let guest = largest(&machine);
    let last = GUEST_LIMIT - LARGE_PAGE_SIZE;
    machine.back(last, false);
    guest.accept(last);
    assert_eq!(guest.svsm.donate(last), Ok(()));
    let permissions = machine.frame(GUEST_LIMIT - PAGE_SIZE).permissions;
    assert_eq!(permissions[1..], [READ | WRITE | EXECUTE_USER, 0, 0]);
    assert_eq!(
        guest.pvalidate(&[GUEST_LIMIT | VALIDATE]),
        result::INVALID_ADDRESS
    );
}

#[test]
fn each_of_64_vcpus_gets_a_vmsa() {
    let machine = Machine::default();
    let guest = largest(&machine);
    guest.accept(ARENA.start);
    let create = |apic_id: u64| {
        let page = ARENA.start + apic_id * PAGE_SIZE;
        guest.poke(page, &vmsa::reset());
        guest.call(core_call::CREATE_VCPU, page, CALLING_AREA, apic_id)
    };
    for apic_id in 1..64 {
        assert_eq!(create(apic_id), result::SUCCESS);
        assert!(guest.svsm.has_guest(apic_id as usize));
    }
    assert_eq!(create(64), result::INVALID_PARAMETER);
}
