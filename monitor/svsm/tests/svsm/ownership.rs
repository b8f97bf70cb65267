//! Seeded runs of random calls. The machine checks safety, and a plain model the outcomes.

use std::collections::HashMap;
use std::ops::Range;

use fastrand::Rng;
use wallet_abi::snp::rmp::permission::{ALL, EXECUTE_USER, NONE, READ, WRITE};
use wallet_abi::snp::svsm::{core_call, result::SUCCESS};
use wallet_abi::snp::vmsa::Vmsa;
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_svsm::vmsa;

use crate::guest::{ARENA, Guest, LARGE, RESCIND, VALIDATE};
use crate::machine::{Machine, small_pages};

#[derive(Clone, Copy, Debug)]
enum Step {
    Accept(u64),
    Pvalidate {
        address: u64,
        large: bool,
        validate: bool,
    },
    Create {
        vmsa: u64,
        calling_area: u64,
        vmpl: u8,
    },
    Delete(u64),
    Donate(u64),
    GiveBack(u64),
    Read(u64),
    Write(u64),
}

/// The length of a copy, which starts 8 bytes before a page's end.
const COPY: usize = 16;

fn large_page(start: u64) -> Range<u64> {
    start..start + LARGE_PAGE_SIZE
}

/// Picks among few addresses, so that the steps collide.
fn random_step(rng: &mut Rng) -> Step {
    let large = ARENA.start + rng.u64(..3) * LARGE_PAGE_SIZE;
    let [small, other] = [(); 2].map(|()| large + [0, 1, 2, 511][rng.usize(..4)] * PAGE_SIZE);
    match rng.u8(..18) {
        0..3 => Step::Accept(large),
        3..5 => Step::Pvalidate {
            address: small,
            large: false,
            validate: rng.bool(),
        },
        5 => Step::Pvalidate {
            address: large,
            large: true,
            validate: rng.bool(),
        },
        6 | 16.. => Step::Create {
            vmsa: small,
            calling_area: other,
            vmpl: [0, 1, 2, 2, 2, 3][rng.usize(..6)],
        },
        7..10 => Step::Delete(small),
        10..12 => Step::Donate(large),
        12..14 => Step::GiveBack(large),
        14 => Step::Read(small + PAGE_SIZE - 8),
        15 => Step::Write(small + PAGE_SIZE - 8),
    }
}

/// Returns whether the step succeeded.
fn take(guest: &Guest, step: Step) -> bool {
    match step {
        Step::Accept(start) => {
            guest.accept(start);
            true
        }
        Step::Pvalidate {
            address,
            large,
            validate,
        } => {
            let flags = if large { LARGE } else { 0 } | if validate { VALIDATE } else { RESCIND };
            guest.pvalidate(&[address | flags]) == SUCCESS
        }
        Step::Create {
            vmsa,
            calling_area,
            vmpl,
        } => {
            if guest.machine.frame(vmsa).cached[2] & WRITE != 0 {
                guest.poke(
                    vmsa,
                    &Vmsa {
                        vmpl,
                        ..vmsa::reset()
                    },
                );
            }
            guest.create_vcpu(vmsa, calling_area) == SUCCESS
        }
        Step::Delete(vmsa) => guest.call(core_call::DELETE_VCPU, vmsa, 0, 0) == SUCCESS,
        Step::Donate(start) => {
            let donated = guest.svsm.donate(start).is_ok();
            if donated {
                guest
                    .machine
                    .each_copy(large_page(start), |frame| frame.secret = true);
            }
            donated
        }
        Step::GiveBack(start) => guest.svsm.give_back(start).is_ok(),
        Step::Read(address) => guest.svsm.read_guest(address, &mut [0; COPY]).is_ok(),
        Step::Write(address) => guest.svsm.write_guest(address, &[0xA5; COPY]).is_ok(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Owner {
    Nobody,
    Guest,
    Vcpu,
    Pool,
}

/// What ought to happen when the host is honest.
struct Model {
    owners: HashMap<u64, Owner>,
    /// The second vCPU's VMSA and calling area.
    vcpu: Option<(u64, u64)>,
}

impl Model {
    fn all(&self, range: Range<u64>, owner: Owner) -> bool {
        small_pages(range).all(|page| self.owners.get(&page) == Some(&owner))
    }

    fn change(&mut self, range: Range<u64>, from: Owner, to: Owner) -> bool {
        let pinned = self
            .vcpu
            .is_some_and(|(_, calling_area)| range.contains(&calling_area));
        let allowed = !pinned && self.all(range.clone(), from);
        if allowed {
            self.owners
                .extend(small_pages(range).map(|page| (page, to)));
        }
        allowed
    }

    fn take(&mut self, machine: &Machine, step: Step) -> bool {
        let small = |address| address..address + PAGE_SIZE;
        match step {
            Step::Accept(start) => {
                // Each half is one list, which stops at the first page that is refused.
                for half in [start, start + LARGE_PAGE_SIZE / 2] {
                    for page in small_pages(half..half + LARGE_PAGE_SIZE / 2) {
                        if !self.change(small(page), Owner::Nobody, Owner::Guest)
                            && !self.all(small(page), Owner::Guest)
                        {
                            break;
                        }
                    }
                }
                true
            }
            Step::Pvalidate {
                address,
                large,
                validate,
            } => {
                let range = if large {
                    large_page(address)
                } else {
                    small(address)
                };
                let (from, to) = if validate {
                    (Owner::Nobody, Owner::Guest)
                } else {
                    (Owner::Guest, Owner::Nobody)
                };
                (!large || machine.frame(address).large) && self.change(range, from, to)
            }
            Step::Create {
                vmsa,
                calling_area,
                vmpl,
            } => {
                let created = vmpl == 2
                    && vmsa != calling_area
                    && !vmsa.is_multiple_of(LARGE_PAGE_SIZE)
                    && self.all(small(calling_area), Owner::Guest)
                    && self.change(small(vmsa), Owner::Guest, Owner::Vcpu);
                self.vcpu = created.then_some((vmsa, calling_area)).or(self.vcpu);
                created
            }
            Step::Delete(vmsa) => {
                self.vcpu.take_if(|(current, _)| *current == vmsa);
                self.change(small(vmsa), Owner::Vcpu, Owner::Guest)
            }
            Step::Donate(start) => self.change(large_page(start), Owner::Guest, Owner::Pool),
            Step::GiveBack(start) => self.change(large_page(start), Owner::Pool, Owner::Guest),
            Step::Read(address) | Step::Write(address) => {
                let first = address - address % PAGE_SIZE;
                self.all(first..first + 2 * PAGE_SIZE, Owner::Guest)
            }
        }
    }
}

#[test]
fn with_an_honest_host_each_page_has_the_owner_that_the_model_says() {
    let mut successes = HashMap::<_, u32>::new();
    for seed in 0..40 {
        let (machine, mut rng) = (Machine::default(), Rng::with_seed(seed));
        let guest = Guest::start(&machine);
        let owners = small_pages(ARENA)
            .map(|page| (page, Owner::Nobody))
            .collect();
        let mut model = Model { owners, vcpu: None };
        for _ in 0..120 {
            let step = random_step(&mut rng);
            let expected = model.take(&machine, step);
            assert_eq!(take(&guest, step), expected, "seed {seed}: {step:x?}");
            *successes.entry(std::mem::discriminant(&step)).or_default() += u32::from(expected);
            for (&page, owner) in &model.owners {
                let frame = machine.frame(page);
                let found = (
                    frame.validated,
                    frame.vmsa,
                    frame.cached[1],
                    frame.cached[2],
                );
                let wanted = match owner {
                    Owner::Nobody => (false, false, NONE, NONE),
                    Owner::Guest => (true, false, NONE, ALL),
                    Owner::Vcpu => (true, true, NONE, READ),
                    Owner::Pool => (true, false, READ | WRITE | EXECUTE_USER, NONE),
                };
                assert_eq!(found, wanted, "seed {seed}: {page:#x} after {step:x?}");
            }
        }
    }
    assert!(
        successes.len() == 8 && successes.values().all(|&count| count >= 5),
        "{successes:?}"
    );
}

#[test]
fn a_host_that_remaps_pages_and_a_racing_guest_gain_nothing() {
    let mut donations = 0;
    for seed in 0..400 {
        let (machine, mut rng) = (Machine::default(), Rng::with_seed(seed));
        let guest = Guest::start(&machine);
        for start in ARENA.step_by(LARGE_PAGE_SIZE as usize) {
            guest.accept(start);
        }
        machine.racing_guest.set(true);
        machine.turn_hostile(ARENA, [3, 10, 1000][seed as usize % 3], rng.fork());
        for _ in 0..40 {
            let step = random_step(&mut rng);
            donations += u32::from(take(&guest, step) && matches!(step, Step::Donate(_)));
        }
    }
    // The machine does the checking. This shows that it had secrets to watch over.
    assert!(donations >= 100, "{donations}");
}
