//! Zygotes, function snapshots and trustlets, from creation to deletion.

use wallet_abi::call::{Call, Cause, Clock, Op, Status};
use wallet_abi::pal::{COMMON_BASE, FREE_ADDRESS, FUNCTION_ADDRESS, INPUT_ADDRESS};
use wallet_dispatch::Stop;
use wallet_model::caller::Caller;
use wallet_model::tenant::{NET, Terms, archive};
use wallet_model::wire::{Item::Bytes, record};
use wallet_paging::{Access, Fault};
use zerocopy::{FromBytes, IntoBytes};

use crate::app::{INPUT, manifest};
use crate::machine::{Machine, chunk};

const SECRET: &[u8] = b"a secret of this request";

#[test]
fn a_function_and_its_input_reach_only_their_own_process() {
    let (machine, [zygote, ..]) = Machine::warm();
    machine.then(|machine, job| {
        assert_eq!(machine.received(job, FUNCTION_ADDRESS), archive(NET));
        Stop::Ready
    });
    let function = machine.ready(Op::CreateFunction, zygote, &machine.bundle(NET));
    let trustlet = machine.call(Op::CreateTrustlet, function, &[]).value();
    for _ in 0..2 {
        machine.then(|machine, job| {
            assert_eq!(machine.received(job, INPUT_ADDRESS), INPUT);
            let left = job
                .state
                .memory
                .check_readable(machine.ram, FREE_ADDRESS, 1);
            assert_eq!(
                (left, job.state.context.registers.rbx),
                (Err(Fault::Denied), 0)
            );
            job.state.context.registers.rbx = 1;
            machine.finish(job, SECRET)
        });
        assert!(
            !machine
                .invoke(trustlet)
                .expect(Status::Done)
                .output
                .is_empty()
        );
    }
    for secret in [&archive(NET), INPUT, SECRET] {
        assert!(!machine.guest_holds(secret));
    }
}

#[test]
fn a_trustlet_holds_no_page_until_it_runs_nor_once_it_is_parked() {
    let (machine, [_, function, trustlet]) = Machine::warm();
    let free = machine.info().free_pages;
    machine.call(Op::CreateTrustlet, function, &[]).value();
    machine.then(|machine, job| machine.finish(job, SECRET));
    machine.invoke(trustlet).value();
    assert!(machine.info().free_pages < free);
    machine.call(Op::Park, trustlet, &[]).value();
    assert_eq!(machine.info().free_pages, free);
}

#[test]
fn a_rollback_keeps_the_snapshots_pages_that_were_written_and_nothing_that_was_in_them() {
    let (machine, [.., trustlet]) = Machine::warm();
    let free = machine.info().free_pages;
    for rollback in [true, false, true] {
        machine.then(|machine, job| {
            let mut bytes = archive(NET);
            let memory = &mut job.state.memory;
            memory
                .read(machine.ram, FUNCTION_ADDRESS, &mut bytes)
                .unwrap();
            assert_eq!(bytes, archive(NET));
            let mut editor = memory.edit(machine.ram, &mut job.free);
            editor.write(FUNCTION_ADDRESS, SECRET).unwrap();
            machine
                .ram
                .translate(memory, FUNCTION_ADDRESS, Access::Write)
                .unwrap();
            machine.finish(job, SECRET)
        });
        machine.invoke(trustlet).value();
        if rollback {
            machine.call(Op::Rollback, trustlet, &[]).value();
            // That page, under its three tables.
            assert_eq!(machine.info().free_pages, free - 4);
        }
    }
}

#[test]
fn a_trustlet_goes_with_any_of_its_links() {
    let (machine, [zygote, function, plain]) = Machine::warm();
    let link = machine.ready(Op::CreateFunction, zygote, &machine.bundle(NET));
    let create = |links: &[u64]| machine.call(Op::CreateTrustlet, function, links.as_bytes());
    create(&[zygote]).expect(Status::Invalid);
    create(&[plain]).expect(Status::Invalid);
    create(&[link; 33]).expect(Status::Invalid);
    create(&[link + 1]).expect(Status::NoSuchHandle);
    let linked = create(&[link; 32]).value();
    machine.call(Op::Delete, link, &[]).value();
    machine.invoke(linked).expect(Status::NoSuchHandle);
    machine.invoke(plain).value();
}

#[test]
fn only_donations_that_are_wholly_free_go_back() {
    const BLOCK: u64 = 2 << 20;
    let (machine, [zygote, _, trustlet]) = Machine::warm();
    let release = |keep| {
        let call = machine.prepare(Op::Release, 0, &[], 100);
        let answer = machine.send(Call {
            argument: keep,
            ..call
        });
        <[u64]>::ref_from_bytes(&answer.expect(Status::Done).output).map_or(vec![], Vec::from)
    };
    machine.donate(BLOCK).value();
    // This puts the second donation's frames on the lists too.
    machine.then(|_, _| Stop::NeedFrames(600));
    machine.then(|machine, job| machine.finish(job, SECRET));
    machine.invoke(trustlet).expect(Status::Again);
    machine.call(Op::Run, trustlet, &[]).value();
    machine.call(Op::Park, trustlet, &[]).value();
    assert_eq!(release(BLOCK), [0; 0]);
    assert_eq!(release(0), [BLOCK]);
    assert_eq!(release(0), [0; 0]);
    machine.invoke(trustlet).value();
    machine.call(Op::Delete, zygote, &[]).value();
    assert_eq!(release(0), [0]);
    let info = machine.info();
    assert_eq!((info.pool_pages, info.free_pages), (0, 0));
    machine.donate(0).value();
}

#[test]
fn deleting_a_zygote_under_a_running_trustlet_returns_every_page_afterwards() {
    let (machine, [zygote, function, trustlet]) = Machine::warm();
    machine.fill(zygote, 0, &chunk(0)).value();
    machine.then(move |machine, job| {
        // As from a second vCPU.
        machine
            .call(Op::Run, trustlet, &[])
            .expect(Status::Busy)
            .because(Cause::HandleInUse);
        machine.call(Op::Delete, zygote, &[]).value();
        let mut bytes = [0; 8];
        job.state
            .memory
            .read(machine.ram, COMMON_BASE, &mut bytes)
            .unwrap();
        assert_eq!(bytes, [1; 8]);
        job.state
            .memory
            .read(machine.ram, FUNCTION_ADDRESS, &mut bytes)
            .unwrap();
        assert_eq!(bytes, archive(NET)[..8]);
        Stop::SliceOver
    });
    machine.invoke(trustlet).expect(Status::Again);
    for handle in [zygote, function, trustlet] {
        machine
            .call(Op::Run, handle, &[])
            .expect(Status::NoSuchHandle);
    }
    let info = machine.info();
    assert_eq!(
        (
            info.free_pages,
            info.zygotes + info.functions + info.trustlets
        ),
        (512, 0)
    );
    assert!(!machine.ram.holds_data());
}

#[test]
fn a_chunk_is_asked_for_checked_and_kept_once() {
    let (machine, [zygote, _, trustlet]) = Machine::warm();
    machine.then(|_, _| Stop::NeedImagePage(17));
    assert_eq!(
        machine
            .invoke(trustlet)
            .expect(Status::NeedChunk)
            .reply
            .value,
        1
    );
    let free = machine.info().free_pages;
    let mut changed = chunk(1);
    changed[65535] ^= 1;
    for (first, bytes) in [
        (1, changed),
        (1, chunk(0)),
        (2, chunk(2)),
        (u64::MAX, chunk(1)),
        (1, vec![2]),
    ] {
        let refusal = machine
            .fill(trustlet, first, &bytes)
            .expect(Status::Refused);
        assert!(refusal.message().starts_with("zygote refused"));
    }
    assert_eq!(machine.info().free_pages, free);
    machine.fill(trustlet, 1, &chunk(1)).value();
    machine.fill(zygote, 1, &chunk(0)).value();
    machine.then(|machine, job| {
        let mut byte = [0];
        job.state
            .memory
            .read(machine.ram, COMMON_BASE + 65536, &mut byte)
            .unwrap();
        assert_eq!(byte, [2]);
        Stop::SliceOver
    });
    machine.call(Op::Run, trustlet, &[]).expect(Status::Again);
}

#[test]
fn any_changed_byte_of_a_manifest_keeps_the_function_off_it() {
    let (machine, _) = Machine::warm();
    for offset in 0..manifest().len() {
        let mut manifest = manifest();
        manifest[offset] ^= 1;
        let mut answer = machine.call(Op::CreateZygote, 0, &manifest);
        if answer.is(Status::Done) {
            let zygote = answer.value();
            machine.call(Op::Run, zygote, &[]).value();
            answer = machine.call(Op::CreateFunction, zygote, &machine.bundle(NET));
            machine.call(Op::Delete, zygote, &[]).value();
        }
        assert!(
            answer
                .expect(Status::Refused)
                .message()
                .starts_with("zygote refused")
        );
    }
}

#[test]
fn a_zygote_is_not_told_the_time_and_a_function_does_not_tell_why_it_failed() {
    let (machine, [zygote, ..]) = Machine::warm();
    let other = machine.call(Op::CreateZygote, 0, &manifest()).value();
    machine.then(|machine, job| {
        assert_eq!((job.clock, job.slice_ns), (Clock::default(), 25_000_000));
        machine.finish(job, b"no such module")
    });
    assert_eq!(
        machine
            .send(Call {
                argument: 777,
                ..machine.prepare(Op::Run, other, &[], 100)
            })
            .expect(Status::Failed)
            .output,
        b"no such module"
    );
    machine
        .call(Op::CreateFunction, other, &machine.bundle(NET))
        .expect(Status::Invalid);

    let function = machine
        .call(Op::CreateFunction, zygote, &machine.bundle(NET))
        .value();
    machine.then(|machine, job| machine.finish(job, SECRET));
    machine.call(Op::Run, function, &[]).expect(Status::Failed);
    machine
        .call(Op::CreateTrustlet, function, &[])
        .expect(Status::Invalid);
    assert!(!machine.guest_holds(SECRET));
}

#[test]
fn a_sealed_process_never_runs_again() {
    let (machine, [zygote, function, _]) = Machine::warm();
    machine.then(|_, _| panic!("it ran"));
    machine.call(Op::Run, zygote, &[]).value();
    machine.call(Op::Run, function, &[]).value();
    machine.invoke(function).expect(Status::Invalid);
}

#[test]
fn a_request_that_has_ended_is_answered_without_running_again() {
    let (machine, [.., trustlet]) = Machine::warm();
    machine.dispatch_us.set(0);
    machine.then(|machine, job| machine.finish(job, &[7; 30_000]));
    machine.then(|_, _| panic!("it ran"));
    let reply = machine.invoke(trustlet).expect(Status::NeedBuffer).reply;
    assert_eq!(reply.resume, 1);
    machine.invoke(trustlet).expect(Status::Invalid);
    let answer = machine.send(machine.prepare(Op::Run, trustlet, &[], reply.value));
    // It asks for as much more as the two times in the record can grow by.
    assert_eq!(answer.expect(Status::Done).reply.written, reply.value - 16);
    machine.call(Op::Run, trustlet, &[]).expect(Status::Invalid);
}

#[test]
fn a_trustlet_neither_sleeps_nor_runs_past_its_deadline() {
    let (machine, [.., trustlet]) = Machine::warm();
    machine.then(|_, _| Stop::Sleep(u64::MAX));
    machine.then(|_, _| panic!("it ran"));
    let nanoseconds = machine.invoke(trustlet).expect(Status::Sleep).reply.value;
    assert!(nanoseconds <= 60_000_000_000);
    machine.now_ms.set(1 + nanoseconds / 1_000_000);
    assert!(
        !machine
            .call(Op::Run, trustlet, &[])
            .expect(Status::Done)
            .output
            .is_empty()
    );
}

#[test]
fn the_pool_grows_when_the_guest_is_asked_to_donate() {
    let machine = Machine::provisioned();
    let refusal = machine.call(Op::CreateZygote, 0, &manifest());
    assert_eq!(refusal.expect(Status::NeedMemory).reply.resume, 0);
    machine.donate(0).value();
    let zygote = machine.call(Op::CreateZygote, 0, &manifest()).value();
    machine.then(|_, _| Stop::NeedFrames(600));
    machine.call(Op::Run, zygote, &[]).expect(Status::Again);
    assert_eq!(
        machine
            .call(Op::Run, zygote, &[])
            .expect(Status::NeedMemory)
            .reply
            .resume,
        1
    );
    machine.donate(2 << 20).value();
    machine.then(|_, job| Stop::Sleep(job.free.len()));
    assert!(
        machine
            .call(Op::Run, zygote, &[])
            .expect(Status::Sleep)
            .reply
            .value
            >= 600
    );
}

#[test]
fn a_withdrawal_deletes_the_apps_processes_and_their_pages() {
    let (machine, [zygote, _, trustlet]) = Machine::warm();
    machine.then(|_, _| Stop::SliceOver);
    machine.invoke(trustlet).expect(Status::Again);
    machine.switch(&machine.app, &[]).value();
    let info = machine.info();
    assert_eq!((info.zygotes, info.functions, info.trustlets), (1, 0, 0));
    machine.call(Op::Delete, zygote, &[]).value();
    assert_eq!(machine.info().free_pages, 512);
}

#[test]
fn a_refusal_has_a_cause_only_if_its_sender_can_act_on_it() {
    let (machine, [zygote, _, trustlet]) = Machine::warm();
    let refused =
        |op, handle, input: &[u8]| machine.call(op, handle, input).expect(Status::Refused);
    let channel = machine.connect(&machine.app.caller);
    let close = record("wallet/close/1", &[("channel", Bytes(&channel.id))]);
    machine.call(Op::OpenChannel, 0, &close).value();
    let call = machine.seal_call(&channel, &machine.app.current(), NET);
    refused(Op::Invoke, trustlet, &call.message).because(Cause::UnknownChannel);
    let mut damaged = machine.one_shot(NET).message;
    *damaged.last_mut().unwrap() ^= 1;
    refused(Op::Invoke, trustlet, &damaged).because(Cause::Other);
    let (first, other) = (
        machine.app.current(),
        machine.app.tenant.release(Terms::default()),
    );
    let anonymous = machine.seal_one_shot(&Caller::anonymous(), &first, NET);
    refused(Op::Invoke, trustlet, &anonymous.message).because(Cause::Caller);
    let stale = machine.seal_one_shot(&machine.app.caller, &other, NET);
    refused(Op::Invoke, trustlet, &stale.message).because(Cause::Stale);
    let twice = machine.one_shot(NET).message;
    machine.call(Op::Invoke, trustlet, &twice).value();
    refused(Op::Invoke, trustlet, &twice).because(Cause::Replayed);
    machine.switch(&machine.app, &[]).value();
    let hello = (machine.app.caller).hello(&machine.app.tenant, &machine.evidence);
    refused(Op::OpenChannel, 0, &hello).because(Cause::UnknownApp);
    refused(Op::CreateFunction, zygote, &machine.bundle(NET)).because(Cause::UnknownApp);
}

#[test]
fn the_limit_on_handles_has_its_cause() {
    let (machine, [_, function, _]) = Machine::warm();
    let mut answers = (0..40_000).map(|_| machine.call(Op::CreateTrustlet, function, &[]));
    let refusal = answers.find(|answer| !answer.is(Status::Done)).unwrap();
    refusal.expect(Status::Busy).because(Cause::TooManyHandles);
}

#[test]
fn a_full_heap_refuses_growth_and_allows_deletion() {
    let (machine, [zygote, function, trustlet]) = Machine::warm();
    machine.free_heap.set(1 << 20);
    machine
        .call(Op::CreateTrustlet, function, &[])
        .expect(Status::Busy);
    machine
        .invoke(trustlet)
        .expect(Status::Busy)
        .because(Cause::HeapFull);
    machine.call(Op::Delete, zygote, &[]).value();
}

#[test]
fn free_frames_that_make_no_whole_donation_are_searched_once() {
    let (machine, [zygote, _, trustlet]) = Machine::warm();
    machine.donate(2 << 20).value();
    machine.then(|_, _| Stop::NeedFrames(600));
    // The trustlet keeps a few frames of the second donation.
    machine.then(|machine, job| machine.finish(job, SECRET));
    machine.invoke(trustlet).expect(Status::Again);
    machine.call(Op::Run, trustlet, &[]).value();
    let release = || {
        let before = machine.ram.accesses();
        let answer = machine.send(machine.prepare(Op::Release, 0, &[], 100));
        (answer.output.len() / 8, machine.ram.accesses() - before)
    };
    assert!(matches!(release(), (0, 512..)));
    assert_eq!(release(), (0, 0));
    machine.call(Op::Delete, zygote, &[]).value();
    assert_eq!(release().0, 2);
}
