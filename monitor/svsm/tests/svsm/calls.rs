//! The launch and the core protocol, one refusal at a time.

use wallet_abi::snp::cpuid::CpuidPage;
use wallet_abi::snp::rmp::permission::{ALL, NONE};
use wallet_abi::snp::secrets::SecretsPage;
use wallet_abi::snp::svsm::core_call::*;
use wallet_abi::snp::svsm::pvalidate_entry::IGNORE_UNCHANGED;
use wallet_abi::snp::svsm::{PageListHeader, result::*};
use wallet_abi::snp::vmsa::{EFER_SVME, LAUNCH_ADDRESS, Vmsa, features};
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE, call};
use wallet_svsm::layout::{self, GUEST_BOOT_VMSA};
use wallet_svsm::parameters::Region;
use wallet_svsm::{Error, vmsa};

use crate::guest::*;
use crate::machine::Machine;

const PAGE: u64 = ARENA.start + PAGE_SIZE;
const NEXT_PAGE: u64 = PAGE + PAGE_SIZE;
const SECOND: u64 = ARENA.start + LARGE_PAGE_SIZE;
const WALLET_CALL: u64 = (call::PROTOCOL as u64) << 32;

/// Runs a test on a guest that has validated the first 2 MiB of the arena.
fn with_guest(test: impl FnOnce(&Guest)) {
    let machine = Machine::default();
    let guest = Guest::start(&machine);
    guest.accept(ARENA.start);
    test(&guest);
}

#[test]
fn the_firmware_finds_its_pages_but_not_the_privileged_keys() {
    with_guest(|guest| {
        let secrets: SecretsPage = guest.peek(SECRETS);
        assert_eq!(secrets.vmpck, [[0; 32], [0; 32], [3; 32], [4; 32]]);
        assert_eq!(
            (secrets.svsm_base, secrets.svsm_size),
            (0x80_0000_0000, 154 << 20)
        );
        assert_eq!(
            (secrets.svsm_caa, secrets.svsm_guest_vmpl),
            (CALLING_AREA, 2)
        );
        assert_eq!(guest.peek::<CpuidPage>(CPUID).count, 7);
        assert_eq!(&guest.peek::<[u8; 4]>(IMAGE), b"OVMF");
        assert_eq!(guest.machine.frame(IMAGE).permissions[2], ALL);
        assert_eq!(guest.machine.frame(GUEST_BOOT_VMSA).permissions, [NONE; 4]);
        assert_eq!(guest.pvalidate(&[IMAGE | VALIDATE]), PVALIDATE_UNCHANGED);
    });
}

#[test]
fn firmware_regions_cannot_overlap_or_name_the_monitor() {
    for start in [IMAGE, SECRETS, layout::SECRETS, LAUNCH_ADDRESS, PAGE + 1] {
        let mut firmware = firmware();
        firmware.memory[1] = Region {
            start,
            end: start + PAGE_SIZE,
        };
        assert!(
            Guest::start_with(&Machine::default(), &firmware).is_err(),
            "{start:#x}"
        );
    }
}

#[test]
fn a_call_is_served_once_and_only_after_a_vmgexit_from_ring_0() {
    with_guest(|guest| {
        let raise = |change: fn(&mut Vmsa)| {
            guest.raise(GUEST_BOOT_VMSA, CALLING_AREA, [99, 0, 0, 0]);
            let mut registers = guest.peek(GUEST_BOOT_VMSA);
            change(&mut registers);
            guest.poke(GUEST_BOOT_VMSA, &registers);
        };
        raise(|registers| registers.cpl = 3);
        assert_eq!(guest.enter(), 99);
        raise(|registers| registers.guest_exit_code = 0x60);
        assert_eq!(guest.enter(), 99);
        raise(|_| ());
        assert_eq!(guest.enter(), UNSUPPORTED_CALL);
        assert_eq!(guest.peek::<u8>(CALLING_AREA), 0);
        raise(|_| ());
        guest.poke(CALLING_AREA, &0u8);
        assert_eq!(guest.enter(), 99);
    });
}

#[test]
fn the_guest_cannot_run_during_its_call() {
    with_guest(|guest| {
        let runnable = || guest.peek::<Vmsa>(GUEST_BOOT_VMSA).efer & EFER_SVME != 0;
        guest.raise(GUEST_BOOT_VMSA, CALLING_AREA, [WALLET_CALL | 3, 4, 5, 6]);
        guest.svsm.serve(0, |call| {
            assert!(!runnable());
            assert_eq!((call.protocol, call.number), (call::PROTOCOL, 3));
            assert_eq!((call.rcx, call.rdx, call.r8), (4, 5, 6));
            Err(Error::Busy)
        });
        assert!(runnable());
        assert_eq!(guest.enter(), BUSY);
    });
}

#[test]
fn queries_name_the_versions_served() {
    with_guest(|guest| {
        let answer = |number, rcx| {
            (
                guest.call(number, rcx, 0, 0),
                guest.peek::<Vmsa>(GUEST_BOOT_VMSA).rcx,
            )
        };
        assert_eq!(answer(QUERY_PROTOCOL, 1), (SUCCESS, 1 << 32 | 1));
        assert_eq!(
            answer(QUERY_PROTOCOL, WALLET_CALL | 2),
            (SUCCESS, 2 << 32 | 2)
        );
        assert_eq!(answer(QUERY_PROTOCOL, WALLET_CALL | 1), (SUCCESS, 0));
        assert_eq!(answer(QUERY_PROTOCOL, 2), (SUCCESS, 0));
        assert_eq!(answer(QUERY_PROTOCOL, 1 << 32 | 1), (SUCCESS, 0));
        assert_eq!(answer(CONFIGURE_VTOM, 1), (SUCCESS, 0));
        assert_eq!(answer(CONFIGURE_VTOM, 2).0, INVALID_REQUEST);
    });
}

#[test]
fn no_call_takes_a_page_of_the_monitor_or_the_pool() {
    with_guest(|guest| {
        guest.accept(SECOND);
        guest.svsm.donate(SECOND).unwrap();
        guest.poke(PAGE, &vmsa::reset());
        let last = 0u64.wrapping_sub(PAGE_SIZE);
        for address in [
            SECOND + PAGE_SIZE,
            ARENA.end + PAGE_SIZE,
            layout::SECRETS,
            GUEST_BOOT_VMSA,
            LAUNCH_ADDRESS,
            last,
        ] {
            let codes = [
                guest.pvalidate(&[address | VALIDATE | IGNORE_UNCHANGED]),
                guest.pvalidate(&[address | RESCIND | IGNORE_UNCHANGED]),
                guest.call(PVALIDATE, address, 0, 0),
                guest.call(REMAP_CA, address, 0, 0),
                guest.create_vcpu(address, PAGE),
                guest.create_vcpu(PAGE, address),
            ];
            assert_eq!(codes, [INVALID_ADDRESS; 6], "{address:#x}");
            assert_eq!(guest.call(DELETE_VCPU, address, 0, 0), INVALID_PARAMETER);
            assert_eq!(
                guest.svsm.read_guest(address, &mut [0]),
                Err(Error::InvalidAddress)
            );
            assert_eq!(
                guest.svsm.write_guest(address, &[0]),
                Err(Error::InvalidAddress)
            );
        }
        assert_eq!(
            guest.svsm.write_guest(u64::MAX, &[0; 2]),
            Err(Error::InvalidAddress)
        );
    });
}

#[test]
fn a_malformed_list_is_refused_and_a_failed_entry_is_named() {
    with_guest(|guest| {
        for (list, count, next) in [
            (LIST, 0, 0),
            (LIST, 1, 1),
            (LIST, 512, 0),
            (LIST + 4088, 1, 0),
            (LIST + 4, 1, 0),
        ] {
            guest.poke(LIST + 8, &[PAGE | VALIDATE | IGNORE_UNCHANGED; 511]);
            guest.poke(
                list,
                &PageListHeader {
                    count,
                    next,
                    reserved: 0,
                },
            );
            assert_eq!(guest.call(PVALIDATE, list, 0, 0), INVALID_PARAMETER);
        }
        for entry in [SECOND | 2, SECOND | 0x10, (SECOND + PAGE_SIZE) | LARGE] {
            assert_eq!(guest.pvalidate(&[entry | VALIDATE]), INVALID_PARAMETER);
        }
        let entries =
            [SECOND | LARGE, BACKED_SMALL | LARGE, BACKED_SMALL].map(|entry| entry | VALIDATE);
        assert_eq!(guest.pvalidate(&entries), PROTOCOL_BASE + 6);
        assert_eq!(guest.peek::<PageListHeader>(LIST).next, 1);
    });
}

#[test]
fn a_second_copy_of_a_page_is_never_validated() {
    with_guest(|guest| {
        guest.machine.assign(PAGE, None);
        assert_eq!(
            guest.pvalidate(&[PAGE | RESCIND | IGNORE_UNCHANGED]),
            INVALID_ADDRESS
        );
        assert_eq!(guest.pvalidate(&[PAGE | VALIDATE]), PVALIDATE_UNCHANGED);
        assert_eq!(
            guest.pvalidate(&[PAGE | VALIDATE | IGNORE_UNCHANGED]),
            SUCCESS
        );
        assert!(!guest.machine.frame(PAGE).validated);
        assert!(guest.svsm.read_guest(PAGE, &mut [0]).is_err());
    });
}

#[test]
fn a_pool_page_that_the_host_moves_reaches_the_guest_zeroed() {
    with_guest(|guest| {
        guest.svsm.donate(ARENA.start).unwrap();
        guest.poke(PAGE, b"a tenant's key");
        guest.machine.assign(SECOND, Some(PAGE));
        assert_eq!(guest.pvalidate(&[SECOND | VALIDATE]), SUCCESS);
        assert!(guest.machine.frame(SECOND).is_zero());
    });
}

#[test]
fn a_donation_that_fails_leaves_the_guest_its_pages() {
    with_guest(|guest| {
        guest.poke(PAGE, b"kept");
        guest.machine.assign(NEXT_PAGE, None);
        assert!(guest.svsm.donate(ARENA.start).is_err());
        assert_eq!(guest.machine.frame(PAGE).permissions[1..3], [NONE, ALL]);
        assert_eq!(&guest.peek::<[u8; 4]>(PAGE), b"kept");
        assert_eq!(guest.svsm.donate(PAGE), Err(Error::InvalidParameter));
        guest.machine.swap_back(NEXT_PAGE);
        assert_eq!(guest.svsm.donate(ARENA.start), Ok(()));
    });
}

#[test]
fn a_vcpu_must_be_a_runnable_one_at_the_guests_vmpl_with_its_features() {
    with_guest(|guest| {
        let good = vmsa::reset();
        let reflecting = good.sev_features | features::REFLECT_VC;
        for bad in [
            Vmsa { vmpl: 0, ..good },
            Vmsa { vmpl: 1, ..good },
            Vmsa { efer: 0, ..good },
            Vmsa {
                sev_features: reflecting,
                ..good
            },
        ] {
            guest.poke(PAGE, &bad);
            assert_eq!(guest.create_vcpu(PAGE, NEXT_PAGE), INVALID_PARAMETER);
            assert_eq!(guest.machine.frame(PAGE).permissions[2], ALL);
        }
        guest.poke(PAGE, &good);
        assert_eq!(
            guest.call(CREATE_VCPU, PAGE, NEXT_PAGE, 1),
            INVALID_PARAMETER
        );
        assert!(!guest.svsm.has_guest(1));
        guest.machine.racing_guest.set(true);
        assert_eq!(guest.create_vcpu(PAGE, NEXT_PAGE), SUCCESS);
        assert!(guest.svsm.has_guest(1));
    });
}

#[test]
fn a_vmsa_cannot_be_deleted_while_its_call_is_served() {
    with_guest(|guest| {
        guest.poke(PAGE, &vmsa::reset());
        assert_eq!(guest.create_vcpu(PAGE, NEXT_PAGE), SUCCESS);
        guest.raise(PAGE, NEXT_PAGE, [WALLET_CALL, 0, 0, 0]);
        let mut during = None;
        guest.svsm.serve(1, |_| {
            during = Some(guest.call(DELETE_VCPU, PAGE, 0, 0));
            Ok(())
        });
        assert_eq!(during, Some(PROTOCOL_BASE + 3));
        assert_eq!(guest.call(DELETE_VCPU, PAGE, 0, 0), SUCCESS);
        assert_eq!(guest.peek::<Vmsa>(PAGE).efer & EFER_SVME, 0);
        assert!(!guest.svsm.has_guest(1));
    });
}

#[test]
fn calls_follow_the_calling_area_which_stays_the_guests() {
    with_guest(|guest| {
        guest.poke(PAGE, &1u8);
        assert_eq!(guest.call(REMAP_CA, PAGE, 0, 0), SUCCESS);
        assert_eq!([guest.peek::<u8>(PAGE), guest.peek(CALLING_AREA)], [0, 0]);
        assert_eq!(guest.call(99, 0, 0, 0), 99);
        guest.raise(GUEST_BOOT_VMSA, PAGE, [99, 0, 0, 0]);
        assert_eq!(guest.enter(), UNSUPPORTED_CALL);
        assert_eq!(guest.svsm.donate(ARENA.start), Err(Error::InvalidAddress));
    });
}
