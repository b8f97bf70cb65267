//! What passes between a function with secrets, its I/O trustlet and the guest.

use wallet_abi::PAGE_SIZE;
use wallet_abi::call::{Cause, Op, Status};
use wallet_abi::io::{FORBIDDEN, Header, Kind, Request};
use wallet_abi::pal::{Context, FREE_ADDRESS, INPUT_ADDRESS, Span, ZEROS};
use wallet_dispatch::{Job, Stop};
use wallet_model::caller::Sent;
use wallet_model::tenant::{AUTHORITY, IO, PAY, Terms};
use wallet_model::wire::{derive, hash};
use wallet_paging::{Pages, Protection};
use zerocopy::IntoBytes;

use crate::app::{INPUT, SECRETS, padded, terms};
use crate::machine::{Answer, Machine};
use crate::relay::{ask, expect_answer};

/// Allowed by a wildcard, so that the guest does not have it from the policy.
const HOST: &[u8] = b"unseen.example.org";

/// The handles of a zygote, the function with secrets and the I/O trustlet's function.
fn deployed() -> (Machine, [u64; 3]) {
    let memory = 1 << 20;
    let (machine, [zygote, ..]) = Machine::warm_with(Terms { memory, ..terms() });
    let function = machine.ready(Op::CreateFunction, zygote, &machine.bundle(PAY));
    let io = machine.ready(Op::CreateFunction, zygote, &machine.bundle(IO));
    machine.dispatch_us.set(1);
    (machine, [zygote, function, io])
}

/// A trustlet of the function, with a link to the I/O trustlet's.
fn linked() -> (Machine, u64) {
    let (machine, [_, function, io]) = deployed();
    let trustlet = (machine.call(Op::CreateTrustlet, function, io.as_bytes())).value();
    (machine, trustlet)
}

fn invoke(machine: &Machine, trustlet: u64) -> Answer {
    machine.call(Op::Invoke, trustlet, &machine.one_shot(PAY).message)
}

/// The function connects, and its I/O trustlet starts and waits for that request.
fn connect(machine: &Machine) -> Header {
    let header = ask(machine, Kind::ConnectTcp, 443, HOST);
    ask(machine, Kind::Serve, 0, b"for nobody");
    header
}

fn briefing(request: &Sent, secrets: &[u8]) -> Vec<u8> {
    let key = derive(&request.secret, &request.head, b"secret input");
    [&padded("pay")[..], &key, secrets].concat()
}

pub fn expect_forbidden(machine: &Machine) {
    machine.then(|_, job| {
        assert_eq!(job.state.context.registers.rax, FORBIDDEN);
        Stop::Sleep(1)
    });
}

fn holds(machine: &Machine, job: &Job, address: u64, bytes: &[u8]) -> bool {
    let mut found = vec![0; bytes.len()];
    let read = job.state.memory.read(machine.ram, address, &mut found);
    read.is_ok() && found == bytes
}

#[test]
fn the_io_trustlet_takes_the_place_of_the_guest() {
    let (machine, trustlet) = linked();
    let header = connect(&machine);
    expect_answer(&machine, [header.as_bytes(), HOST].concat());
    let paused = invoke(&machine, trustlet).expect(Status::Sleep);
    assert_eq!((paused.reply.link, &paused.output[..]), (1, &[][..]));

    let own = ask(&machine, Kind::ConnectTcp, 1, b"a.example.org");
    let asked = machine.call(Op::Run, trustlet, &[]).expect(Status::Io);
    assert_eq!(asked.output, [own.as_bytes(), b"a.example.org"].concat());
    expect_answer(&machine, vec![7; 8]);
    (machine.call(Op::Run, trustlet, &[7; 8])).expect(Status::Sleep);

    ask(&machine, Kind::Serve, 0, b"its answer");
    expect_answer(&machine, b"its answer".into());
    let resumed = machine.call(Op::Run, trustlet, b"not the guest's");
    assert_eq!(resumed.expect(Status::Sleep).reply.link, 0);
    assert!(!machine.guest_holds(HOST) && !machine.guest_holds(b"its answer"));
}

#[test]
fn only_the_io_trustlet_gets_the_key_of_the_request_and_each_starts_clean() {
    let (machine, trustlet) = linked();
    let free = machine.info().free_pages;
    for _ in 0..2 {
        let sent = machine.one_shot(PAY);
        let expected = briefing(&sent, SECRETS);
        machine.then(|machine, job| {
            assert_eq!(machine.received(job, INPUT_ADDRESS), INPUT);
            Stop::Sleep(1)
        });
        (machine.call(Op::Invoke, trustlet, &sent.message)).expect(Status::Sleep);
        ask(&machine, Kind::Secrets, 0, b"{}");
        machine.then(move |machine, job| {
            assert_eq!(machine.received(job, INPUT_ADDRESS), expected);
            assert!(!holds(machine, job, FREE_ADDRESS, b"left behind"));
            machine.place(job, b"left behind");
            Stop::Sleep(1)
        });
        machine.call(Op::Run, trustlet, &[]).expect(Status::Sleep);
        machine.call(Op::Rollback, trustlet, &[]).value();
        assert!(!machine.guest_holds(&briefing(&sent, b"")[64..]) && !machine.guest_holds(SECRETS));
    }
    machine.call(Op::Park, trustlet, &[]).value();
    assert_eq!(machine.info().free_pages, free);
}

#[test]
fn the_io_trustlet_has_the_network_of_its_function_and_none_of_its_keys() {
    let (machine, trustlet) = linked();
    for (kind, data) in [
        (Kind::ConnectTcp, &b"example.net"[..]),
        (Kind::Send, b"before any connection"),
        (Kind::StorageKey, b"-"),
        (Kind::StateKey, b"-"),
        (Kind::Handles, b"-"),
        (Kind::Cite, &[1; 48]),
        (Kind::Secrets, b"-"),
        (Kind::StartTls, HOST),
    ] {
        connect(&machine);
        ask(
            &machine,
            kind,
            u64::from(kind == Kind::ConnectTcp) * 443,
            data,
        );
        expect_forbidden(&machine);
        invoke(&machine, trustlet).expect(Status::Sleep);
        machine.call(Op::Rollback, trustlet, &[]).value();
    }
}

#[test]
fn a_function_cannot_pose_as_the_io_trustlet_or_pass_its_policy_through_it() {
    let (machine, trustlet) = linked();
    for (kind, data) in [(Kind::Serve, &b"-"[..]), (Kind::ConnectTcp, b"example.net")] {
        ask(&machine, kind, 443, data);
        expect_forbidden(&machine);
        let paused = invoke(&machine, trustlet).expect(Status::Sleep);
        assert_eq!(paused.reply.link, 0);
        machine.call(Op::Rollback, trustlet, &[]).value();
    }
}

#[test]
fn the_end_of_an_io_trustlet_ends_the_request_and_its_output_goes_nowhere() {
    let (machine, trustlet) = linked();
    let lengths = [&b"short"[..], &[b'x'; 3000]].map(|output| {
        connect(&machine);
        machine.then(move |machine, job| machine.finish(job, output));
        invoke(&machine, trustlet).expect(Status::Done).output.len()
    });
    assert_eq!(lengths[0], lengths[1]);
}

#[test]
fn without_the_link_that_the_policy_lists_there_is_no_io() {
    let (machine, [_, function, _]) = deployed();
    let links = function.as_bytes();
    let trustlet = machine.call(Op::CreateTrustlet, function, links).value();
    ask(&machine, Kind::ConnectTcp, 443, HOST);
    machine.then(|_, _| panic!("something ran in the I/O trustlet's place"));
    invoke(&machine, trustlet).expect(Status::Done);
    assert!(!machine.guest_holds(HOST));
}

#[test]
fn an_import_gets_its_handles_and_nothing_else() {
    let (machine, [zygote, ..]) = deployed();
    let function = (machine.call(Op::CreateFunction, zygote, &machine.bundle(PAY))).value();
    for kind in [Kind::Handles, Kind::StorageKey, Kind::Secrets] {
        ask(&machine, kind, 0, b"-");
        machine.call(Op::Run, function, &[]).expect(Status::Again);
        match kind {
            Kind::Handles => {
                let key = derive(&machine.app.tenant.secret(), &hash(&[]), b"handle key");
                expect_answer(&machine, [&[0; 8][..], &key, AUTHORITY].concat());
            }
            // That a request would get it, but no key.
            Kind::StorageKey => expect_answer(&machine, vec![0; 8]),
            _ => expect_forbidden(&machine),
        }
        machine.call(Op::Run, function, &[]).expect(Status::Sleep);
    }
}

#[test]
fn handovers_end_with_the_time_slice_even_if_the_counter_stands_still() {
    let (machine, trustlet) = linked();
    for (dispatch_us, dispatches) in [(4000, 3), (0, 65)] {
        machine.dispatch_us.set(dispatch_us);
        for _ in 0..dispatches {
            ask(&machine, Kind::Serve, 0, b"forbidden");
        }
        machine.then(|_, _| Stop::Sleep(1));
        invoke(&machine, trustlet).expect(Status::Again);
        machine.call(Op::Run, trustlet, &[]).expect(Status::Sleep);
        machine.call(Op::Rollback, trustlet, &[]).value();
    }
}

#[test]
fn a_process_that_is_handed_over_to_is_told_the_time_that_has_passed() {
    let (machine, trustlet) = linked();
    machine.dispatch_us.set(3000);
    ask(&machine, Kind::Secrets, 0, b"{}");
    machine.then(|machine, job| {
        let asked_at = machine.now_ms.get() * 1000;
        assert_eq!(
            (job.clock.tsc, job.clock.unix_ns),
            (asked_at + 3000, 3_000_001)
        );
        Stop::Sleep(1)
    });
    invoke(&machine, trustlet).expect(Status::Sleep);
}

#[test]
fn an_io_trustlet_waits_for_room_in_the_heap() {
    let (machine, trustlet) = linked();
    machine.then(|_, _| Stop::Sleep(1));
    invoke(&machine, trustlet).expect(Status::Sleep);
    machine.free_heap.set(1 << 20);
    ask(&machine, Kind::Secrets, 0, b"{}");
    machine.then(|_, _| Stop::Sleep(1));
    machine.call(Op::Run, trustlet, &[]).expect(Status::Busy);
    machine.free_heap.set(usize::MAX);
    let resumed = machine.call(Op::Run, trustlet, &[]).expect(Status::Sleep);
    assert_eq!(resumed.reply.link, 1);
}

#[test]
fn an_answer_waits_for_room_in_the_memory_of_its_app() {
    let (machine, [_, function, io]) = deployed();
    let create = || (machine.call(Op::CreateTrustlet, function, io.as_bytes())).value();
    let (trustlet, hog, untouched) = (create(), create(), FREE_ADDRESS + PAGE_SIZE);
    machine.then(move |machine, job| {
        let data = machine.place(job, b"{}");
        let mut editor = job.state.memory.edit(machine.ram, &mut job.free);
        let page = Pages::new(untouched, PAGE_SIZE).unwrap();
        editor.map(page, Protection::READ_WRITE, ZEROS).unwrap();
        let (kind, address) = (Kind::Secrets as u32, untouched);
        let header = Header {
            kind,
            ..Header::default()
        };
        Stop::Io(Request {
            header,
            data,
            answer: Span {
                address,
                length: 64,
            },
        })
    });
    ask(&machine, Kind::Serve, 0, b"for nobody");
    machine.then(|machine, job| {
        machine.place(job, b"its answer");
        Stop::Sleep(1)
    });
    invoke(&machine, trustlet).expect(Status::Sleep);

    machine.then(|_, _| Stop::NeedFrames(256));
    invoke(&machine, hog).expect(Status::Again);
    machine.then(|machine, job| {
        let mut editor = job.state.memory.edit(machine.ram, &mut job.free);
        let mut pages = (FREE_ADDRESS..).step_by(PAGE_SIZE as usize);
        pages.find(|&page| editor.put(page, &[1], Protection::READ).is_err());
        Stop::Sleep(1)
    });
    machine.call(Op::Run, hog, &[]).expect(Status::Sleep);

    machine.then(|_, _| {
        let mut request = Request::default();
        request.header.kind = Kind::Serve as u32;
        (request.data.address, request.data.length) = (FREE_ADDRESS, 10);
        Stop::Io(request)
    });
    machine.then(move |machine, job| {
        assert_eq!(machine.received(job, untouched), b"its answer");
        Stop::Sleep(1)
    });
    machine
        .call(Op::Run, trustlet, &[])
        .expect(Status::Busy)
        .because(Cause::AppMemoryFull);
    machine.call(Op::Park, hog, &[]).value();
    machine.call(Op::Run, trustlet, &[]).expect(Status::Sleep);
}

#[test]
fn a_request_in_flight_keeps_its_secrets_and_the_next_gets_the_new_ones() {
    const CHANGED: &[u8] = b"the secrets, changed";
    let (machine, trustlet) = linked();
    let (app, first) = (&machine.app, machine.app.current());
    for secrets in [SECRETS, CHANGED] {
        let sent = machine.one_shot(PAY);
        machine.then(|_, _| Stop::Sleep(1));
        (machine.call(Op::Invoke, trustlet, &sent.message)).expect(Status::Sleep);
        app.secrets.replace(CHANGED.into());
        machine.switch(app, &[&first]).value();

        ask(&machine, Kind::Secrets, 0, b"{}");
        let expected = briefing(&sent, secrets);
        machine.then(move |machine, job| {
            assert_eq!(machine.received(job, INPUT_ADDRESS), expected);
            Stop::Sleep(1)
        });
        machine.call(Op::Run, trustlet, &[]).expect(Status::Sleep);
        machine.call(Op::Rollback, trustlet, &[]).value();
    }
}

#[test]
fn an_io_trustlet_gets_no_context() {
    let (machine, [zygote, function, _]) = deployed();
    machine.then(Machine::await_inputs);
    let io = machine.ready(Op::CreateFunction, zygote, &machine.bundle(IO));
    let trustlet = (machine.call(Op::CreateTrustlet, function, io.as_bytes())).value();
    let trial = machine.connect(&machine.app.trial);
    let call = machine.seal_call(&trial, &machine.app.current(), PAY);
    for sent in [machine.one_shot(PAY), call] {
        ask(&machine, Kind::Secrets, 0, b"{}");
        machine.then(|machine, job| {
            let inputs = machine.inputs(job);
            assert_eq!(inputs.count, 1);
            assert_eq!(inputs.context.as_bytes(), Context::default().as_bytes());
            Stop::Sleep(1)
        });
        let paused = machine.call(Op::Invoke, trustlet, &sent.message);
        assert_eq!(paused.expect(Status::Sleep).reply.link, 1);
        machine.call(Op::Rollback, trustlet, &[]).value();
    }
}

#[test]
fn the_io_trustlet_of_a_trial_gets_none_of_the_providers_secrets() {
    let (machine, trustlet) = linked();
    let trial = machine.connect(&machine.app.trial);
    let sent = machine.seal_call(&trial, &machine.app.current(), PAY);
    ask(&machine, Kind::Secrets, 0, b"{}");
    let expected = briefing(&sent, b"[]");
    machine.then(move |machine, job| {
        assert_eq!(machine.received(job, INPUT_ADDRESS), expected);
        Stop::Sleep(1)
    });
    (machine.call(Op::Invoke, trustlet, &sent.message)).expect(Status::Sleep);
}
