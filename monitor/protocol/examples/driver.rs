//! For tests only: serves this crate on standard input and output, with predictable keys.
//!
//! `tests/testkit/stand_ins/host_monitor.py` is the other end. Commands and answers are CBOR
//! arrays of byte strings, each array after its length in 8 bytes. An answer starts with an error's
//! name and its message, both empty if there is none.

#[path = "../tests/support/parts.rs"]
mod parts;
#[path = "../tests/support/seeded.rs"]
mod seeded;

use minicbor::bytes::{ByteSlice, ByteVec};
use parts::Parts;
use seeded::Seeded;
use std::io::{self, Read, Write};
use wallet_protocol::{Binding, Entry, Error, Function, Part, PendingReply, Protocol, Status};

struct Driver {
    protocol: Protocol,
    random: Seeded,
    functions: Vec<Function>,
    pending: Option<PendingReply>,
}

impl Driver {
    fn serve(&mut self, command: &[&[u8]]) -> Result<Vec<Vec<u8>>, Error> {
        let Self {
            protocol,
            random,
            functions,
            pending,
        } = self;
        let mut body = Vec::new();
        let number = |bytes: &[u8]| u64::from_be_bytes(bytes.try_into().unwrap()) as usize;
        let long = |bytes: &[u8]| number(bytes) as u64;
        let status = |code, public| {
            let public = long(public);
            [
                Status::Ok,
                Status::FunctionError { public },
                Status::Killed,
                Status::HandedOn,
            ][number(code)]
        };
        let word = |number: u64| number.to_be_bytes().to_vec();
        Ok(match *command {
            [b"report_data", nonce] => {
                let unanswered = protocol.attest_monitor(nonce, |data| {
                    body.extend(data);
                    None::<&[u8]>
                });
                match unanswered {
                    Err(Error::NoReport) => vec![body],
                    other => vec![other?],
                }
            }
            [b"attest", nonce, report] => vec![protocol.attest_monitor(nonce, |_| Some(report))?],
            [b"attest_zygote", nonce, zygote] => {
                vec![protocol.attest_zygote(nonce, zygote.try_into().unwrap())?]
            }
            [b"attest_function", nonce, handle] => {
                vec![protocol.attest_function(nonce, &functions[number(handle)])?]
            }
            [b"attest_journal", query] => vec![protocol.attest_journal(query)?],
            [b"load_policy", message, room] => vec![
                protocol
                    .load_policy(message, number(room) == 1, random)?
                    .acknowledgement,
            ],
            [b"open_channel", message] => vec![protocol.open_channel(message, random)?],
            [b"allows", handle] => vec![vec![protocol.allows(&functions[number(handle)]).into()]],
            [b"storage_keys", handle] => Vec::from_iter(
                protocol
                    .storage_keys(&functions[number(handle)])
                    .map(|key| key.to_vec()),
            ),
            [b"handles", handle] => {
                Vec::from_iter((protocol.handles(&functions[number(handle)])).map(|it| it.to_vec()))
            }
            [b"briefing", handle] => {
                let function = &functions[number(handle)];
                vec![pending.as_ref().unwrap().briefing(function)?.to_vec()]
            }
            [b"readable", handle] => {
                let entries = protocol.readable(&functions[number(handle)]);
                entries.iter().map(|entries| entries.to_vec()).collect()
            }
            [b"open_bundle", zygote, version, mut bundle] => {
                let zygote = zygote.try_into().unwrap();
                functions.push(protocol.open_bundle(
                    zygote,
                    long(version),
                    &mut bundle,
                    &mut body,
                )?);
                vec![word(functions.len() as u64 - 1), body]
            }
            [b"state_keys", handle, binding] => {
                let binding = [Binding::Code, Binding::Name, Binding::EarlierCode][number(binding)];
                let ring = protocol.state_keys(&functions[number(handle)], binding);
                Vec::from_iter(ring.map(|ring| ring.to_vec()))
            }
            // Answers with the timeout, the first stage, whether it is a trial, the request's id,
            // its caller, and each part after its number, if any.
            [b"open_request", now_ms, mut request, ref handles @ ..] => {
                let offered = |listed: &Function| {
                    handles
                        .iter()
                        .any(|handle| functions[number(handle)] == *listed)
                };
                let mut parts = Parts::default();
                let opened = pending.insert(protocol.open_request(
                    offered,
                    long(now_ms),
                    &mut request,
                    &mut parts,
                )?);
                let mut answer = vec![
                    word(opened.timeout_ms().unwrap_or(0)),
                    word(opened.first() as u64),
                    word(opened.is_trial().into()),
                    opened.id().into(),
                    opened.caller().as_str().into(),
                ];
                for (part, bytes) in parts.0 {
                    answer.push(match part {
                        Part::Value(value) => word(value as u64),
                        Part::Logs => Vec::new(),
                    });
                    answer.push(bytes);
                }
                answer
            }
            // Answers with each stage's name, and its inputs as a byte each.
            [b"stages"] => (pending.as_ref().unwrap().stages().iter())
                .flat_map(|stage| {
                    let inputs = stage.inputs.iter().map(|value| value as u8);
                    [stage.function.name.as_str().into(), inputs.collect()]
                })
                .collect(),
            [b"live_values", next] => {
                let live = pending.as_ref().unwrap().live_values(number(next));
                vec![live.map(|value| value as u8).collect()]
            }
            [b"spend", milliseconds] => {
                pending.as_mut().unwrap().spend(long(milliseconds));
                Vec::new()
            }
            [b"most", handle] => vec![word(
                pending.as_ref().unwrap().most(&functions[number(handle)]),
            )],
            [b"cite", read] => {
                pending.as_mut().unwrap().cite(read.try_into().unwrap());
                Vec::new()
            }
            [
                b"seal_record",
                code,
                public,
                time,
                duration,
                mut output,
                mut logs,
            ] => {
                let pending = pending.as_ref().unwrap();
                let entry = Entry {
                    status: status(code, public),
                    time_ms: long(time),
                    duration_ms: long(duration),
                };
                let length =
                    pending.record_length(entry, output.len() as u64, logs.len() as u64)?;
                protocol.seal_record(pending, entry, &mut output, &mut logs, &mut body)?;
                assert_eq!(body.len() as u64, length);
                vec![body]
            }
            [b"seal_reply", code, public, ran, mut output, mut logs] => {
                let (pending, ran) = (pending.as_ref().unwrap(), number(ran));
                let status = status(code, public);
                let length =
                    pending.reply_length(status, ran, output.len() as u64, logs.len() as u64)?;
                protocol.seal_reply(
                    pending,
                    status,
                    ran,
                    &mut output,
                    &mut logs,
                    &mut body,
                    random,
                )?;
                assert_eq!(body.len() as u64, length);
                vec![body]
            }
            [b"seal_intermediate", next, mut logs, ref values @ ..] => {
                let (pending, next) = (pending.as_ref().unwrap(), number(next));
                let lengths = values.iter().map(|value| value.len() as u64);
                let length = pending.intermediate_length(next, lengths, logs.len() as u64)?;
                let values = &mut values.to_vec();
                protocol.seal_intermediate(pending, next, values, &mut logs, &mut body, random)?;
                assert_eq!(body.len() as u64, length);
                vec![body]
            }
            _ => panic!("unknown command"),
        })
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut random = Seeded(
        std::env::args()
            .nth(1)
            .ok_or("usage: driver SEED")?
            .parse()?,
    );
    let protocol = Protocol::new(&mut random);
    let mut driver = Driver {
        protocol,
        random,
        functions: Vec::new(),
        pending: None,
    };
    let (mut input, mut output, mut length) = (io::stdin(), io::stdout(), [0; 8]);
    while input.read_exact(&mut length).is_ok() {
        let mut message = vec![0; u64::from_be_bytes(length) as usize];
        input.read_exact(&mut message)?;
        let command: Vec<&ByteSlice> = minicbor::decode(&message).map_err(|e| e.to_string())?;
        let command: Vec<&[u8]> = command.iter().map(|word| &word[..]).collect();
        let answer = match driver.serve(&command) {
            Ok(words) => [vec![Vec::new(); 2], words].concat(),
            Err(error) => vec![format!("{error:?}").into(), error.message().into()],
        };
        let answer: Vec<ByteVec> = answer.into_iter().map(Vec::into).collect();
        let answer = minicbor::to_vec(answer).map_err(|e| e.to_string())?;
        output.write_all(&(answer.len() as u64).to_be_bytes())?;
        output.write_all(&answer)?;
        output.flush()?;
    }
    Ok(())
}
