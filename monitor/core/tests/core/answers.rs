//! What a function is told of its request, and what its caller and provider are told of its end.

use wallet_abi::PAGE_SIZE;
use wallet_abi::call::{Op, Status};
use wallet_abi::io::Kind;
use wallet_abi::pal::{MAX_PUBLIC, Outcome, Span};
use wallet_dispatch::Stop;
use wallet_model::caller::{Caller, Reply, Sent};
use wallet_model::tenant::{LINE, MAX_VALUE, NET, Readers, Terms};
use wallet_model::wire::{bytes_of, hash, number_of};
use zerocopy::IntoBytes;

use crate::app::{padded, terms};
use crate::machine::{Answer, GUEST, Machine};
use crate::relay::{ask, expect_answer};
use crate::secrets::expect_forbidden;

const PUBLIC: &[u8] = b"ValueError\0";
const ERROR: &[u8] = b"ValueError\0a line of the source";
const PRINTED: &[u8] = b"what it has printed";
const OK: u64 = 0;
const FAILED: u64 = 1;
const KILLED: u64 = 2;
const HANDED_ON: u64 = 3;

/// The next dispatch prints [`PRINTED`], and finishes.
fn end(machine: &Machine, failed: u64, output: &[u8]) {
    let (both, length) = ([output, PRINTED].concat(), output.len() as u64);
    machine.then(move |machine, job| {
        let address = machine.place(job, &both).address;
        Stop::Finished(Outcome {
            failed,
            output: Span { address, length },
            log: Span {
                address: address + length,
                length: PRINTED.len() as u64,
            },
        })
    });
}

fn invoke(machine: &Machine, trustlet: u64, sent: &Sent) -> Answer {
    machine.send(machine.prepare(Op::Invoke, trustlet, &sent.message, 256 << 10))
}

fn reply(machine: &Machine, trustlet: u64, sent: &Sent) -> Reply {
    sent.open(invoke(machine, trustlet, sent).parts().1)
}

fn trustlet_of(machine: &Machine, zygote: u64, function: usize) -> u64 {
    let function = machine.ready(Op::CreateFunction, zygote, &machine.bundle(function));
    machine.call(Op::CreateTrustlet, function, &[]).value()
}

#[test]
fn a_function_is_told_its_caller_its_request_and_whether_that_is_a_trial() {
    let public = true;
    let (machine, [zygote, ..]) = Machine::warm_with(Terms { public, ..terms() });
    machine.then(Machine::await_inputs);
    let trustlet = trustlet_of(&machine, zygote, NET);
    let (app, release) = (&machine.app, &machine.app.current());
    let call = |caller| machine.seal_call(&machine.connect(caller), release, NET);
    let anonymous = &Caller::anonymous();
    for (sent, trial, caller) in [
        (call(&app.trial), 1, "the-provider"),
        (call(&app.caller), 0, "a-caller"),
        (call(anonymous), 0, ""),
        (machine.one_shot(NET), 0, "a-caller"),
        (machine.seal_one_shot(anonymous, release, NET), 0, ""),
    ] {
        let id = sent.id().to_vec();
        machine.then(move |machine, job| {
            let context = machine.inputs(job).context;
            assert_eq!((context.trial, context.caller), (trial, padded(caller)));
            assert_eq!(context.request[..], id);
            machine.finish(job, b"done")
        });
        assert_eq!(reply(&machine, trustlet, &sent).output, b"done");
    }
}

#[test]
fn errors_and_logs_reach_only_the_readers_that_the_release_names() {
    let none = &b""[..];
    for (logs, for_caller, for_provider) in [
        (Readers::Nobody, [PUBLIC, none], [none, none]),
        (Readers::Provider, [PUBLIC, none], [ERROR, PRINTED]),
        (Readers::Caller, [ERROR, PRINTED], [none, none]),
    ] {
        let (machine, [.., trustlet]) = Machine::warm_with(Terms { logs, ..terms() });
        let sent = machine.one_shot(NET);
        end(&machine, 1 + PUBLIC.len() as u64, ERROR);
        let answer = invoke(&machine, trustlet, &sent);
        assert!(!machine.guest_holds(&ERROR[PUBLIC.len()..]) && !machine.guest_holds(PRINTED));

        let (record, reply) = (
            machine.open_record(answer.parts().0),
            sent.open(answer.parts().1),
        );
        assert_eq!((reply.status, reply.public), (FAILED, PUBLIC.len() as u64));
        assert_eq!([&reply.output, &reply.logs], for_caller, "{logs:?}");
        assert_eq!([&record.error, &record.logs], for_provider, "{logs:?}");
    }
}

#[test]
fn the_public_part_of_an_error_is_cut_to_the_output_and_to_its_limits() {
    let (machine, [.., trustlet]) = Machine::warm();
    for failed in [2 + ERROR.len() as u64, u64::MAX] {
        end(&machine, failed, ERROR);
        let reply = reply(&machine, trustlet, &machine.one_shot(NET));
        assert_eq!(
            (reply.public, &reply.output[..]),
            (ERROR.len() as u64, ERROR)
        );
    }
    let long = [7; MAX_PUBLIC as usize + 1];
    end(&machine, u64::MAX, &long);
    let cut = reply(&machine, trustlet, &machine.one_shot(NET));
    assert_eq!(
        (cut.public, cut.output.len() as u64),
        (MAX_VALUE, MAX_VALUE)
    );

    // The policy does not limit what a trial gets.
    let trial = machine.connect(&machine.app.trial);
    end(&machine, u64::MAX, &long);
    let call = machine.seal_call(&trial, &machine.app.current(), NET);
    let whole = reply(&machine, trustlet, &call);
    assert_eq!((whole.public, whole.output.len()), (MAX_PUBLIC, long.len()));
}

#[test]
fn an_output_over_the_limit_is_withheld_and_the_caller_is_told_so() {
    const CAUSE: &[u8] = b"its output is over the policy's limit";
    let (machine, [.., trustlet]) = Machine::warm();
    machine.dispatch_us.set(1);
    let output = [7; MAX_VALUE as usize + 1];
    end(&machine, 0, &output[1..]);
    let fits = reply(&machine, trustlet, &machine.one_shot(NET));
    assert!(fits.status == OK && fits.output == output[1..]);

    end(&machine, 0, &output);
    machine.then(|_, _| {
        let mut endless = Outcome::default();
        endless.output.length = u64::MAX;
        Stop::Finished(endless)
    });
    for _ in 0..2 {
        let sent = machine.one_shot(NET);
        let answer = invoke(&machine, trustlet, &sent);
        let (record, reply) = (
            machine.open_record(answer.parts().0),
            sent.open(answer.parts().1),
        );
        assert_eq!((reply.status, &reply.output[..]), (KILLED, CAUSE));
        assert_eq!(number_of(&record.entry, "status"), KILLED);
    }
}

#[test]
fn a_record_comes_before_each_reply_and_intermediate_but_a_trials() {
    let (machine, [zygote, _, trustlet]) = Machine::warm();
    let first_stage = trustlet_of(&machine, zygote, 0);
    machine.dispatch_us.set(7000);
    for (number, (trustlet, name, status)) in
        (0..).zip([(trustlet, NET, OK), (first_stage, LINE, HANDED_ON)])
    {
        let sent = machine.one_shot(name);
        end(&machine, 0, b"done");
        let record = machine.open_record(invoke(&machine, trustlet, &sent).parts().0);
        assert_eq!((record.number, machine.records()), (number, number + 1));
        assert_eq!(bytes_of(&record.entry, "request"), sent.id());
        assert_eq!(bytes_of(&record.entry, "caller"), padded("a-caller"));
        let numbers = ["release", "status", "duration"].map(|key| number_of(&record.entry, key));
        assert_eq!(numbers, [1, status, 7]);
    }
    let trial = machine.connect(&machine.app.trial);
    let call = machine.seal_call(&trial, &machine.app.current(), NET);
    end(&machine, 0, b"done");
    assert_eq!(invoke(&machine, trustlet, &call).parts().0, []);
    assert_eq!(machine.records(), 2);
}

#[test]
fn a_guest_that_breaks_its_output_gets_no_answer_that_the_journal_does_not_count() {
    let (machine, [.., trustlet]) = Machine::warm();
    let sent = machine.one_shot(NET);
    end(&machine, 0, &[7; 3 * PAGE_SIZE as usize]);
    let short = machine.send(machine.prepare(Op::Invoke, trustlet, &sent.message, 1000));
    assert_eq!(short.expect(Status::NeedBuffer).reply.written, 0);
    assert_eq!(machine.records(), 0);

    // Each page of the output in turn is not the guest's.
    for page in 0..4 {
        let call = machine.prepare(Op::Run, trustlet, &[], 16 << 10);
        let slot = (call.output.pages + 8 * page - GUEST) as usize;
        machine.guest.borrow_mut()[slot..][..8].copy_from_slice(0_u64.as_bytes());
        let broken = machine.send(call).expect(Status::Invalid);
        assert_eq!(machine.records(), page + 1);
        if page > 0 {
            let record = &broken.output[..broken.reply.record as usize];
            assert_eq!(machine.open_record(record).number, page);
        }
    }
    let answer = machine.call(Op::Run, trustlet, &[]);
    assert_eq!(sent.open(answer.parts().1).status, OK);
    assert_eq!(machine.open_record(answer.parts().0).number, 4);
}

/// What the receipt lists, and its count, once the function has finished.
fn reads(machine: &Machine, trustlet: u64, sent: &Sent) -> (Vec<u8>, u64) {
    end(machine, 0, b"done");
    let proofs = sent
        .open(machine.call(Op::Run, trustlet, &[]).parts().1)
        .proofs;
    (
        bytes_of(&proofs, "reads").into(),
        number_of(&proofs, "read_count"),
    )
}

#[test]
fn a_receipt_lists_what_was_cited_in_its_own_request() {
    let (machine, [.., trustlet]) = Machine::warm();
    machine.dispatch_us.set(1);
    let entries: Vec<[u8; 48]> = (1..=34).map(|byte| [byte; 48]).collect();
    let chained =
        (entries[32..].iter()).fold(entries[31], |last, next| hash(&[last, *next].concat()));
    let many = [entries[..31].as_flattened(), &chained].concat();
    let twice = [entries[1], entries[0], entries[1]];
    for (cited, listed, count) in [
        (&entries[..], &many[..], 34),
        (&twice, twice[..2].as_flattened(), 2),
    ] {
        let sent = machine.one_shot(NET);
        for entry in cited {
            ask(&machine, Kind::Cite, 0, entry);
        }
        expect_answer(&machine, vec![0; 8]);
        assert_eq!(
            invoke(&machine, trustlet, &sent)
                .expect(Status::Sleep)
                .output,
            []
        );
        assert_eq!(reads(&machine, trustlet, &sent), (listed.into(), count));
    }
}

#[test]
fn only_a_function_with_storage_cites_and_only_48_bytes() {
    let (machine, [zygote, _, with_storage]) = Machine::warm();
    let without = trustlet_of(&machine, zygote, 0);
    machine.dispatch_us.set(1);
    for (trustlet, name, length) in [
        (without, 0, 48),
        (with_storage, NET, 47),
        (with_storage, NET, 49),
        (with_storage, NET, 5000),
    ] {
        let sent = machine.one_shot(name);
        ask(&machine, Kind::Cite, 0, &vec![1; length]);
        expect_forbidden(&machine);
        invoke(&machine, trustlet, &sent).expect(Status::Sleep);
        assert_eq!(reads(&machine, trustlet, &sent), (vec![], 0));
    }
}
