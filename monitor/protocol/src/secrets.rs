//! The monitor's part in secrets by handle: which function is the I/O trustlet, and two keys.
//!
//! A provider's secrets come in its roster, and a caller's inside the request. This
//! crate opens the one and passes on the other as it does any, and knows nothing of what they hold.

use crate::{Error, Function, Name, PendingReply, Protocol, Stage, crypto::hash, policy::Policy};
use alloc::vec::Vec;
use zeroize::Zeroizing;

/// The function that an app's I/O trustlets run.
pub(crate) const IO_FUNCTION: &str = "wallet.io";

/// Whether each function with secrets has an I/O trustlet, which no request can run by itself.
pub(crate) fn is_sound(policy: &Policy) -> bool {
    let needed = policy.rules.iter().any(|rule| rule.secrets);
    let mut rules = policy.rules.iter().enumerate();
    let Some((place, io)) = rules.find(|(_, rule)| rule.name.as_str() == IO_FUNCTION) else {
        return !needed;
    };
    let mut stages = policy.chains.iter().flat_map(|chain| &chain.stages);
    let is_stage = stages.any(|&(rule, _)| usize::from(rule) == place);
    !(io.entry || io.secrets || is_stage || (needed && policy.authority.is_empty()))
}

/// The I/O trustlet's function, if one of `stages` needs it.
pub(crate) fn io_function(policy: &Policy, stages: &[Stage]) -> Option<Function> {
    let needed = stages.iter().any(|stage| stage.function.has_secrets());
    needed.then(|| policy.function_named(&Name::new(IO_FUNCTION)?, None))?
}

impl Protocol {
    /// The key of the app's handles and then its authority, if a release lists
    /// `function` and gives it secrets. Neither opens a secret.
    pub fn handles(&self, function: &Function) -> Option<Zeroizing<Vec<u8>>> {
        let lists = |policy: &Policy| policy.lists(function);
        let release = self.state.lock().release(&function.app, lists)?;
        let authority = function.authority.as_deref()?;
        let key = release.derive(&hash(&[]), b"handle key").ok()?;
        Some([key.as_slice(), authority].concat().into())
    }
}

impl PendingReply {
    /// The I/O trustlet's function, as the policy that the request pins lists it.
    pub fn io_function(&self) -> Option<&Function> {
        self.io_function.as_ref()
    }

    /// The input of an I/O trustlet that serves `function`, and of nothing else: that function's
    /// name, the key of the secrets in this request's event, and the provider's secrets.
    pub fn briefing(&self, function: &Function) -> Result<Zeroizing<Vec<u8>>, Error> {
        let key = self.schedule.derive(&[b"secret input"])?;
        // A staged release may have another app key than the one that the secrets are sealed for.
        let secrets = match self.trial {
            true => b"[]".as_slice(),
            false => &self.roster.secrets,
        };
        let parts = [function.name.padded(), key.as_slice(), secrets];
        Ok(parts.concat().into())
    }
}
