//! The provider's two messages: a provision stages a release, and a roster says which ones serve.

use crate::{
    Digest, Error, Protocol, Random,
    app::Release,
    cose::Signed,
    crypto::{PublicKey, SealingKey, derive, hash},
    journal::Journal,
    limits,
    policy::Policy,
    readable::Readable,
    record::{Reader, Writer},
    roster::Sealed,
};
use alloc::{sync::Arc, vec::Vec};

/// What [`Protocol::load_policy`] did.
#[derive(Debug)]
pub struct PolicyChange {
    /// The app whose functions [`Protocol::allows`] may now refuse.
    pub app: Digest,
    /// The answer for the provider.
    pub acknowledgement: Vec<u8>,
}

struct Provision<'a> {
    monitor: Digest,
    /// Of the roster that is to make the release serve.
    version: u64,
    policy: &'a [u8],
    key: &'a [u8],
    log_key: PublicKey,
    readable: &'a [u8],
}

impl<'a> Provision<'a> {
    fn parse(record: &'a [u8]) -> Option<Self> {
        Reader::parse(record, "wallet/provision/2", 6, |reader| {
            Some(Self {
                monitor: reader.fixed("monitor")?,
                version: reader.number("version")?,
                policy: reader.bytes("policy")?,
                key: reader.bytes("key")?,
                log_key: reader.fixed("log_key")?,
                readable: reader.bytes("readable")?,
            })
        })
    }
}

impl Protocol {
    /// Carries out a provision or a roster. On an error nothing has changed.
    ///
    /// Without `room` it takes no provision, and a roster only if that has grown by little. So
    /// apps cannot fill the monitor's memory, and can still revoke and withdraw.
    pub fn load_policy(
        &self,
        message: &[u8],
        room: bool,
        random: &mut impl Random,
    ) -> Result<PolicyChange, Error> {
        let signed = Signed::parse(message).ok_or(Error::PolicyMalformed)?;
        let (app, serving) = match Sealed::parse(signed.payload) {
            Some(roster) => self.switch(&signed, &roster, room)?,
            None if room => (self.stage(&signed, random)?, Vec::new()),
            None => return Err(Error::TooManyApps),
        };
        let record = Writer::new("wallet/acknowledgement/2", 2)
            .bytes("message", &hash(&[signed.payload]))
            .bytes("serving", serving.as_flattened());
        Ok(PolicyChange {
            app,
            acknowledgement: self.identity.sign(&record.finish())?,
        })
    }

    fn stage(&self, signed: &Signed, random: &mut impl Random) -> Result<Digest, Error> {
        let provision = Provision::parse(signed.payload)
            .filter(|provision| provision.policy.len() <= limits::POLICY)
            .ok_or(Error::PolicyMalformed)?;
        let policy = Policy::parse(provision.policy).ok_or(Error::PolicyMalformed)?;
        if !signed.is_by(&policy.signer) {
            return Err(Error::PolicySignature);
        }
        if provision.monitor != self.identity.id {
            return Err(Error::PolicyForAnotherMonitor);
        }
        let app = policy.app;
        let release = self.unwrap(policy, provision.key).ok_or(Error::PolicyKey)?;
        let readable = Readable::open(provision.readable, &release)?;
        let journal = Journal::new(&app, &provision.log_key, random)?;
        (self.state.lock()).stage(provision.version, (release, readable), journal)?;
        Ok(app)
    }

    /// The release with its key, if that was wrapped for this very policy.
    fn unwrap(&self, policy: Policy, wrapped: &[u8]) -> Option<Arc<Release>> {
        let scalar = self.identity.sealing_key.open(&policy.digest, wrapped)?;
        Some(Arc::new(Release {
            key: SealingKey::from_bytes(&scalar).filter(|key| key.public() == policy.app_key)?,
            secret: derive(&scalar, &hash(&[]), &[b"app secret"]).ok()?,
            policy,
        }))
    }

    /// Gives the app, and the digests of the releases that serve now.
    fn switch(
        &self,
        signed: &Signed,
        sealed: &Sealed,
        room: bool,
    ) -> Result<(Digest, Vec<Digest>), Error> {
        if !signed.is_by(&sealed.signer) {
            return Err(Error::PolicySignature);
        }
        let app = hash(&[&sealed.signer]);
        let releases = self.state.lock().listed(&app, sealed);
        let allowance = (self.state.lock().app(&app)).map_or(0, |app| app.roster.allowance);
        let open = |release: &Arc<_>| sealed.open(release, (!room).then_some(allowance));
        let roster = releases.first().map(open).transpose()?;
        let serving = releases.iter().map(|it| it.policy.digest).collect();
        (self.state.lock()).switch(app, sealed, roster.unwrap_or_default(), releases)?;
        Ok((app, serving))
    }
}
