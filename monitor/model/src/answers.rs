//! What a request's record, and its reply or intermediate, ought to tell each of their readers.

use wallet_abi::pal::MAX_PUBLIC;

use crate::World;
use crate::caller::Reply;
use crate::deploying::{RELEASES, TRIAL};
use crate::expected::{MARK, Request};
use crate::tenant::Readers;
use crate::vcpu::Answer;
use crate::wire::{bytes_of, field, number_of, unframe};

const OK: u64 = 0;
const FAILED: u64 = 1;
const KILLED: u64 = 2;
const HANDED_ON: u64 = 3;

fn is_marked(bytes: &[u8]) -> bool {
    bytes.windows(MARK.len()).any(|part| part == MARK)
}

impl Request {
    fn readers(&self) -> Readers {
        match self.caller {
            TRIAL => Readers::Caller,
            _ => RELEASES[self.release].1,
        }
    }

    /// Checks the logs that `reader` has. Those of a stage that was killed may be missing.
    fn check_logs(&self, reader: Readers, status: u64, logs: &[u8]) {
        let due = if self.readers() == reader {
            &self.logs[..]
        } else {
            &[]
        };
        let right = logs == due || (status == KILLED && due.starts_with(logs));
        assert!(right, "{reader:?} has the wrong logs");
    }

    fn check_reply(&self, reply: &Reply) {
        self.check_logs(Readers::Caller, reply.status, &reply.logs);
        assert!(!is_marked(&reply.proofs), "a receipt has a tenant's data");
        match reply.status {
            OK => {
                assert_eq!(self.remaining().count(), 0, "a stage was left out");
                let last = &self.values.last().unwrap().bytes;
                assert!(reply.output == *last, "the reply is wrong");
            }
            FAILED => {
                let (public, text) = self.failure.as_ref().expect("no stage failed");
                let whole = self.most().min(text.len() as u64);
                let public = whole.min(*public).min(MAX_PUBLIC);
                let due = if self.readers() == Readers::Caller {
                    whole
                } else {
                    public
                };
                assert!(
                    reply.public == public && reply.output == text[..due as usize],
                    "the caller has the wrong part of an error"
                );
            }
            _ => assert!(!is_marked(&reply.output), "a cause has a tenant's data"),
        }
    }
}

impl World {
    pub(crate) fn check_answer(&self, request: Request, answer: &Answer) {
        let app = &self.apps[request.app];
        let trial = request.caller == TRIAL;
        app.answers.update(|count| count + u64::from(!trial));
        assert_eq!(
            answer.reply.record == 0,
            trial,
            "only a trial has no record"
        );
        if answer.spoilt {
            return;
        }
        let (record, message) = answer.output.split_at(answer.reply.record as usize);
        if field(unframe(message).unwrap().0, "position").is_some() {
            self.check_record(&request, HANDED_ON, record);
            return self.hand_on(request, message);
        }
        let reply = request.sent.open(message);
        request.check_reply(&reply);
        if trial {
            return self.count("trial served");
        }
        self.check_record(&request, reply.status, record);
        if reply.status == OK {
            let events = ["function served", "line served", "", "fan served"];
            self.count(events[request.plan.len() - 1]);
        }
        let private = (request.failure.iter()).flat_map(|it| it.1.get(reply.public as usize..));
        if reply.status != KILLED && private.chain([&request.logs[..]]).any(is_marked) {
            self.count(match request.readers() {
                Readers::Nobody => "text kept from all",
                Readers::Provider => "text for the provider",
                Readers::Caller => "text for the caller",
            });
        }
    }

    fn check_record(&self, request: &Request, status: u64, record: &[u8]) {
        let app = &self.apps[request.app];
        let record = app.journal.borrow_mut().as_mut().unwrap().open(record);
        let fresh = app.numbers.borrow_mut().insert(record.number);
        assert!(fresh, "two records have one number, and so one key");
        assert_eq!(
            ["request", "caller_id"].map(|key| bytes_of(&record.entry, key)),
            [request.sent.id(), &app.callers[request.caller].id]
        );
        assert_eq!(
            ["release", "position", "status"].map(|key| number_of(&record.entry, key)),
            [1 + request.release as u64, request.position as u64, status]
        );
        request.check_logs(Readers::Provider, status, &record.logs);
        let right = match (request.readers(), status) {
            (Readers::Provider, FAILED) => record.error == request.failure.as_ref().unwrap().1,
            (Readers::Provider, KILLED) => !is_marked(&record.error),
            _ => record.error.is_empty(),
        };
        assert!(right, "the provider has the wrong error");
    }

    fn hand_on(&self, mut request: Request, message: &[u8]) {
        assert!(request.channel.is_none(), "a call leaves its monitor");
        if request.readers() != Readers::Caller {
            request.logs.clear();
        }
        // The provider can open it.
        let (_, body) = self.apps[request.app].tenant.open_as_app(message);
        let logs = number_of(unframe(&body[32..]).unwrap().0, "logs");
        assert_eq!(logs, request.logs.len() as u64, "an intermediate's logs");
        request.values.iter_mut().for_each(|value| value.offset = 0);
        (request.spent, request.position) = (Default::default(), request.values.len() - 1);
        self.handed_on.borrow_mut().push((message.into(), request));
        self.count("chain handed on");
    }
}
