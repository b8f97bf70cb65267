//! The callers' steps, and the guest's copies of their messages.

use std::cell::RefCell;

use wallet_abi::call::{Cause, Op, Status};

use crate::World;
use crate::caller::{Address, Channel};
use crate::deploying::{ANONYMOUS, BOUND, FREE, RELEASES, TRIAL};
use crate::expected::{Request, Role, Value, stamp};
use crate::tenant::{self, FUNCTIONS, NAMES};
use crate::vcpu::Answer;
use crate::wire::Item::Bytes;
use crate::wire::{bytes_of, record};

impl World {
    /// A new request: mostly one that a trustlet of `app` with the function `own` can serve.
    fn compose(&self, app: usize, own: usize) -> (Vec<u8>, Request) {
        let dice = &self.dice;
        let app = if dice.one_in(16) { 1 - app } else { app };
        let name = dice.pick(&[
            own,
            own,
            own,
            own,
            FUNCTIONS,
            FUNCTIONS + 1,
            FUNCTIONS + 1,
            dice.below(NAMES.len() as u64) as usize,
        ]);
        let serving = self.standing(app).serving;
        let release = match serving.is_empty() || dice.one_in(8) {
            true => dice.below(RELEASES.len() as u64) as usize,
            false => dice.pick(&serving),
        };
        let caller = match dice.one_in(3) {
            true => dice.pick(&[ANONYMOUS, BOUND, TRIAL]),
            false => FREE,
        };
        let (user, own) = (self.new_author(), &self.apps[app]);
        let bytes = stamp(user).repeat(dice.pick(&[1, 0, 20, 600, 1024]));
        let to = Address {
            tenant: &own.tenant,
            policy: &own.releases[release].digest,
            name: NAMES[name],
        };
        let channel = (!dice.one_in(if name < FUNCTIONS { 24 } else { 5 })).then_some(caller);
        let forged = channel.is_none() && caller != ANONYMOUS && dice.one_in(8);
        let sent = match channel {
            Some(at) => own.channel(at).call(to, &bytes),
            None if forged => (own.callers[caller].impostor()).one_shot(to, user.into(), &bytes),
            None => own.callers[caller].one_shot(to, user.into(), &bytes),
        };
        let message = sent.message.clone();
        let request = Request {
            app,
            release,
            caller,
            name,
            channel,
            forged,
            sent,
            spent: Default::default(),
            position: 0,
            logs: Vec::new(),
            failure: None,
            plan: tenant::plan(name),
            values: vec![Value {
                bytes,
                offset: 0,
                authors: vec![user],
            }],
        };
        // From here on another vCPU can replay or cancel it, also while it is being opened.
        (self.sent.borrow_mut()).push((message.clone(), request.clone()));
        (message, request)
    }

    /// Now and then one of `list`: as often as not, the last.
    fn earlier<T: Clone>(&self, list: &RefCell<Vec<T>>, odds: u64) -> Option<T> {
        let list = list.borrow();
        let from = list
            .len()
            .checked_sub(1)
            .filter(|_| self.dice.one_in(odds))?;
        Some(self.dice.pick(&list[self.dice.pick(&[0, from])..]))
    }

    pub(crate) fn invoke(&self, cpu: usize, handle: u64) {
        let process = self.find(handle).unwrap_or_default();
        let own = process.borrow().origins.first().map_or(0, |it| it.0);
        let app = process.borrow().app.unwrap_or(0);
        let earlier = (self.earlier(&self.sent, 12)).or_else(|| self.earlier(&self.handed_on, 6));
        let (message, request) = earlier.unwrap_or_else(|| self.compose(app, own));

        let (idle, start) = (!process.borrow().is_busy(), self.moment());
        if idle && process.borrow().role == Role::Trustlet {
            process.borrow_mut().request = Some(request.clone());
        }
        let answer = self.claim(cpu, Op::Invoke, handle, &message).map(|it| it.1);
        let taken = |answer: &Answer| answer.is(Status::Done) || answer.reply.resume == 1;
        if !answer.as_ref().is_some_and(taken) {
            if idle {
                process.borrow_mut().request = None;
            }
            return answer.map_or((), |it| self.check_refusal(&request, start, &it));
        }
        let answer = answer.unwrap();
        assert!(
            idle && request.app == app,
            "a request is taken that must not be"
        );
        assert!(!request.spent.replace(true), "a request is taken twice");
        // What counts is the roster at the end of the input, however long ago its start was read.
        let standing = self.history.borrow()[answer.moment][app].clone();
        for cause in [Cause::Stale, Cause::Caller, Cause::Other] {
            assert!(
                !standing.objects(&request, cause),
                "taken despite {cause:?}"
            );
        }
        let linked = |function| process.borrow().origins.iter().any(|it| it.0 == function);
        let needed = request.channel.map_or(1, |_| usize::MAX);
        assert!(
            request.remaining().take(needed).all(linked),
            "a request lacks a link"
        );
        self.conclude(&process, &answer);
    }

    /// Checks that the cause held at some moment of the call.
    fn check_refusal(&self, request: &Request, start: usize, answer: &Answer) {
        let has = |cause: Cause| answer.reply.cause == cause as u32 && !answer.spoilt;
        for (cause, event) in [
            (Cause::Stale, "release refused"),
            (Cause::Caller, "caller refused"),
        ] {
            if has(cause) {
                let history = self.history.borrow();
                let mut since = history[start..].iter().map(|both| &both[request.app]);
                assert!(
                    since.any(|it| it.objects(request, cause)),
                    "{event} wrongly"
                );
                self.count(event);
            }
        }
        if has(Cause::Replayed) && request.spent.get() {
            self.count("replay refused");
        }
    }

    pub(crate) fn cancel(&self, cpu: usize) {
        let (_, request) = self
            .earlier(&self.sent, 2)
            .unwrap_or_else(|| self.compose(0, 0));
        let Some(channel) = request.channel else {
            return;
        };
        let (cancel, proof) = (self.apps[request.app].channel(channel)).cancel(&request.sent);
        let answer = self.tell(cpu, Op::OpenChannel, &cancel);
        if answer.is(Status::Done) {
            assert!(!request.spent.replace(true), "a call that ran is cancelled");
            assert_eq!(bytes_of(&answer.output, "proof"), proof);
            self.count("call cancelled");
        }
    }

    /// Opens a channel and closes it, as a caller of the app, of the other app, or without its key.
    pub(crate) fn greet(&self, cpu: usize) {
        let (at, who) = (self.dice.below(2) as usize, self.dice.below(4) as usize);
        let app = &self.apps[at];
        let (caller, genuine) = match self.dice.below(4) {
            2 => (self.apps[1 - at].callers[who].clone(), who == ANONYMOUS),
            3 => (app.callers[who].impostor(), who == ANONYMOUS),
            _ => (app.callers[who].clone(), true),
        };
        let hello = caller.hello(&app.tenant, &self.evidence);
        let answer = self.tell(cpu, Op::OpenChannel, &hello);
        if !(genuine && self.standing(at).welcomes(who)) {
            answer.require_refusal(Status::Refused);
            return self.count("channel refused");
        }
        assert!(answer.is(Status::Done), "a caller gets no channel");
        let channel = Channel::new(&app.tenant, &hello, &answer.output);
        let close = record("wallet/close/1", &[("channel", Bytes(&channel.id))]);
        self.ask(Op::OpenChannel, [0, 0], &close);
    }
}
