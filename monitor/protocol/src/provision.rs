//! The provider's two messages: a provision loads or updates an app, a withdrawal removes it.

use crate::{
    Digest, Error, Protocol,
    cose::Signed,
    crypto::{PublicKey, SealingKey, Secret, derive, hash},
    limits,
    policy::Policy,
    record::{Reader, Writer},
    state::App,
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

enum Order<'a> {
    Provision {
        monitor: Digest,
        policy: &'a [u8],
        keys: &'a [u8],
    },
    Withdrawal {
        signer: PublicKey,
        version: u64,
    },
}

impl<'a> Order<'a> {
    fn parse(record: &'a [u8]) -> Option<Self> {
        let provision = Reader::parse(record, "wallet/provision/1", 3, |reader| {
            Some(Self::Provision {
                monitor: reader.fixed("monitor")?,
                policy: reader.bytes("policy")?,
                keys: reader.bytes("keys")?,
            })
        });
        provision.or_else(|| {
            Reader::parse(record, "wallet/withdrawal/1", 2, |reader| {
                Some(Self::Withdrawal {
                    signer: reader.fixed("signer")?,
                    version: reader.number("version")?,
                })
            })
        })
    }
}

impl Protocol {
    /// Carries out a provision or a withdrawal. On an error nothing has changed.
    pub fn load_policy(&self, message: &[u8]) -> Result<PolicyChange, Error> {
        if message.len() > limits::PROVISION {
            return Err(Error::PolicyMalformed);
        }
        let signed = Signed::parse(message).ok_or(Error::PolicyMalformed)?;
        match Order::parse(signed.payload).ok_or(Error::PolicyMalformed)? {
            Order::Provision {
                monitor,
                policy,
                keys,
            } => {
                let policy = Policy::parse(policy).ok_or(Error::PolicyMalformed)?;
                if !signed.is_by(&policy.signer) {
                    return Err(Error::PolicySignature);
                }
                if monitor != self.identity.id {
                    return Err(Error::PolicyForAnotherMonitor);
                }
                let app = self.unwrap_app(policy, keys).ok_or(Error::PolicyKey)?;
                let change = self.acknowledge(app.policy.app, &signed)?;
                self.state.lock().load(app)?;
                Ok(change)
            }
            Order::Withdrawal { signer, version } => {
                if !signed.is_by(&signer) {
                    return Err(Error::PolicySignature);
                }
                let change = self.acknowledge(hash(&[&signer]), &signed)?;
                self.state.lock().withdraw(change.app, version)?;
                Ok(change)
            }
        }
    }

    /// The app with its keys, if they were wrapped for this very policy.
    fn unwrap_app(&self, policy: Policy, wrapped: &[u8]) -> Option<Arc<App>> {
        let keys = self.identity.sealing_key.open(&policy.digest, wrapped)?;
        let (keys, state_key) = keys.split_last_chunk()?;
        let (scalar, storage_key) = keys.split_last_chunk()?;
        Some(Arc::new(App {
            key: SealingKey::from_bytes(scalar).filter(|key| key.public() == policy.app_key)?,
            secret: derive(scalar, &hash(&[]), &[b"app secret"]).ok()?,
            storage_key: Secret::new(*storage_key),
            state_key: Secret::new(*state_key),
            policy,
        }))
    }

    /// Signed before the change, so that nothing can fail after it, and released only with it.
    fn acknowledge(&self, app: Digest, order: &Signed) -> Result<PolicyChange, Error> {
        let record =
            Writer::new("wallet/acknowledgement/1", 1).bytes("message", &hash(&[order.payload]));
        Ok(PolicyChange {
            app,
            acknowledgement: self.identity.sign(&record.finish())?,
        })
    }
}
