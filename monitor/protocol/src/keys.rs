//! The keys that a function gets for what it stores, if a release that serves lists it.

use crate::{Function, Protocol, crypto::derive, roster::Epoch};
use alloc::vec::Vec;
use zeroize::Zeroizing;

/// What a key for sealed state goes with, beside the app.
#[derive(Clone, Copy)]
pub enum Binding {
    /// The function's zygote and measurement.
    Code,
    Name,
    /// Each of the measurements that its policy lists as `earlier`, in the first epoch.
    EarlierCode,
}

impl Protocol {
    /// The app's keys for storage, if `function` has that right.
    pub fn storage_keys(&self, function: &Function) -> Option<Zeroizing<Vec<u8>>> {
        let state = self.state.lock();
        let app = state.app(&function.app)?;
        (app.serves(function).is_some() && function.storage).then(|| app.roster.storage.clone())
    }

    /// Keys for `function`'s sealed state, each after its epoch's number, the newest first.
    ///
    /// They are the same on every monitor, and the keys for storage do not give them away.
    pub fn state_keys(&self, function: &Function, binding: Binding) -> Option<Zeroizing<Vec<u8>>> {
        let (release, roster) = {
            let state = self.state.lock();
            let app = state.app(&function.app)?;
            (app.serves(function)?.clone(), app.roster.clone())
        };
        let mut ring = Zeroizing::new(Vec::new());
        let mut add = |epoch: &Epoch, label: &[&[u8]]| {
            let (number, root) = epoch.split_first_chunk::<8>()?;
            let key = derive(root, &function.app, label).ok()?;
            ring.extend(number.iter().chain(key.iter()));
            Some(())
        };
        for epoch in roster.state.iter() {
            match binding {
                Binding::Code => add(epoch, &[b"code", &function.zygote, &function.measurement])?,
                Binding::Name => add(epoch, &[b"name", function.name.as_str().as_bytes()])?,
                Binding::EarlierCode if epoch.starts_with(&[0; 8]) => {
                    let earlier = &release.policy.rule_named(&function.name)?.earlier;
                    (earlier.iter()).try_for_each(|code| add(epoch, &[b"code", code]))?;
                }
                Binding::EarlierCode => {}
            }
        }
        Some(ring)
    }
}
