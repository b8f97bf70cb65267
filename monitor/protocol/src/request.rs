//! Opening a request, one-shot or on a channel, for the function that is to serve it.

use crate::{
    Digest, Error, Function, Name, PendingReply, Protocol, Sink, Source,
    crypto::{Schedule, hash},
    record::{Reader, read_fixed, read_frame},
    state::ChannelId,
    stream::{self, Tally},
};

struct Head {
    app: Digest,
    policy: Digest,
    name: Name,
    timeout_ms: u64,
    /// The channel and sequence number of a call.
    call: Option<(ChannelId, u64)>,
    receipt: bool,
}

impl Head {
    fn parse(record: &[u8]) -> Option<Self> {
        let call = Reader::parse(record, "wallet/call/1", 8, |reader| {
            let head = Self::one_shot(reader)?;
            let call = Some((reader.fixed("channel")?, reader.number("sequence")?));
            // It matters only through the hash of the head.
            reader.fixed::<32>("nonce")?;
            Some(Self {
                call,
                receipt: reader.flag("receipt")?,
                ..head
            })
        });
        call.or_else(|| Reader::parse(record, "wallet/request/1", 4, Self::one_shot))
    }

    fn one_shot(reader: &mut Reader) -> Option<Self> {
        Some(Self {
            app: reader.fixed("app")?,
            policy: reader.fixed("policy")?,
            name: Name::new(reader.text("name")?)?,
            timeout_ms: reader.number("timeout")?,
            call: None,
            // Without a signature, the app key's holder could forge the reply.
            receipt: true,
        })
    }
}

impl Protocol {
    /// Opens `request` into `input`, which gets fewer bytes than the request has, if `function`
    /// may serve it.
    ///
    /// After an error, wipe `input` unseen; the same request may be tried again. Success uses up a
    /// call for good, so whatever else can fail should be done before.
    pub fn open_request(
        &self,
        function: &Function,
        request: &mut impl Source,
        input: &mut impl Sink,
    ) -> Result<PendingReply, Error> {
        let record = read_frame(request, Error::RequestMalformed)?;
        let head = Head::parse(&record).ok_or(Error::RequestMalformed)?;
        let schedule = self.admit(function, &head, hash(&[&record]), request)?;
        let length = stream::plain_length(request.remaining()).ok_or(Error::RequestMalformed)?;
        if length > function.limits.request_bytes {
            return Err(Error::RequestTooLarge);
        }

        let evidence = head.receipt.then(|| self.evidence()).transpose()?;
        let tally = match evidence {
            Some(_) => Tally::new(schedule.derive(&[b"input salt"])?.as_slice()),
            None => Tally::none(),
        };
        let key = schedule.derive(&[b"body"])?;
        let input = stream::open(&key, length, request, input, tally, Error::RequestDamaged)?;

        // While the body was read, another vCPU may have changed the policy or taken this call.
        let mut state = self.state.lock();
        if state
            .app(&head.app)
            .map_err(|_| Error::RequestUnknownApp)?
            .policy
            .digest
            != head.policy
        {
            return Err(Error::RequestWrongPolicy);
        }
        if let Some((channel, sequence)) = &head.call {
            state.take_sequence(channel, *sequence)?;
        }
        Ok(PendingReply {
            function: function.clone(),
            policy: head.policy,
            timeout_ms: head.timeout_ms,
            schedule,
            evidence,
            input,
        })
    }

    /// Checks a head against the policy, and finds the request's keys.
    fn admit(
        &self,
        function: &Function,
        head: &Head,
        digest: Digest,
        request: &mut impl Source,
    ) -> Result<Schedule, Error> {
        if (head.app, head.name) != (function.app, function.name) {
            return Err(Error::RequestWrongFunction);
        }
        let app = self
            .state
            .lock()
            .app(&head.app)
            .map_err(|_| Error::RequestUnknownApp)?;
        if head.policy != app.policy.digest {
            return Err(Error::RequestWrongPolicy);
        }
        if !app
            .policy
            .rule_for(function)
            .ok_or(Error::FunctionOutdated)?
            .entry
        {
            return Err(Error::RequestNotAnEntry);
        }
        if let Some((channel, sequence)) = &head.call {
            let secret = self
                .state
                .lock()
                .channel_secret(channel, &head.app, *sequence)?;
            return Ok(Schedule::new(secret, digest));
        }
        let wrapped = read_fixed(request, Error::RequestMalformed)?;
        app.key
            .schedule(digest, &wrapped)
            .ok_or(Error::RequestDamaged)
    }
}
