//! Opening a channel: a secret that only this monitor and one caller know.

use crate::{
    Digest, Error, Protocol, Random,
    caller::Pass,
    crypto::{PublicKey, Secret, derive, hash, random_bytes, wrap},
    limits,
    record::{Reader, Writer},
    state::ChannelId,
};
use alloc::vec::Vec;

impl Protocol {
    /// Answers a hello with a welcome to a new channel, a probe or close with a channel's state,
    /// and a cancel with the proof that the call will never run.
    pub fn open_channel(&self, message: &[u8], random: &mut impl Random) -> Result<Vec<u8>, Error> {
        if message.len() > limits::HEAD.saturating_add(limits::PASS) {
            return Err(Error::ChannelMalformed);
        }
        let channel_in = |kind| Reader::parse(message, kind, 1, |r| r.fixed("channel"));
        let state = |open| Writer::new("wallet/state/1", 1).flag("open", open).finish();
        if let Some(id) = channel_in("wallet/probe/1") {
            return Ok(state(self.state.lock().has_channel(&id)));
        }
        if let Some(id) = channel_in("wallet/close/1") {
            self.state.lock().remove_channel(&id);
            return Ok(state(false));
        }
        let cancel = Reader::parse(message, "wallet/cancel/1", 2, |r| {
            Some((r.fixed("channel")?, r.number("sequence")?))
        });
        if let Some((id, sequence)) = cancel {
            let secret = self.state.lock().take_sequence(&id, sequence)?.clone();
            let proof = derive(secret.as_slice(), &hash(&[message]), &[b"cancelled"])?;
            let answer = Writer::new("wallet/cancelled/1", 1).bytes("proof", proof.as_slice());
            return Ok(answer.finish());
        }
        self.welcome(message, random)
    }

    fn welcome(&self, message: &[u8], random: &mut impl Random) -> Result<Vec<u8>, Error> {
        let (app, key, pass): (Digest, PublicKey, _) =
            Reader::parse(message, "wallet/hello/2", 3, |r| {
                Some((r.fixed("app")?, r.fixed("key")?, r.bytes("pass")?))
            })
            .ok_or(Error::ChannelMalformed)?;
        let release = self.state.lock().release(&app, |_| true);
        let signer = release.ok_or(Error::ChannelUnknownApp)?.policy.signer;
        let pass = match pass {
            [] => Default::default(),
            _ => (self.identity.sealing_key.open(&hash(&[&app, &key]), pass))
                .ok_or(Error::CallerUnproven)?,
        };
        // Whoever replays this gets a channel whose secret is wrapped to the caller's key.
        let grant = Pass::parse(&pass, &signer)?.prove(&hash(&[&self.identity.id, &app, &key]))?;

        let hello = hash(&[message]);
        let id: ChannelId = random_bytes(random);
        let secret = Secret::new(random_bytes(random));
        let wrapped = wrap(&key, &hello, &secret, random).ok_or(Error::ChannelMalformed)?;
        let welcome = Writer::new("wallet/welcome/1", 3)
            .bytes("hello", &hello)
            .bytes("channel", &id)
            .bytes("secret", &wrapped);
        let welcome = self.identity.sign(&welcome.finish())?;
        self.state.lock().add_channel(id, app, secret, grant)?;
        Ok(welcome)
    }
}
