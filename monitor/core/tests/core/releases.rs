//! What staging and switching releases does to zygotes, snapshots and requests in flight.

use wallet_abi::call::{Cause, Op, Status};
use wallet_dispatch::Stop;
use wallet_model::tenant::{LINE, NET, NEW, Terms};
use wallet_model::wire::number_of;

use crate::app::{App, manifest, terms};
use crate::machine::Machine;

fn second() -> Terms {
    Terms {
        version: 2,
        ..terms()
    }
}

#[test]
fn a_started_zygote_goes_to_one_app_unless_both_share() {
    let sharing = |share_zygote| Terms {
        share_zygote,
        ..terms()
    };
    for (first, second) in [(false, false), (false, true), (true, false), (true, true)] {
        let ((machine, [zygote, ..]), other) = (Machine::warm_with(sharing(first)), App::new(2));
        machine.deploy(&other, sharing(second));
        let create = |app: &App, zygote| machine.call(Op::CreateFunction, zygote, &app.bundle(NET));
        let free = machine.info().free_pages;
        let answer = create(&other, zygote);
        if first && second {
            answer.value();
        } else {
            assert!(
                answer
                    .expect(Status::Refused)
                    .message()
                    .starts_with("zygote refused")
            );
            assert_eq!(machine.info().free_pages, free);
        }
        create(&machine.app, zygote).value();
        create(&other, machine.ready(Op::CreateZygote, 0, &manifest())).value();
    }
}

#[test]
fn a_zygote_stays_its_apps_after_that_has_gone_and_a_bad_bundle_claims_none() {
    let ((machine, [zygote, ..]), other) = (Machine::warm(), App::new(2));
    machine.deploy(&other, terms());
    let fresh = machine.ready(Op::CreateZygote, 0, &manifest());
    let mut damaged = machine.bundle(NET);
    *damaged.last_mut().unwrap() ^= 1;
    (machine.call(Op::CreateFunction, fresh, &damaged)).expect(Status::Refused);
    machine.switch(&machine.app, &[]).value();
    (machine.call(Op::CreateFunction, zygote, &other.bundle(NET))).expect(Status::Refused);
    (machine.call(Op::CreateFunction, fresh, &other.bundle(NET))).value();
}

#[test]
fn retiring_a_release_deletes_only_the_snapshots_that_no_other_lists() {
    let has_new = true;
    let (machine, [zygote, _, shared]) = Machine::warm_with(Terms { has_new, ..terms() });
    let own = machine.ready(Op::CreateFunction, zygote, &machine.bundle(NEW));
    let child = machine.call(Op::CreateTrustlet, own, &[]).value();
    let (app, first) = (&machine.app, machine.app.current());
    let next = app.tenant.release(second());
    machine.stage(app, &next).value();
    machine.switch(app, &[&next, &first]).value();
    assert_eq!(machine.info().functions, 2);

    machine.switch(app, &[&next]).value();
    for handle in [own, child] {
        (machine.call(Op::Run, handle, &[])).expect(Status::NoSuchHandle);
    }
    let sent = machine.seal_one_shot(&app.caller, &next, NET);
    machine.call(Op::Invoke, shared, &sent.message).value();
    (machine.invoke(shared).expect(Status::Refused)).because(Cause::Stale);

    // The same code with other limits is another function.
    let (version, memory) = (3, 2 << 20);
    machine.deploy(
        app,
        Terms {
            version,
            memory,
            ..terms()
        },
    );
    assert_eq!(machine.info().functions, 0);
}

#[test]
fn only_a_trial_reaches_a_staged_release_whose_snapshots_go_when_it_is_replaced() {
    let (machine, [zygote, ..]) = Machine::warm();
    let (app, has_new) = (&machine.app, true);
    let staged = app.tenant.release(Terms {
        has_new,
        ..second()
    });
    machine.stage(app, &staged).value();
    let function = machine.ready(Op::CreateFunction, zygote, &machine.bundle(NEW));
    let trustlet = machine.call(Op::CreateTrustlet, function, &[]).value();
    let call = |caller| {
        let sent = machine.seal_call(&machine.connect(caller), &staged, NEW);
        machine.call(Op::Invoke, trustlet, &sent.message)
    };
    call(&app.caller)
        .expect(Status::Refused)
        .because(Cause::Stale);
    call(&app.trial).value();

    let later = (app.tenant).provision(&machine.evidence, 9, &app.tenant.release(second()).policy);
    machine.call(Op::LoadPolicy, 0, &later).value();
    call(&app.trial).expect(Status::NoSuchHandle);
}

#[test]
fn a_request_in_flight_survives_a_switch_and_is_recorded_under_its_own_release() {
    let (machine, [.., trustlet]) = Machine::warm();
    let sent = machine.one_shot(NET);
    machine.then(|_, _| Stop::SliceOver);
    (machine.call(Op::Invoke, trustlet, &sent.message)).expect(Status::Again);
    machine.deploy(&machine.app, second());
    machine.then(|machine, job| machine.finish(job, b"done"));
    let answer = machine.call(Op::Run, trustlet, &[]);
    let (record, reply) = (
        machine.open_record(answer.parts().0),
        sent.open(answer.parts().1),
    );
    assert_eq!((reply.status, &reply.output[..]), (0, &b"done"[..]));
    assert_eq!(number_of(&reply.proofs, "roster"), 1);
    assert_eq!(number_of(&record.entry, "release"), 1);
}

#[test]
fn a_chain_whose_release_is_retired_before_it_is_handed_on_has_one_record() {
    let (machine, [zygote, ..]) = Machine::warm();
    let function = machine.ready(Op::CreateFunction, zygote, &machine.bundle(0));
    let trustlet = machine.call(Op::CreateTrustlet, function, &[]).value();
    let sent = machine.one_shot(LINE);
    machine.then(|machine, job| machine.finish(job, b"done"));
    (machine.call(Op::Invoke, trustlet, &sent.message)).expect(Status::Again);
    machine.deploy(&machine.app, second());
    machine.call(Op::Run, trustlet, &[]).expect(Status::Again);
    let answer = machine.call(Op::Run, trustlet, &[]);
    let cause = sent.open(answer.parts().1).output;
    assert!(cause.starts_with(b"its release was retired"));
    assert_eq!(machine.open_record(answer.parts().0).number, 0);
}

#[test]
fn a_call_is_refused_if_the_roster_turns_against_it_while_it_is_read() {
    let revoke: fn(&Machine) = |machine| {
        let app = &machine.app;
        app.revoked.borrow_mut().push(app.caller.id);
        machine.switch(app, &[&app.current()]).value();
    };
    let retire: fn(&Machine) = |machine| machine.deploy(&machine.app, second());
    for (change, cause) in [(revoke, Cause::Caller), (retire, Cause::Stale)] {
        let (machine, [.., trustlet]) = Machine::warm();
        let channel = machine.connect(&machine.app.caller);
        let call = machine.seal_call(&channel, &machine.app.current(), NET);
        machine.meanwhile.set(Some(change));
        let answer = machine.call(Op::Invoke, trustlet, &call.message);
        answer.expect(Status::Refused).because(cause);
    }
}
