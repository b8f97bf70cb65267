//! What of a trustlet's I/O reaches the guest. The function has storage,
//! `example.com:443` and `*.example.org:*`.

use wallet_abi::call::{Op, Status};
use wallet_abi::io::{FORBIDDEN, Header, Kind, Request};
use wallet_abi::pal::{FREE_ADDRESS, Span};
use wallet_dispatch::Stop;
use wallet_model::tenant::{NET, STORAGE_KEYS};
use zerocopy::IntoBytes;

use crate::machine::Machine;

/// For an answer.
const ROOM: usize = 128;

pub fn ask(machine: &Machine, kind: Kind, argument: u64, data: &[u8]) -> Header {
    let data = data.to_vec();
    let header = Header {
        kind: kind as u32,
        socket: 3,
        argument,
    };
    machine.then(move |machine, job| {
        job.state.context.registers.rax = FORBIDDEN;
        let answer = Span {
            address: FREE_ADDRESS,
            length: ROOM as u64,
        };
        Stop::Io(Request {
            header,
            data: machine.place(job, &data),
            answer,
        })
    });
    header
}

pub fn expect_answer(machine: &Machine, expected: Vec<u8>) {
    machine.then(move |machine, job| {
        assert_eq!(machine.received(job, FREE_ADDRESS), expected);
        Stop::Sleep(1)
    });
}

#[test]
fn only_what_the_policy_lists_reaches_the_guest() {
    let (machine, [.., trustlet]) = Machine::warm();
    for (kind, port, data, allowed) in [
        (Kind::ConnectTcp, 443, &b"example.com"[..], true),
        (Kind::ConnectUdp, 53, b"a.example.org", true),
        (Kind::Resolve, 0, b"example.com", true),
        (Kind::ConnectStorage, 0, b"-", true),
        (Kind::ConnectTcp, 80, b"example.com", false),
        (Kind::ConnectTcp, 443 + 65536, b"example.com", false),
        (Kind::ConnectTcp, 443, b"example.com\0.example.net", false),
        (Kind::Resolve, 0, b"example.net", false),
        (Kind::Resolve, 0, &[b'a'; 300], false),
        (Kind::Send, 0, b"before any connection", false),
        (Kind::Poll, 0, b"before any connection", false),
        (Kind::Secrets, 0, b"it has none", false),
        (Kind::StartTls, 0, b"example.com", false),
        (Kind::Serve, 0, b"it is no I/O trustlet", false),
    ] {
        let header = ask(&machine, kind, port, data);
        let answer =
            machine
                .invoke(trustlet)
                .expect(if allowed { Status::Io } else { Status::Again });
        assert_eq!(
            answer.output,
            if allowed {
                [header.as_bytes(), data].concat()
            } else {
                vec![]
            }
        );
        machine.call(Op::Rollback, trustlet, &[]).value();
    }
}

#[test]
fn an_answer_is_owed_and_cut_to_its_room() {
    let (machine, [.., trustlet]) = Machine::warm();
    ask(&machine, Kind::ConnectTcp, 443, b"example.com");
    machine.invoke(trustlet).expect(Status::Io);
    machine.call(Op::Run, trustlet, &[]).expect(Status::Invalid);
    let header = ask(&machine, Kind::Send, 0, b"data");
    machine
        .send(machine.prepare(Op::Run, trustlet, &[0; 8], 4))
        .expect(Status::NeedBuffer);
    let answer = machine.call(Op::Run, trustlet, &[]).expect(Status::Io);
    assert_eq!(answer.output, [header.as_bytes(), b"data"].concat());
    expect_answer(&machine, vec![9; ROOM]);
    machine
        .call(Op::Run, trustlet, &[9; 5000])
        .expect(Status::Sleep);
}

#[test]
fn the_storage_key_comes_from_the_monitor_and_not_the_guest() {
    let (machine, [.., trustlet]) = Machine::warm();
    ask(&machine, Kind::StorageKey, 0, b"-");
    machine.invoke(trustlet).expect(Status::Again);
    expect_answer(&machine, [&[0; 8][..], &STORAGE_KEYS].concat());
    machine
        .call(Op::Run, trustlet, &[9; 40])
        .expect(Status::Sleep);
    assert!(!machine.guest_holds(&STORAGE_KEYS[..32]));
}

#[test]
fn there_is_no_io_before_the_snapshot() {
    let (machine, [zygote, ..]) = Machine::warm();
    let function = machine
        .call(Op::CreateFunction, zygote, &machine.bundle(NET))
        .value();
    ask(&machine, Kind::ConnectTcp, 443, b"example.com");
    assert!(
        machine
            .call(Op::Run, function, &[])
            .expect(Status::Again)
            .output
            .is_empty()
    );
    machine.call(Op::Run, function, &[]).value();
}
