//! Opening a request, one-shot or on a channel, for the functions that are to serve it.

use crate::{
    Digest, Error, Function, Name, Part, PendingReply, Protocol, Source, Values,
    caller::{Caller, Pass},
    crypto::{Schedule, hash},
    intermediate, limits,
    record::{Reader, read_fixed, read_frame},
    seen::Stamp,
    state::ChannelId,
    stream::Opener,
};

/// How every head starts.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub app: Digest,
    pub policy: Digest,
    pub name: Name,
    pub timeout_ms: u64,
}

impl Address {
    pub fn parse(reader: &mut Reader) -> Option<Self> {
        Some(Self {
            app: reader.fixed("app")?,
            policy: reader.fixed("policy")?,
            name: Name::new(reader.text("name")?)?,
            timeout_ms: reader.number("timeout")?,
        })
    }
}

struct Call {
    to: Address,
    channel: ChannelId,
    sequence: u64,
    receipt: bool,
}

impl Protocol {
    /// Opens a one-shot request, a call or an intermediate into `values`, which get fewer bytes
    /// than it has. `now_ms` is the guest's word on the time.
    ///
    /// `offered` says which functions can run here. The first stage to run must be one, and on a
    /// channel every stage: handing it on would void the channel's guarantees.
    ///
    /// After an error, wipe `values` unseen; the same request may be tried again. Success uses the
    /// request up for good, so whatever else can fail should be done before.
    pub fn open_request(
        &self,
        offered: impl Fn(&Function) -> bool,
        now_ms: u64,
        request: &mut impl Source,
        values: &mut impl Values,
    ) -> Result<PendingReply, Error> {
        let record = read_frame(request, Error::RequestMalformed)?;
        let digest = hash(&[&record]);
        // In both heads, the nonce matters only through that hash.
        let call = Reader::parse(&record, "wallet/call/1", 8, |reader| {
            Some(Call {
                to: Address::parse(reader)?,
                channel: reader.fixed("channel")?,
                sequence: reader.number("sequence")?,
                receipt: reader.fixed::<32>("nonce").and(reader.flag("receipt"))?,
            })
        });
        if let Some(call) = call {
            return self.open_call(offered, (call, digest), request, values);
        }
        let one_shot = Reader::parse(&record, "wallet/request/2", 6, |reader| {
            let head = (Address::parse(reader)?, reader.number("time")?, digest);
            reader.fixed::<32>("nonce").map(|_| head)
        });
        if let Some(head) = one_shot {
            return self.open_one_shot(offered, now_ms, head, request, values);
        }
        let head = intermediate::Head::parse(&record).ok_or(Error::RequestMalformed)?;
        self.open_intermediate(offered, now_ms, (head, digest), request, values)
    }

    fn open_call(
        &self,
        offered: impl Fn(&Function) -> bool,
        (call, digest): (Call, Digest),
        body: &mut impl Source,
        values: &mut impl Values,
    ) -> Result<PendingReply, Error> {
        let Call { to, channel, .. } = call;
        let (secret, grant) = (self.state.lock()).channel(&channel, &to.app, call.sequence)?;
        // A trial runs no handler, so no receipt may say that one ran.
        if !grant.covers(&to.name) || (grant.trial && call.receipt) {
            return Err(Error::CallerNotAllowed);
        }
        let mut pending = self.admit(
            &to,
            grant.caller,
            grant.trial,
            Schedule::new(secret, digest),
        )?;
        pending.channel = Some(channel);
        pending.evidence = call.receipt.then(|| self.evidence()).transpose()?;
        pending.require_first(&offered)?;
        if !pending.stages.iter().all(|stage| offered(&stage.function)) {
            return Err(Error::RequestChainNotHere);
        }
        let mut opener = open_body(&pending.schedule, body)?;
        pending.take_input(&mut opener, values)?;

        // While the body was read, another vCPU may have changed the roster or taken this call.
        let mut state = self.state.lock();
        state.confirm(&mut pending)?;
        state.take_sequence(&channel, call.sequence)?;
        Ok(pending)
    }

    fn open_one_shot(
        &self,
        offered: impl Fn(&Function) -> bool,
        now_ms: u64,
        (to, time_ms, digest): (Address, u64, Digest),
        body: &mut impl Source,
        values: &mut impl Values,
    ) -> Result<PendingReply, Error> {
        let stamp = Stamp::new(time_ms, now_ms, &digest, 0)?;
        let release = self.state.lock().serving(&to)?;
        let wrapped = read_fixed(body, Error::RequestMalformed)?;
        let schedule = (release.key.schedule(digest, &wrapped)).ok_or(Error::RequestDamaged)?;
        let mut opener = open_body(&schedule, body)?;
        let pass = Pass::parse(&opener.frame(limits::PASS)?, &release.policy.signer)?;
        drop(release);
        if !pass.claim().covers(&to.name) || pass.claim().trial {
            return Err(Error::CallerNotAllowed);
        }
        let mut pending = self.admit(&to, pass.claim().caller, false, schedule)?;
        // Without a signature, the app key's holder could forge the reply.
        (pending.evidence, pending.time_ms) = (Some(self.evidence()?), time_ms);
        pending.require_first(&offered)?;
        pending.take_input(&mut opener, values)?;
        // Over the input too, or the app key's holder could put another under this caller's name.
        pass.prove(&hash(&[&digest, &pending.input]))?;

        self.state.lock().confirm(&mut pending)?.seen.take(stamp)?;
        Ok(pending)
    }

    /// Checks an address and a caller against the policy and the roster.
    pub(crate) fn admit(
        &self,
        to: &Address,
        caller: Caller,
        trial: bool,
        schedule: Schedule,
    ) -> Result<PendingReply, Error> {
        let (release, roster, values) = {
            let state = self.state.lock();
            let app = state.app(&to.app).ok_or(Error::RequestUnknownApp)?;
            (
                app.pinned(&to.policy, &caller, trial)?.clone(),
                app.roster.clone(),
                app.values(&to.policy),
            )
        };
        PendingReply::new(
            to,
            &release.policy,
            (roster, values),
            (caller, trial),
            schedule,
        )
    }
}

impl PendingReply {
    pub(crate) fn require_first(&self, offered: impl Fn(&Function) -> bool) -> Result<(), Error> {
        let first = self.stages.get(self.first).ok_or(Error::RequestMalformed)?;
        (offered(&first.function).then_some(())).ok_or(Error::RequestWrongFunction)
    }

    /// Takes the rest of `body` as the input.
    fn take_input(
        &mut self,
        body: &mut Opener<impl Source>,
        values: &mut impl Values,
    ) -> Result<(), Error> {
        let length = body.remaining();
        let mut takers = self.stages.iter().filter(|stage| stage.inputs.contains(0));
        if takers.any(|stage| length > stage.function.limits.request_bytes) {
            return Err(Error::RequestTooLarge);
        }
        let mut tally = self.tally(b"input salt")?;
        values.begin(Part::Value(0), length)?;
        body.copy(length, values, &mut tally)?;
        self.input = tally.finish();
        Ok(())
    }
}

fn open_body<'a, S: Source>(schedule: &Schedule, body: &'a mut S) -> Result<Opener<'a, S>, Error> {
    let key = schedule.derive(&[b"body"])?;
    Opener::new(&key, body, Error::RequestMalformed, Error::RequestDamaged)
}
