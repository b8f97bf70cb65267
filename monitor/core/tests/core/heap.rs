//! How much of the monitor's own memory apps and their callers can take.

use wallet_abi::call::{Cause, MAX_MESSAGE, MAX_POLICY_MESSAGE, Op, Status};
use wallet_model::caller::Caller;
use wallet_model::tenant::{NET, Roster, Terms};
use wallet_model::wire::Item::{Bytes, Flag, List, Map, Number, Text};
use wallet_model::wire::record;
use wallet_protocol::limits;

use crate::app::{App, terms};
use crate::machine::Machine;

/// Calls that grow the heap need this much of it, and apps that grow need twice as much.
const RESERVE: usize = 8 << 20;
const SHORT: usize = 2 * RESERVE - 1;
const RELEASE: usize = 232 << 10;
/// More than the monitor's allocator adds to a block.
const OVERHEAD: i64 = 32;

/// What `act` leaves on the heap.
fn kept(act: impl FnOnce()) -> usize {
    let counts = allocation_counter::measure(act);
    (counts.bytes_current + OVERHEAD * counts.count_current) as usize
}

#[test]
fn a_short_heap_stages_nothing_and_still_serves_revokes_and_withdraws() {
    let (machine, [.., trustlet]) = Machine::warm();
    let (app, first) = (&machine.app, machine.app.current());
    let next = app.tenant.release(Terms::default());
    machine.free_heap.set(SHORT);
    (machine.stage(app, &next).expect(Status::Busy)).because(Cause::HeapFull);
    machine.invoke(trustlet).value();
    app.revoked.borrow_mut().push(app.caller.id);
    machine.switch(app, &[&first]).value();
    (machine.invoke(trustlet).expect(Status::Refused)).because(Cause::Caller);
    machine.switch(app, &[]).value();
    machine.free_heap.set(SHORT + 1);
    machine.stage(app, &next).value();
}

#[test]
fn on_a_short_heap_rosters_grow_by_little_however_many_there_are() {
    let machine = Machine::provisioned();
    let (app, first) = (&machine.app, machine.app.current());
    let switch = |secrets, revoked| {
        app.secrets.replace(vec![0; secrets]);
        app.revoked.replace(vec![[1; 16]; revoked]);
        machine.switch(app, &[&first])
    };
    switch(100_000, 0).value();
    machine.free_heap.set(SHORT);
    switch(100_000, 256).value();
    switch(100_000, 512).value();
    for (secrets, revoked) in [(100_000, 513), (100_001, 512)] {
        (switch(secrets, revoked).expect(Status::Busy)).because(Cause::HeapFull);
    }
    machine.switch(app, &[]).value();
}

#[test]
fn one_shot_requests_leave_nothing_on_the_heap() {
    let (machine, [.., trustlet]) = Machine::warm();
    let serve = || {
        machine.invoke(trustlet).value();
        machine.call(Op::Park, trustlet, &[]).value();
    };
    serve();
    assert_eq!(kept(|| (0..20).for_each(|_| serve())), 0);
}

#[test]
fn what_needs_no_room_fits_between_the_two_reserves() {
    const SAMPLE: usize = 32;
    let machine = Machine::provisioned();
    let granted = [NET; limits::GRANTED as usize];
    let widest = Caller::certified(&machine.app.tenant, "widest", &granted, false);
    let hello = widest.hello(&machine.app.tenant, &machine.evidence);
    let open = |_| assert!(machine.call(Op::OpenChannel, 0, &hello).is(Status::Done));
    let channel = kept(|| (0..SAMPLE).for_each(open)) / SAMPLE;
    let withdraw = |seed| assert!(machine.switch(&App::new(seed), &[]).is(Status::Done));
    let remembered = kept(|| (2..).take(SAMPLE).for_each(withdraw)) / SAMPLE;
    println!("a channel takes {channel} bytes, and a remembered app {remembered}");
    let all = limits::CHANNELS * channel
        + limits::REMEMBERED_APPS * remembered
        + limits::APPS * limits::ROSTER_GROWTH;
    assert!(
        all + MAX_POLICY_MESSAGE as usize + RELEASE < RESERVE,
        "{all}"
    );
}

#[test]
fn the_largest_policy_takes_little_more_than_its_length() {
    let machine = Machine::provisioned();
    let (tenant, zygote) = (&machine.app.tenant, terms().zygote);
    let names: Vec<_> = (0..limits::FUNCTIONS).map(|at| at.to_string()).collect();
    let function = |name| {
        let mut fields = vec![
            ("name", Text(name)),
            ("zygote", Bytes(&zygote)),
            ("function", Bytes(&zygote)),
            ("entry", Flag(true)),
        ];
        let sizes = [
            "memory",
            "deadline",
            "request",
            "reply",
            "object",
            "processes",
        ];
        fields.extend(sizes.map(|key| (key, Number(1))));
        fields.push(("network", List(vec![])));
        fields.extend(["storage", "keep_state", "secrets"].map(|key| (key, Flag(false))));
        fields.push(("readable", Text("")));
        fields.push(("earlier", Bytes(&[0; 4 * 96])));
        Map(fields)
    };
    let fields = [
        ("signer", Bytes(&tenant.key.public)),
        ("version", Number(2)),
        ("app_key", Bytes(&tenant.key.public)),
        ("authority", Bytes(&[0; limits::AUTHORITY])),
        ("public", Flag(false)),
        ("logs", Text("nobody")),
        ("share_zygote", Flag(false)),
        ("memory", Number(1)),
        ("requests", Number(1)),
        (
            "functions",
            List(names.iter().map(String::as_str).map(function).collect()),
        ),
        ("chains", List(vec![])),
    ];
    let policy = record("wallet/policy/2", &fields);
    let provision = tenant.provision(&machine.evidence, 2, &policy);
    let held = kept(|| assert!(machine.call(Op::LoadPolicy, 0, &provision).is(Status::Done)));
    println!("a policy of {} bytes takes {held}", policy.len());
    assert!(held + (limits::POLICY - policy.len()) < RELEASE, "{held}");
}

#[test]
fn only_one_vcpu_at_a_time_reads_a_long_message() {
    let (machine, [zygote, ..]) = Machine::warm();
    let reads = |op, length| {
        let answer = machine.call(op, zygote, &vec![0; length as usize]);
        !answer
            .expect(Status::Refused)
            .message()
            .ends_with("too long")
    };
    for op in [Op::AttestMonitor, Op::OpenChannel, Op::Attest, Op::Journal] {
        assert!(reads(op, MAX_MESSAGE) && !reads(op, MAX_MESSAGE + 1));
    }
    machine.meanwhile.set(Some(|machine| {
        let other = machine.call(Op::LoadPolicy, 0, &[]);
        other.expect(Status::Busy).because(Cause::HandleInUse);
    }));
    assert!(reads(Op::LoadPolicy, MAX_POLICY_MESSAGE));
    assert!(machine.meanwhile.take().is_none());
    assert!(!reads(Op::LoadPolicy, MAX_POLICY_MESSAGE + 1));
}

#[test]
fn the_keys_for_storage_are_no_more_than_its_epochs_need() {
    let machine = Machine::provisioned();
    let (tenant, most) = (&machine.app.tenant, 32 + 40 * limits::EPOCHS);
    for (length, status) in [(most + 1, Status::Refused), (most, Status::Done)] {
        let storage = vec![0; length];
        let fields = [
            ("notes", &[][..]),
            ("storage", &storage),
            ("state", &[]),
            ("secrets", &[]),
        ];
        let keys = record(
            "wallet/roster-keys/1",
            &fields.map(|(key, it)| (key, Bytes(it))),
        );
        let roster = Roster {
            version: 2,
            releases: vec![machine.app.current().digest],
            ..Roster::default()
        };
        let signed = tenant.key.sign(&tenant.roster_around(&roster, &keys));
        machine.call(Op::LoadPolicy, 0, &signed).expect(status);
    }
}
