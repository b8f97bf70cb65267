//! What a monitor holds of one app. All of this runs under the lock, and is quick.

use crate::{
    Digest, Error, Function,
    caller::Caller,
    crypto::{SealingKey, Secret, derive},
    journal::Journal,
    limits,
    policy::Policy,
    readable::Readable,
    roster::{Roster, Sealed},
    seen::Seen,
};
use alloc::{boxed::Box, sync::Arc, vec::Vec};

/// One policy, with its app key.
pub(crate) struct Release {
    pub policy: Policy,
    pub key: SealingKey,
    /// Derived from the private app key, so that only its holders make bundles and intermediates.
    pub secret: Secret,
}

impl Release {
    /// A key for the message whose head has the hash `head`.
    pub fn derive(&self, head: &Digest, label: &[u8]) -> Result<Secret, Error> {
        derive(self.secret.as_slice(), head, &[label])
    }
}

/// What a provision brings.
pub(crate) type Staged = (Arc<Release>, Readable);

/// It outlasts a withdrawal, until a restart changes the monitor's id and so voids old provisions.
#[derive(Default)]
pub(crate) struct App {
    pub roster: Arc<Roster>,
    /// The version and digest of the latest roster.
    latest: (u64, Option<Digest>),
    /// In the roster's order. All have one app key.
    serving: Vec<Arc<Release>>,
    /// Only a trial reaches these, and only a roster of at least `staged_for` makes them serve.
    staged: Vec<Arc<Release>>,
    staged_for: u64,
    /// What they read, since no roster has that yet.
    staged_readable: Readable,
    pub seen: Seen,
    pub journal: Option<Box<Journal>>,
}

impl App {
    /// Those that serve, then those that are staged.
    pub fn releases(&self) -> impl Iterator<Item = &Arc<Release>> {
        self.serving.iter().chain(&self.staged)
    }

    pub fn is_held(&self) -> bool {
        self.releases().next().is_some()
    }

    /// The release that serves `function`, with the same measurements, limits and rights.
    pub fn serves(&self, function: &Function) -> Option<&Arc<Release>> {
        self.serving.iter().find(|it| it.policy.lists(function))
    }

    /// The digest of the values that the functions of `policy` are to read.
    pub fn values(&self, policy: &Digest) -> Option<Digest> {
        match self.serving.iter().any(|it| it.policy.digest == *policy) {
            true => self.roster.readable.digest(),
            false => self.staged_readable.digest(),
        }
    }

    /// The table that `function` is to read from, if both are still here.
    pub fn readable(&self, function: &Function) -> Option<Readable> {
        self.releases().find(|it| it.policy.lists(function))?;
        let mut tables = [&self.roster.readable, &self.staged_readable].into_iter();
        tables.find(|it| it.digest() == function.values).cloned()
    }

    /// The release with the digest `policy`. Only a `trial` reaches one that is staged.
    pub fn reachable(&self, policy: &Digest, trial: bool) -> Result<&Arc<Release>, Error> {
        let mut reachable = self
            .serving
            .iter()
            .chain(self.staged.iter().filter(|_| trial));
        let release = reachable.find(|release| release.policy.digest == *policy);
        release.ok_or(match self.serving.is_empty() {
            true => Error::RequestUnknownApp,
            false => Error::RequestWrongPolicy,
        })
    }

    pub fn admits(&self, policy: &Policy, caller: &Caller) -> Result<(), Error> {
        if self.roster.revokes(&caller.id) {
            return Err(Error::CallerRevoked);
        }
        if caller.id == Caller::default().id && !policy.public {
            return Err(Error::CallerUnknown);
        }
        Ok(())
    }

    /// The release that a request pins, if `caller` may call it.
    pub fn pinned(
        &self,
        policy: &Digest,
        caller: &Caller,
        trial: bool,
    ) -> Result<&Arc<Release>, Error> {
        let release = self.reachable(policy, trial)?;
        self.admits(&release.policy, caller).map(|()| release)
    }

    pub fn stage(&mut self, version: u64, (release, readable): Staged) -> Result<(), Error> {
        if version < self.latest.0.max(self.staged_for) {
            return Err(Error::PolicyOutdated);
        }
        if version > self.staged_for {
            (self.staged, self.staged_for) = (Vec::new(), version);
        }
        let digest = release.policy.digest;
        if !self.staged.iter().any(|it| it.policy.digest == digest) {
            if self.staged.len() >= limits::RELEASES {
                return Err(Error::TooManyReleases);
            }
            self.staged.push(release);
            self.seen.reserve();
        }
        self.staged_readable = readable;
        Ok(())
    }

    /// The releases that would serve under `roster`.
    pub fn listed(&self, roster: &Sealed) -> Vec<Arc<Release>> {
        // An older roster may lack a revocation that was made before these were sent.
        let staged = (self.staged.iter()).filter(|_| roster.version >= self.staged_for);
        let held = self.serving.iter().chain(staged);
        let find = |digest: &Digest| held.clone().find(|it| it.policy.digest == *digest);
        let listed = roster.releases.iter().filter_map(find);
        let key = listed.clone().next().map(|first| first.policy.app_key);
        let same_key = listed.filter(|it| Some(it.policy.app_key) == key);
        same_key.cloned().collect()
    }

    pub fn switch(
        &mut self,
        sealed: &Sealed,
        roster: Roster,
        serving: Vec<Arc<Release>>,
    ) -> Result<(), Error> {
        let latest = (sealed.version, Some(sealed.digest));
        if sealed.version <= self.latest.0 && latest != self.latest {
            return Err(Error::PolicyOutdated);
        }
        if sealed.version >= self.staged_for {
            self.staged.clear();
            self.staged_readable = Readable::default();
        }
        (self.latest, self.roster, self.serving) = (latest, Arc::new(roster), serving);
        if !self.is_held() {
            self.seen.forget_all();
        }
        Ok(())
    }
}
