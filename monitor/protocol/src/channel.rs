//! Opening a channel: a secret that only this monitor and one user know.

use crate::{
    Digest, Error, Protocol, Random,
    crypto::{PublicKey, Secret, hash, random_bytes, wrap},
    limits,
    record::{Reader, Writer},
    state::ChannelId,
};
use alloc::vec::Vec;

impl Protocol {
    /// Answers a hello with a welcome to a new channel, and a probe or close with a channel's state.
    pub fn open_channel(&self, message: &[u8], random: &mut impl Random) -> Result<Vec<u8>, Error> {
        if message.len() > limits::HEAD {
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
        let (app, key): (Digest, PublicKey) = Reader::parse(message, "wallet/hello/1", 2, |r| {
            Some((r.fixed("app")?, r.fixed("key")?))
        })
        .ok_or(Error::ChannelMalformed)?;
        self.state
            .lock()
            .app(&app)
            .map_err(|_| Error::ChannelUnknownApp)?;

        let hello = hash(&[message]);
        let id: ChannelId = random_bytes(random);
        let secret = Secret::new(random_bytes(random));
        let wrapped = wrap(&key, &hello, &secret, random).ok_or(Error::ChannelMalformed)?;
        let welcome = Writer::new("wallet/welcome/1", 3)
            .bytes("hello", &hello)
            .bytes("channel", &id)
            .bytes("secret", &wrapped);
        let welcome = self.identity.sign(&welcome.finish())?;
        self.state.lock().add_channel(id, app, secret)?;
        Ok(welcome)
    }
}
