//! The apps and channels that a monitor holds. All of this runs under the lock, and is quick.

use crate::{
    Digest, Error,
    crypto::{SealingKey, Secret, derive},
    identity::Evidence,
    limits,
    policy::Policy,
    window::Window,
};
use alloc::{boxed::Box, collections::BTreeMap, sync::Arc};

pub(crate) type ChannelId = [u8; 16];

/// An app in force.
pub(crate) struct App {
    pub policy: Policy,
    pub key: SealingKey,
    /// Derived from the private app key, so that only its holders make bundles and intermediates.
    pub secret: Secret,
    pub storage_key: Secret,
    pub state_key: Secret,
}

impl App {
    /// The key of the bundle or intermediate whose head has the hash `head`.
    pub fn body_key(&self, head: &Digest) -> Result<Secret, Error> {
        derive(self.secret.as_slice(), head, &[b"body"])
    }
}

/// The latest that an app's signer has said.
enum Standing {
    InForce(Arc<App>),
    /// Kept until a restart, when the monitor's id changes and old provisions stop fitting.
    Withdrawn {
        version: u64,
    },
}

impl Standing {
    fn version(&self) -> u64 {
        match self {
            Self::InForce(app) => app.policy.version,
            Self::Withdrawn { version } => *version,
        }
    }
}

struct Channel {
    app: Digest,
    secret: Secret,
    window: Window,
    last_used: u64,
}

/// The app has no policy in force.
pub(crate) struct UnknownApp;

// Keys sit behind pointers: a map moves its values about, and would leave copies that nothing wipes.
#[derive(Default)]
pub(crate) struct State {
    pub evidence: Option<Arc<Evidence>>,
    apps: BTreeMap<Digest, Standing>,
    apps_in_force: usize,
    channels: BTreeMap<ChannelId, Box<Channel>>,
    /// Counts the uses of channels.
    clock: u64,
}

impl State {
    pub fn app(&self, id: &Digest) -> Result<Arc<App>, UnknownApp> {
        match self.apps.get(id) {
            Some(Standing::InForce(app)) => Ok(app.clone()),
            _ => Err(UnknownApp),
        }
    }

    /// The app of a request, which pins the policy with the digest `policy`.
    pub fn pinned(&self, id: &Digest, policy: &Digest) -> Result<Arc<App>, Error> {
        let app = self.app(id).map_err(|_| Error::RequestUnknownApp)?;
        if app.policy.digest != *policy {
            return Err(Error::RequestWrongPolicy);
        }
        Ok(app)
    }

    pub fn load(&mut self, app: Arc<App>) -> Result<(), Error> {
        let Policy {
            app: id,
            version,
            digest,
            ..
        } = app.policy;
        let in_force = self.app(&id).ok();
        if in_force
            .as_ref()
            .is_some_and(|old| old.policy.digest == digest)
        {
            return Ok(());
        }
        if self.version(&id)? >= version {
            return Err(Error::PolicyOutdated);
        }
        if in_force.is_none() {
            if self.apps_in_force >= limits::APPS {
                return Err(Error::TooManyApps);
            }
            self.apps_in_force = self.apps_in_force.saturating_add(1);
        }
        self.apps.insert(id, Standing::InForce(app));
        // Their users pin the old policy, so their secrets are of no more use but to an attacker.
        self.channels.retain(|_, channel| channel.app != id);
        Ok(())
    }

    pub fn withdraw(&mut self, id: Digest, version: u64) -> Result<(), Error> {
        if self.version(&id)? > version {
            return Err(Error::PolicyOutdated);
        }
        if let Some(Standing::InForce(_)) = self.apps.insert(id, Standing::Withdrawn { version }) {
            self.apps_in_force = self.apps_in_force.saturating_sub(1);
            self.channels.retain(|_, channel| channel.app != id);
        }
        Ok(())
    }

    /// The highest version seen of an app: 0 for a new one, if there is room to remember it.
    fn version(&self, id: &Digest) -> Result<u64, Error> {
        match self.apps.get(id) {
            Some(standing) => Ok(standing.version()),
            None if self.apps.len() < limits::REMEMBERED_APPS => Ok(0),
            None => Err(Error::TooManyApps),
        }
    }

    pub fn add_channel(&mut self, id: ChannelId, app: Digest, secret: Secret) -> Result<(), Error> {
        self.app(&app).map_err(|_| Error::ChannelUnknownApp)?;
        if self.channels.len() >= limits::CHANNELS {
            let oldest = self
                .channels
                .iter()
                .min_by_key(|(_, channel)| channel.last_used);
            if let Some((&oldest, _)) = oldest {
                self.channels.remove(&oldest);
            }
        }
        let last_used = self.tick();
        self.channels.insert(
            id,
            Box::new(Channel {
                app,
                secret,
                window: Window::new(),
                last_used,
            }),
        );
        Ok(())
    }

    pub fn remove_channel(&mut self, id: &ChannelId) {
        self.channels.remove(id);
    }

    pub fn has_channel(&self, id: &ChannelId) -> bool {
        self.channels.contains_key(id)
    }

    /// The secret for a call, unless the call is sure to be refused.
    pub fn channel_secret(
        &self,
        id: &ChannelId,
        app: &Digest,
        sequence: u64,
    ) -> Result<Secret, Error> {
        let channel = self.channels.get(id).filter(|channel| channel.app == *app);
        let channel = channel.ok_or(Error::RequestUnknownChannel)?;
        if !channel.window.is_fresh(sequence) {
            return Err(Error::RequestReplayed);
        }
        Ok(channel.secret.clone())
    }

    /// Uses up the sequence number of an authentic call. Of two copies, only one gets past this.
    pub fn take_sequence(&mut self, id: &ChannelId, sequence: u64) -> Result<(), Error> {
        let now = self.tick();
        let channel = self
            .channels
            .get_mut(id)
            .ok_or(Error::RequestUnknownChannel)?;
        if !channel.window.take(sequence) {
            return Err(Error::RequestReplayed);
        }
        channel.last_used = now;
        Ok(())
    }

    fn tick(&mut self) -> u64 {
        self.clock = self.clock.saturating_add(1);
        self.clock
    }
}

#[cfg(test)]
mod tests;
