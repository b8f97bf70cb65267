//! The apps and channels that a monitor holds. All of this runs under the lock, and is quick.

use crate::{
    Digest, Error, PendingReply,
    app::{App, Release, Staged},
    caller::Grant,
    crypto::Secret,
    identity::Evidence,
    journal::Journal,
    limits,
    policy::Policy,
    request::Address,
    roster::{Roster, Sealed},
    window::Window,
};
use alloc::{boxed::Box, collections::BTreeMap, sync::Arc, vec::Vec};

pub(crate) type ChannelId = [u8; 16];

struct Channel {
    app: Digest,
    secret: Secret,
    grant: Arc<Grant>,
    window: Window,
    last_used: u64,
}

// Keys sit behind pointers: a map moves its values about, and would leave copies that nothing wipes.
#[derive(Default)]
pub(crate) struct State {
    pub evidence: Option<Arc<Evidence>>,
    apps: BTreeMap<Digest, Box<App>>,
    channels: BTreeMap<ChannelId, Box<Channel>>,
    /// Counts the uses of channels.
    clock: u64,
}

impl State {
    /// The app, if it has a release.
    pub fn app(&self, id: &Digest) -> Option<&App> {
        self.apps
            .get(id)
            .map(|app| &**app)
            .filter(|it| it.is_held())
    }

    /// The app's first release, serving or staged, that is `wanted`.
    pub fn release(&self, id: &Digest, wanted: impl Fn(&Policy) -> bool) -> Option<Arc<Release>> {
        let mut releases = self.app(id)?.releases();
        releases.find(|release| wanted(&release.policy)).cloned()
    }

    /// The release at `to`, for opening a message whose caller is not yet known.
    pub fn serving(&self, to: &Address) -> Result<Arc<Release>, Error> {
        let app = self.app(&to.app).ok_or(Error::RequestUnknownApp)?;
        app.reachable(&to.policy, false).cloned()
    }

    /// Admits `pending` again, under the roster that is in force now.
    pub fn confirm(&mut self, pending: &mut PendingReply) -> Result<&mut App, Error> {
        let app = (self.apps.get_mut(&pending.to.app)).ok_or(Error::RequestUnknownApp)?;
        app.pinned(&pending.to.policy, &pending.caller, pending.trial)?;
        // The receipt names this roster, and so its readable secrets.
        let values = app.values(&pending.to.policy);
        let mut read = pending.stages.iter().filter_map(|it| it.function.values);
        if read.any(|digest| Some(digest) != values) {
            return Err(Error::RequestWrongFunction);
        }
        pending.roster = app.roster.clone();
        Ok(app)
    }

    pub fn journal(&mut self, id: &Digest) -> Result<&mut Journal, Error> {
        let journal = (self.apps.get_mut(id)).and_then(|app| app.journal.as_deref_mut());
        journal.ok_or(Error::NoJournal)
    }

    /// `journal` becomes the app's, unless it has one.
    pub fn stage(
        &mut self,
        version: u64,
        staged: Staged,
        journal: Box<Journal>,
    ) -> Result<(), Error> {
        let id = staged.0.policy.app;
        let others = (self.apps.iter()).filter(|(other, app)| **other != id && app.is_held());
        if others.count() >= limits::APPS {
            return Err(Error::TooManyApps);
        }
        let app = self.remember(id)?;
        app.stage(version, staged)?;
        app.journal.get_or_insert(journal);
        Ok(())
    }

    pub fn listed(&self, id: &Digest, roster: &Sealed) -> Vec<Arc<Release>> {
        self.app(id).map_or_else(Vec::new, |app| app.listed(roster))
    }

    pub fn switch(
        &mut self,
        id: Digest,
        sealed: &Sealed,
        roster: Roster,
        serving: Vec<Arc<Release>>,
    ) -> Result<(), Error> {
        self.remember(id)?.switch(sealed, roster, serving)?;
        if self.app(&id).is_none() {
            self.channels.retain(|_, channel| channel.app != id);
        }
        Ok(())
    }

    fn remember(&mut self, id: Digest) -> Result<&mut App, Error> {
        if self.apps.len() >= limits::REMEMBERED_APPS && !self.apps.contains_key(&id) {
            return Err(Error::TooManyApps);
        }
        Ok(self.apps.entry(id).or_default())
    }

    pub fn add_channel(
        &mut self,
        id: ChannelId,
        app: Digest,
        secret: Secret,
        grant: Grant,
    ) -> Result<(), Error> {
        let held = self.app(&app).ok_or(Error::ChannelUnknownApp)?;
        // Each call is checked too. This keeps those who can make none from evicting channels.
        let verdicts = (held.releases()).map(|release| held.admits(&release.policy, &grant.caller));
        verdicts.fold(Err(Error::Internal), Result::or)?;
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
                grant: Arc::new(grant),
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

    /// The secret and the caller of a call, unless the call is sure to be refused.
    pub fn channel(
        &self,
        id: &ChannelId,
        app: &Digest,
        sequence: u64,
    ) -> Result<(Secret, Arc<Grant>), Error> {
        self.app(app).ok_or(Error::RequestUnknownApp)?;
        let channel = self.channels.get(id).filter(|channel| channel.app == *app);
        let channel = channel.ok_or(Error::RequestUnknownChannel)?;
        if !channel.window.is_fresh(sequence) {
            return Err(Error::RequestReplayed);
        }
        Ok((channel.secret.clone(), channel.grant.clone()))
    }

    /// Uses up a sequence number, and gives the channel's secret. Only one of two copies of a call,
    /// or of a call and its cancel, gets past this.
    pub fn take_sequence(&mut self, id: &ChannelId, sequence: u64) -> Result<&Secret, Error> {
        let now = self.tick();
        let channel = self
            .channels
            .get_mut(id)
            .ok_or(Error::RequestUnknownChannel)?;
        if !channel.window.take(sequence) {
            return Err(Error::RequestReplayed);
        }
        channel.last_used = now;
        Ok(&channel.secret)
    }

    fn tick(&mut self) -> u64 {
        self.clock = self.clock.saturating_add(1);
        self.clock
    }
}

#[cfg(test)]
mod tests;
