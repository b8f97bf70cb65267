//! A guest that mangles messages, and one that uses a second vCPU in the middle of a call.

mod support;

use support::{NOW_MS, Parts, Seeded, Session, vector, zygote};
use wallet_protocol::{Aborted, Entry, Error, Random, Source, Status};

/// Flips, overwrites, inserts, removes or cuts, up to three times. Never gives `original` back.
fn mutate(original: &[u8], random: &mut Seeded) -> Vec<u8> {
    // CBOR's longest lengths, indefinite lengths and break.
    const LOADED: [u8; 10] = [0x1B, 0x5B, 0x7B, 0x9B, 0xBB, 0x5F, 0x7F, 0x9F, 0xBF, 0xFF];
    let mut dice = || {
        let mut bytes = [0; 2];
        random.fill(&mut bytes);
        usize::from(u16::from_be_bytes(bytes))
    };
    let mut message = original.to_vec();
    for _ in 0..=dice() % 3 {
        let at = dice() % message.len();
        match dice() % 6 {
            0 => message[at] ^= 1 << (dice() % 8),
            1 => message[at] = LOADED[dice() % LOADED.len()],
            2 => drop(message.splice(at..at, vec![dice() as u8; 1 + dice() % 600])),
            3 => drop(message.drain(at + 1..(at + 1 + dice() % 40).min(message.len()))),
            4 => message.truncate(at + 1),
            _ => message.push(dice() as u8),
        }
    }
    if message == original {
        Vec::new()
    } else {
        message
    }
}

fn load(session: &Session, message: &[u8]) -> Result<(), Error> {
    (session.protocol)
        .load_policy(message, true, &mut Seeded(1 << 40))
        .map(drop)
}

fn refuses_mutants(name: &str, what: &str, mut send: impl FnMut(&[u8]) -> Result<(), Error>) {
    let (original, mut random) = (vector(name), Seeded(1 << 32));
    for _ in 0..1500 {
        let mutant = mutate(&original, &mut random);
        let error = send(&mutant).expect_err(&hex::encode(&mutant));
        assert!(error.message().starts_with(what), "{error}");
    }
    assert_eq!(send(&original), Ok(()), "the mutants did harm");
}

#[test]
fn mutated_provisions_and_rosters_are_refused() {
    let session = Session::start();
    for name in ["provision", "roster", "withdrawal"] {
        refuses_mutants(name, "policy refused", |message| load(&session, message));
    }
}

#[test]
fn mutated_bundles_are_refused() {
    let Session { protocol, .. } = Session::start();
    refuses_mutants("bundle", "function bundle refused", |mut bundle| {
        protocol
            .open_bundle(&zygote(), 0, &mut bundle, &mut Vec::new())
            .map(drop)
    });
}

#[test]
fn mutated_requests_are_refused() {
    let session = Session::start();
    for name in ["one_shot", "call"] {
        refuses_mutants(name, "request refused", |request| {
            session.open(request).map(drop)
        });
    }
}

#[test]
fn mutated_hellos_and_probes_open_nothing() {
    let Session {
        protocol,
        mut random,
        ..
    } = Session::start();
    for name in ["hello", "probe"] {
        let (original, mut dice) = (vector(name), Seeded(1 << 32));
        for _ in 0..1500 {
            match protocol.open_channel(&mutate(&original, &mut dice), &mut random) {
                Ok(answer) => assert_eq!(answer, vector("state_lost")),
                Err(error) => assert!(
                    matches!(
                        error,
                        Error::ChannelMalformed | Error::ChannelUnknownApp | Error::CallerUnproven
                    ),
                    "{error}"
                ),
            }
        }
    }
}

/// A source that calls `meddle` just before it gives its last byte.
struct Meddling<'a, F> {
    bytes: &'a [u8],
    meddle: F,
}

impl<F: FnMut() -> Result<(), Aborted>> Source for Meddling<'_, F> {
    fn remaining(&self) -> u64 {
        self.bytes.remaining()
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<(), Aborted> {
        if buffer.len() == self.bytes.len() {
            (self.meddle)()?;
        }
        self.bytes.read(buffer)
    }
}

/// Opens the vector `name` while another vCPU does `meddle`. A lock held meanwhile would hang this.
fn race(
    session: &Session,
    name: &str,
    meddle: impl FnMut() -> Result<(), Aborted>,
) -> Option<Error> {
    let Session {
        protocol, function, ..
    } = session;
    let mut source = Meddling {
        bytes: &vector(name),
        meddle,
    };
    match name {
        "bundle" => protocol
            .open_bundle(&zygote(), 0, &mut source, &mut Vec::new())
            .err(),
        _ => protocol
            .open_request(
                |listed| listed == function,
                NOW_MS,
                &mut source,
                &mut Parts::default(),
            )
            .err(),
    }
}

#[test]
fn of_two_copies_of_a_request_in_flight_one_is_accepted() {
    for name in ["call", "one_shot"] {
        let session = Session::start();
        let copy = || session.open(&vector(name)).map(drop).map_err(|_| Aborted);
        assert_eq!(race(&session, name, copy), Some(Error::RequestReplayed));
    }
}

#[test]
fn a_change_of_policy_stops_a_message_in_flight() {
    for (name, change, error) in [
        ("one_shot", "withdrawal", Error::RequestUnknownApp),
        ("call", "withdrawal", Error::RequestUnknownApp),
        ("bundle", "withdrawal", Error::BundleNotInPolicy),
        ("one_shot", "update_roster", Error::RequestWrongPolicy),
        ("call", "update_roster", Error::RequestWrongPolicy),
    ] {
        let session = Session::start();
        if change == "update_roster" {
            load(&session, &vector("update")).unwrap();
        }
        let load = || load(&session, &vector(change)).map_err(|_| Aborted);
        assert_eq!(
            race(&session, name, load),
            Some(error),
            "{name} during {change}"
        );
    }
}

#[test]
fn a_change_of_policy_stops_an_intermediate_in_flight() {
    let (protocol, mut random) = support::attested();
    let mut load = |name| {
        protocol
            .load_policy(&vector(name), true, &mut random)
            .map(drop)
            .map_err(|_| Aborted)
    };
    for name in ["chain_provision", "chain_roster", "secrets_provision"] {
        assert!(load(name).is_ok());
    }
    let mut source = Meddling {
        bytes: &vector("chain_intermediate"),
        meddle: || load("secrets_roster"),
    };
    let opened = protocol.open_request(|_| true, NOW_MS, &mut source, &mut Parts::default());
    assert_eq!(opened.err(), Some(Error::RequestWrongPolicy));
}

#[test]
fn a_request_that_could_not_be_read_is_not_used_up() {
    let session = Session::start();
    for name in ["call", "one_shot"] {
        assert_eq!(race(&session, name, || Err(Aborted)), Some(Error::Aborted));
        assert_eq!(race(&session, name, || Ok(())), None);
    }
}

#[test]
fn absurd_lengths_overflow_nothing() {
    let pending = Session::start().open(&vector("call")).unwrap();
    let length = |status| pending.reply_length(status, 1, u64::MAX, u64::MAX);
    let status = Status::FunctionError { public: u64::MAX };
    assert_eq!(length(Status::Ok), Err(Error::Internal));
    assert!(length(status).unwrap() < 257 << 20);
    assert_eq!(length(Status::Killed), Ok(u64::MAX));
    let entry = Entry {
        status,
        time_ms: u64::MAX,
        duration_ms: u64::MAX,
    };
    assert!(pending.record_length(entry, u64::MAX, u64::MAX).unwrap() < 513 << 10);
}
