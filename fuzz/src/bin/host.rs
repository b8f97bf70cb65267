//! SVSM calls under a host that remaps pages, the launch parameters, the CPUID page, and the
//! replies to guest messages. The first byte picks one. The model of the RMP does the checking.

#![no_main]
#![allow(dead_code, reason = "the SVSM's tests use more of their two modules")]

#[path = "../../../monitor/svsm/tests/svsm/guest.rs"]
mod guest;
#[path = "../../../monitor/svsm/tests/svsm/machine.rs"]
mod machine;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use guest::{ARENA, CALLING_AREA, Guest, LIST, OTHER_APIC_ID};
use machine::Machine;
use wallet_abi::snp::cpuid::CpuidPage;
use wallet_abi::snp::message::{AUTHENTICATED, Message, ReportResponse, kind};
use wallet_abi::snp::rmp::permission::WRITE;
use wallet_abi::snp::svsm::core_call;
use wallet_abi::snp::vmsa::Vmsa;
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_fuzz::{plant, random_seeds};
use wallet_model::Dice;
use wallet_svsm::layout::{GUEST_BOOT_VMSA, MONITOR};
use wallet_svsm::{Error, Reporter, vmsa};
use zerocopy::{FromBytes, IntoBytes};

const EDGES: [u64; 6] = [
    LIST,
    CALLING_AREA,
    ARENA.start,
    ARENA.end,
    MONITOR.start,
    GUEST_BOOT_VMSA,
];

/// Any value that starts with `bytes`.
fn overlay<T: FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut value = T::new_zeroed();
    (value.as_mut_bytes().iter_mut().zip(bytes)).for_each(|(to, from)| *to = *from);
    value
}

fn block(dice: &Dice) -> u64 {
    match dice.one_in(8) {
        true => dice.awkward(&EDGES),
        false => ARENA.start + dice.below(3) * LARGE_PAGE_SIZE,
    }
}

fn page(dice: &Dice) -> u64 {
    block(dice).wrapping_add(dice.pick(&[0, 1, 2, 511]) * PAGE_SIZE)
}

fn svsm(dice: &Dice) {
    let (machine, mut firmware) = (Machine::default(), guest::firmware());
    while dice.one_in(8) {
        let at = dice.below(size_of_val(&firmware) as u64 / 8) as usize * 8;
        firmware.as_mut_bytes()[at..][..8].copy_from_slice(dice.awkward(&EDGES).as_bytes());
    }
    let Ok(guest) = Guest::start_with(&machine, &firmware) else {
        return;
    };
    machine.racing_guest.set(true);
    if dice.one_in(2) {
        let random = fastrand::Rng::with_seed(dice.below(1 << 16));
        machine.turn_hostile(ARENA, dice.pick(&[3, 10, 1000]), random);
    }
    while !dice.is_empty() {
        step(&guest, dice);
    }
}

fn step(guest: &Guest, dice: &Dice) {
    let writable =
        |address| address < ARENA.end && guest.machine.frame(address).cached[2] & WRITE != 0;
    match dice.below(12) {
        0..3 => {
            let flags = || dice.pick(&[4, 5, 0, 1, 12, 13, dice.byte().into()]);
            let entries: Vec<u64> = (0..=dice.below(3)).map(|_| page(dice) | flags()).collect();
            guest.pvalidate(&entries);
        }
        3 => {
            guest.poke(
                LIST,
                &[dice.awkward(&[1, 511, 2 | 1 << 16]), page(dice) | 4],
            );
            guest.call(
                core_call::PVALIDATE,
                LIST + dice.pick(&[0, 0, 8, 4080, 4088]),
                0,
                0,
            );
        }
        4 | 5 => {
            let (address, vmpl) = (page(dice), dice.pick(&[2, 2, 2, 0, 1, 3]));
            if address.is_multiple_of(PAGE_SIZE) && writable(address) {
                let (efer, sev_features) =
                    (dice.pick(&[1 << 12, 1 << 12, 0]), dice.pick(&[1, 1, 5]));
                guest.poke(
                    address,
                    &Vmsa {
                        vmpl,
                        efer,
                        sev_features,
                        ..vmsa::reset()
                    },
                );
            }
            guest.create_vcpu(address, page(dice));
        }
        6 | 7 => {
            let number = dice.pick(&[3, 3, 0, 1, 2, 6, 7, dice.byte().into()]);
            let rcx = if dice.one_in(4) {
                dice.awkward(&[1, 0x5741_4C54_0000_0001])
            } else {
                page(dice)
            };
            guest.call(number, rcx, page(dice), dice.pick(&[OTHER_APIC_ID, 0, 9]));
        }
        8 => {
            let start = block(dice);
            if guest.svsm.donate(start).is_ok() {
                let pool = start..start + LARGE_PAGE_SIZE;
                guest.machine.each_copy(pool, |frame| frame.secret = true);
            }
        }
        9 => drop(guest.svsm.give_back(block(dice))),
        10 => guest
            .svsm
            .serve(dice.below(3) as usize, |_| Err(Error::UnsupportedProtocol)),
        _ => {
            let address = page(dice).wrapping_add(PAGE_SIZE - 8);
            let _ = guest.svsm.read_guest(address, &mut [0; 16]);
            let _ = guest.svsm.write_guest(address, &[0xA5; 16]);
        }
    }
}

fn cpuid(bytes: &[u8]) {
    let [leaf, subleaf, xcr0]: [u32; 3] = overlay(bytes);
    let page: CpuidPage = overlay(bytes.get(12..).unwrap_or_default());
    for (leaf, subleaf) in [(leaf, subleaf), (1, 0), (0xD, 0), (0xD, 1)] {
        wallet_snp::cpuid::lookup(&page, leaf, subleaf, Some(xcr0.into()));
    }
}

/// The host answers with `bytes`; and then the security processor does, with their header or not.
fn report(bytes: &[u8]) {
    let (key, mut reporter) = ([7; 32], Reporter::new(&[7; 32]));
    let forged: Message = overlay(bytes);
    assert_eq!(
        reporter.report(&[0; 64], |_| Some(forged)).err(),
        Some(Error::Busy)
    );
    let _ = reporter.report(&[0; 64], |request| {
        let Message {
            mut header,
            mut payload,
        } = forged;
        if header.sequence.is_multiple_of(2) {
            (header.sequence, header.message_type) =
                (request.header.sequence + 1, kind::REPORT_RESPONSE);
            header.message_size %= 2 * size_of::<ReportResponse>() as u16;
        }
        let iv: [u8; 12] = overlay(header.sequence.as_bytes());
        let body = payload.get_mut(..header.message_size.into())?.into();
        let covered = &header.as_bytes()[AUTHENTICATED];
        let tag = Aes256Gcm::new(&key.into()).encrypt_inout_detached(&iv.into(), covered, body);
        header.auth_tag = overlay(&tag.unwrap());
        Some(Message { header, payload })
    });
}

libfuzzer_sys::fuzz_target!(init: plant(random_seeds(200)), |input: &[u8]| {
    match input.split_first() {
        Some((0..32, bytes)) => cpuid(bytes),
        Some((32..64, bytes)) => report(bytes),
        _ => {
            let dice = Dice::default();
            dice.load(input.get(1..).unwrap_or_default());
            svsm(&dice);
        }
    }
});
