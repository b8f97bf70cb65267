//! The monitor gives the recorded answers to the recorded messages, byte for byte.

mod support;

use sha2::{Digest, Sha384};
use support::{NOW_MS, Parts, Session, vector, zygote};
use wallet_protocol::{Entry, Error, Limits, Part, Status};

fn answer(session: &mut Session, request: &str, mut output: &[u8]) -> Vec<u8> {
    let pending = session.open(&vector(request)).unwrap();
    let (logs, mut reply) = (vector("logs"), Vec::new());
    let length = pending.reply_length(Status::Ok, 1, output.len() as u64, logs.len() as u64);
    let Session {
        protocol, random, ..
    } = session;
    let entry = Entry {
        status: Status::Ok,
        time_ms: NOW_MS,
        duration_ms: 0,
    };
    let mut record = Vec::new();
    protocol
        .seal_record(&pending, entry, &mut &*output, &mut &logs[..], &mut record)
        .unwrap();
    assert_eq!(record, vector(&format!("{request}_record")));
    protocol
        .seal_reply(
            &pending,
            Status::Ok,
            1,
            &mut output,
            &mut &logs[..],
            &mut reply,
            random,
        )
        .unwrap();
    assert_eq!(length, Ok(reply.len() as u64));
    reply
}

#[test]
fn requests_get_the_recorded_records_and_replies() {
    let mut session = Session::start();
    let output = vector("output");
    assert_eq!(
        answer(&mut session, "one_shot", &output),
        vector("one_shot_reply")
    );
    assert_eq!(answer(&mut session, "call", &output), vector("call_reply"));
    let long = answer(&mut session, "bare_call", &[b'x'; 150_000]);
    assert_eq!(Sha384::digest(long)[..], vector("bare_call_reply_digest"));
    assert_eq!(
        session.protocol.attest_journal(&vector("query")),
        Ok(vector("journal"))
    );
}

#[test]
fn only_a_caller_in_good_standing_gets_in() {
    let session = Session::start();
    let refusals =
        ["revoked_one_shot", "anonymous_one_shot"].map(|name| session.open(&vector(name)).err());
    assert_eq!(
        refusals,
        [Error::CallerRevoked, Error::CallerUnknown].map(Some)
    );
    assert_eq!(
        session.open(&vector("one_shot")).unwrap().caller().as_str(),
        "alice"
    );
}

#[test]
fn a_cancel_gets_the_recorded_proof_once() {
    let Session {
        protocol,
        mut random,
        ..
    } = Session::start();
    let mut cancel = || protocol.open_channel(&vector("cancel"), &mut random);
    assert_eq!(
        [cancel(), cancel()],
        [Ok(vector("cancelled")), Err(Error::RequestReplayed)]
    );
}

#[test]
fn without_room_a_monitor_takes_rosters_and_no_provision() {
    let Session {
        protocol,
        mut random,
        function,
    } = Session::start();
    let mut load = |name| {
        protocol
            .load_policy(&vector(name), false, &mut random)
            .err()
    };
    assert_eq!(
        [load("update"), load("withdrawal")],
        [Some(Error::TooManyApps), None]
    );
    assert!(!protocol.allows(&function));
}

#[test]
fn a_chain_is_handed_on_and_ends_as_recorded() {
    let (protocol, mut random) = support::attested();
    for name in ["chain_provision", "chain_roster"] {
        protocol
            .load_policy(&vector(name), true, &mut random)
            .unwrap();
    }
    let open = |name, here: &str| {
        let (message, mut parts) = (vector(name), Parts::default());
        let offered = |function: &wallet_protocol::Function| here.contains(function.name.as_str());
        let pending = protocol.open_request(offered, NOW_MS, &mut &message[..], &mut parts);
        (pending.unwrap(), parts.0)
    };
    let [input, output, logs] = ["input", "output", "logs"].map(vector);

    let (mut pending, _) = open("chain_one_shot", "ab");
    let live = |next| Vec::from_iter(pending.live_values(next));
    assert_eq!([0, 1, 2, 3].map(live), [&[0][..], &[1], &[1, 2], &[2, 3]]);
    // The live values may have 256 MiB in all, there must be as many, and the chain must go on.
    let length = |next, values: &[u64]| pending.intermediate_length(next, values.to_vec(), 0).err();
    assert_eq!(length(2, &[255 << 20, 1 << 20]), None);
    assert_eq!(
        length(2, &[256 << 20, 1]),
        Some(Error::IntermediateTooLarge)
    );
    assert_eq!(length(2, &[u64::MAX, 1]), Some(Error::IntermediateTooLarge));
    assert_eq!(
        [length(2, &[1]), length(0, &[1]), length(4, &[])],
        [Some(Error::Internal); 3]
    );
    assert_eq!(
        pending.reply_length(Status::Ok, 2, 0, 0),
        Err(Error::Internal)
    );

    pending.spend(400);
    let (values, mut sealed) = (&mut [&input[..], &output[..]], Vec::new());
    protocol
        .seal_intermediate(
            &pending,
            2,
            values,
            &mut &logs[..],
            &mut sealed,
            &mut random,
        )
        .unwrap();
    assert_eq!(sealed, vector("chain_intermediate"));

    let (pending, parts) = open("chain_intermediate", "cd");
    assert_eq!((pending.first(), pending.timeout_ms()), (2, Some(1100)));
    let carried = [Part::Value(1), Part::Value(2), Part::Logs].into_iter();
    assert!(carried.zip([input, output.clone(), logs.clone()]).eq(parts));
    let (output, logs, mut reply) = (&mut &output[..], &mut &logs[..], Vec::new());
    protocol
        .seal_reply(
            &pending,
            Status::Ok,
            4,
            output,
            logs,
            &mut reply,
            &mut random,
        )
        .unwrap();
    assert_eq!(reply, vector("chain_reply"));
}

#[test]
fn a_function_and_a_request_bring_their_limits() {
    let session = Session::start();
    let limits = Limits {
        memory_bytes: 1 << 30,
        deadline_ms: 300_000,
        request_bytes: 256 << 20,
        reply_bytes: 256 << 20,
        object_bytes: 256 << 20,
        processes: 64,
    };
    assert_eq!(
        (session.function.name.as_str(), session.function.limits),
        ("score", limits)
    );
    assert_eq!(
        session.open(&vector("one_shot")).unwrap().timeout_ms(),
        Some(1500)
    );
    assert_eq!(session.open(&vector("call")).unwrap().timeout_ms(), None);
}

#[test]
fn statements_probes_and_withdrawals_get_the_recorded_answers() {
    let Session {
        protocol,
        mut random,
        function,
    } = Session::start();
    let nonce = vector("nonce");
    assert_eq!(
        protocol.attest_zygote(&nonce, &zygote()),
        Ok(vector("zygote_statement"))
    );
    assert_eq!(
        protocol.attest_function(&nonce, &function),
        Ok(vector("function_statement"))
    );
    assert_eq!(
        protocol.open_channel(&vector("probe"), &mut random),
        Ok(vector("state_open"))
    );
    assert!(protocol.allows(&function));

    let change = protocol
        .load_policy(&vector("withdrawal"), true, &mut random)
        .unwrap();
    assert_eq!(change.acknowledgement, vector("withdrawal_acknowledgement"));
    assert_eq!(
        protocol.open_channel(&vector("probe"), &mut random),
        Ok(vector("state_lost"))
    );
    assert!(!protocol.allows(&function));
}

#[test]
fn a_closed_channel_takes_no_call() {
    let mut session = Session::start();
    let answer = session
        .protocol
        .open_channel(&vector("close"), &mut session.random);
    assert_eq!(answer, Ok(vector("state_lost")));
    assert_eq!(
        session.open(&vector("call")).err(),
        Some(Error::RequestUnknownChannel)
    );
}

#[test]
fn a_function_has_its_rights_until_it_is_withdrawn() {
    let Session {
        protocol,
        function,
        mut random,
    } = Session::start();
    assert!(function.allows_host(b"example.com") && !function.allows_host(b"example.net"));
    assert!(function.allows_destination(b"a.example.org", 80));
    assert!(!function.allows_destination(b"example.com", 80));
    assert_eq!(
        protocol.storage_keys(&function).unwrap()[..],
        vector("storage_keys")
    );
    protocol
        .load_policy(&vector("withdrawal"), true, &mut random)
        .unwrap();
    assert!(protocol.storage_keys(&function).is_none());
}
