//! Readable secrets, and what an import learns of its rights. `net` reads `DB` and `PORT`.

use wallet_abi::call::{Op, Status};
use wallet_abi::io::Kind;
use wallet_dispatch::Stop;
use wallet_model::tenant::{NET, PAY};

use crate::machine::Machine;
use crate::relay::{ask, expect_answer};
use crate::secrets::expect_forbidden;

fn set_values(machine: &Machine, entries: &[u8]) {
    machine.app.readable.replace(entries.into());
    (machine.switch(&machine.app, &[&machine.app.current()])).value();
}

/// Starts the import of `function`, which asks for `kind`, and may get `answer` after a 0.
fn import(machine: &Machine, snapshot: u64, kind: Kind, data: &[u8], answer: Option<&[u8]>) {
    ask(machine, kind, 443, data);
    let paused = machine.call(Op::Run, snapshot, &[]).expect(Status::Again);
    assert_eq!(paused.output, []);
    match answer {
        Some(answer) => expect_answer(machine, [&[0; 8], answer].concat()),
        None => expect_forbidden(machine),
    }
    machine.call(Op::Run, snapshot, &[]).expect(Status::Sleep);
}

fn create(machine: &Machine, zygote: u64, function: usize) -> u64 {
    (machine.call(Op::CreateFunction, zygote, &machine.bundle(function))).value()
}

#[test]
fn an_import_reads_only_what_its_rule_names() {
    let (machine, [zygote, ..]) = Machine::warm();
    set_values(&machine, b"DB=pass=word\0DB2=other\0D=other\0PORT=5\0");
    let (net, pay) = (create(&machine, zygote, NET), create(&machine, zygote, PAY));
    import(
        &machine,
        net,
        Kind::Readable,
        b"-",
        Some(b"DB=pass=word\0PORT=5\0"),
    );
    assert!(!machine.guest_holds(b"pass=word"));
    import(&machine, pay, Kind::Readable, b"-", Some(b""));
}

#[test]
fn a_snapshot_serves_no_more_once_a_value_has_changed() {
    let (machine, [zygote, ..]) = Machine::warm();
    let trustlet = || {
        let snapshot = machine.ready(Op::CreateFunction, zygote, &machine.bundle(NET));
        machine.call(Op::CreateTrustlet, snapshot, &[]).value()
    };
    let serves = |trustlet| {
        machine.then(|_, _| Stop::Sleep(1));
        machine.invoke(trustlet).expect(Status::Sleep);
        machine.call(Op::Rollback, trustlet, &[]).value();
    };
    set_values(&machine, b"DB=first\0");
    let first = trustlet();
    set_values(&machine, b"DB=first\0");
    serves(first);

    let unfinished = create(&machine, zygote, NET);
    set_values(&machine, b"DB=second\0");
    machine.invoke(first).expect(Status::Refused);
    import(&machine, unfinished, Kind::Readable, b"-", None);
    serves(trustlet());
}

#[test]
fn an_import_learns_what_a_request_would_be_allowed_and_reaches_nothing() {
    let (machine, [zygote, ..]) = Machine::warm();
    let net = create(&machine, zygote, NET);
    for (kind, data, is_allowed) in [
        (Kind::Resolve, &b"example.com"[..], true),
        (Kind::ConnectTcp, b"example.com", true),
        (Kind::ConnectStorage, b"-", true),
        (Kind::StorageKey, b"-", true),
        (Kind::Send, b"after all that", false),
        (Kind::ConnectTcp, b"example.net", false),
        (Kind::StateKey, b"-", false),
        (Kind::Cite, &[0; 48], false),
    ] {
        import(&machine, net, kind, data, is_allowed.then_some(b""));
    }
}
