//! Seeded sequences of calls from a guest, and stops from trustlets, that mean harm.

use fastrand::Rng;
use wallet_abi::call::{Call, Op, Status};
use wallet_abi::pal::{COMMON_BASE, COMMON_END, FREE_ADDRESS, INPUT_ADDRESS, Outcome, Span};
use wallet_abi::{PAGE_SIZE, io};
use wallet_dispatch::{Stop, Violation};
use wallet_model::tenant::{NET, archive};
use zerocopy::IntoBytes;

use crate::app::manifest;
use crate::machine::{GUEST, GUEST_SIZE, Machine, chunk};

fn awkward(rng: &mut Rng) -> u64 {
    let edges = [
        0,
        PAGE_SIZE,
        GUEST,
        GUEST + GUEST_SIZE,
        1 << 30,
        COMMON_BASE,
        INPUT_ADDRESS,
        COMMON_END,
    ];
    let base = rng.choice(edges).unwrap();
    base.wrapping_add_signed(rng.choice([0, 0, 1, -1, 8, -8, -4096]).unwrap())
}

fn stop(rng: &mut Rng) -> Stop {
    let mut span = || match rng.bool() {
        true => Span {
            address: FREE_ADDRESS,
            length: rng.u64(..9000),
        },
        false => Span {
            address: awkward(rng),
            length: awkward(rng),
        },
    };
    let (first, second) = (span(), span());
    let header = io::Header {
        kind: match rng.bool() {
            true => io::Kind::ConnectStorage as u32,
            false => rng.u32(..18),
        },
        socket: rng.u32(..300),
        argument: awkward(rng),
    };
    match rng.u8(..12) {
        0 => Stop::SliceOver,
        1 => Stop::Sleep(awkward(rng)),
        2 => Stop::NeedFrames(rng.u64(..700)),
        3 => Stop::Killed(Violation::CalledHost),
        4..6 => Stop::Finished(Outcome {
            failed: rng.choice([0, 0, 0, 1, 100, u64::MAX]).unwrap(),
            output: first,
            log: second,
        }),
        6..9 => Stop::Io(io::Request {
            header,
            data: first,
            answer: second,
        }),
        _ => Stop::Ready,
    }
}

fn call(machine: &Machine, rng: &mut Rng, handles: &[u64]) -> Call {
    let (op, input) = match rng.u8(..23) {
        0 => (Op::CreateZygote, manifest()),
        1 => (Op::CreateFunction, machine.bundle(NET)),
        2..4 => (Op::CreateTrustlet, vec![]),
        4 => (Op::FillZygote, chunk(0)),
        5..8 => (Op::Invoke, machine.one_shot(NET).message),
        8 => (Op::Rollback, vec![]),
        9 if rng.u8(..4) == 0 => (Op::Delete, vec![]),
        10 => (Op::Donate, vec![]),
        11 => (Op::Park, vec![]),
        12 => (Op::Release, vec![]),
        13 => (
            Op::CreateTrustlet,
            rng.choice(handles).unwrap().as_bytes().to_vec(),
        ),
        _ => (Op::Run, vec![0; rng.usize(..40)]),
    };
    let room = rng.u64(..30_000) >> rng.choice([0, 0, 0, 5]).unwrap();
    let mut call = machine.prepare(op, *rng.choice(handles).unwrap(), &input, room);
    if rng.u8(..3) == 0 {
        let value = awkward(rng);
        let field = rng.usize(..size_of::<Call>() / 8) * 8;
        call.as_mut_bytes()[field..][..8].copy_from_slice(value.as_bytes());
    } else if rng.u8(..8) == 0 {
        // The first entry of either page list.
        let list = (rng.u64(1..3) * PAGE_SIZE) as usize;
        machine.guest.borrow_mut()[list..][..8].copy_from_slice(awkward(rng).as_bytes());
    }
    call
}

#[test]
fn no_sequence_of_calls_panics_or_loses_a_page() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..6 {
        let ((machine, warm), mut rng) = (Machine::warm(), Rng::with_seed(seed));
        let mut handles = warm.to_vec();
        for _ in 0..500 {
            let stop = stop(&mut rng);
            machine.then(move |machine, job| {
                if job.free.len() >= 8 {
                    machine.place(job, &[1; 8192]);
                }
                stop
            });
            let answer = machine.send(call(&machine, &mut rng, &handles));
            machine.forget_script();
            seen.insert(answer.reply.status);
            if answer.is(Status::Done) && answer.reply.value != 0 {
                assert!(
                    !handles.contains(&answer.reply.value),
                    "a handle was reused"
                );
                handles.push(answer.reply.value);
            }
        }
        for handle in handles {
            machine.call(Op::Delete, handle, &[]);
        }
        let info = machine.info();
        assert_eq!(info.free_pages, info.pool_pages, "seed {seed}");
        assert!(
            !machine.ram.holds_data() && !machine.guest_holds(&archive(NET)),
            "seed {seed}"
        );
    }
    assert!(
        seen.len() >= 9,
        "the sequences reach too few outcomes: {seen:?}"
    );
}

#[test]
fn a_call_page_must_be_a_whole_page_of_the_guests() {
    let machine = Machine::provisioned();
    for address in [0, GUEST + 8, GUEST + GUEST_SIZE, u64::MAX - PAGE_SIZE + 1] {
        assert!(machine.serve(address).is_err());
    }
}

#[test]
fn a_block_is_donated_once_and_whole() {
    let machine = Machine::provisioned();
    machine.donate(0).value();
    for address in [0, PAGE_SIZE, GUEST, 1 << 39] {
        machine.donate(address).expect(Status::Invalid);
    }
    assert_eq!(machine.info().pool_pages, 512);
}
