//! Callers: keys that an app's signer has certified, and the proof that a sender holds one.

use crate::{
    Digest, Error, Name,
    cose::Signed,
    crypto::PublicKey,
    limits,
    record::{Reader, Writer},
};
use alloc::vec::Vec;
use ed25519_dalek::{Signature, VerifyingKey};

pub(crate) type CallerId = [u8; 16];

/// Who sent a request. The default is nobody in particular: no id is zeros, and no name is empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Caller {
    pub id: CallerId,
    pub name: Name,
}

/// What a certificate says of its holder. The default is what a sender without one has.
#[derive(Default)]
pub(crate) struct Grant {
    pub caller: Caller,
    /// The functions and chains that it may call. None at all stands for every one.
    functions: Vec<Name>,
    /// Whether it is the provider's, for trying the imports of a release before that serves.
    pub trial: bool,
}

impl Grant {
    pub fn covers(&self, name: &Name) -> bool {
        self.functions.is_empty() || self.functions.contains(name)
    }
}

/// A certificate that the app's signer has signed. Its sender may yet prove not to hold its key.
pub(crate) struct Pass {
    grant: Grant,
    proof: Option<(VerifyingKey, Signature)>,
}

impl Pass {
    /// An empty `record` is an anonymous sender's.
    pub fn parse(record: &[u8], signer: &PublicKey) -> Result<Self, Error> {
        if record.is_empty() {
            return Ok(Self {
                grant: Grant::default(),
                proof: None,
            });
        }
        let pass = Reader::parse(record, "wallet/pass/1", 3, |reader| {
            let certificate = Signed::parse(reader.bytes("certificate")?)?;
            let signature = Signature::from_bytes(&reader.fixed("signature")?);
            // It hides from the guest how long the certificate is, and so whose.
            reader.bytes("padding")?;
            let (grant, key) = certified(certificate.payload)?;
            let proof = Some((key, signature));
            certificate.is_by(signer).then_some(Self { grant, proof })
        });
        pass.ok_or(Error::CallerUnproven)
    }

    /// What it claims, for refusing it early.
    pub fn claim(&self) -> &Grant {
        &self.grant
    }

    /// The grant, if its key signed `context`, which names this one channel or request.
    pub fn prove(self, context: &Digest) -> Result<Grant, Error> {
        if let Some((key, signature)) = self.proof {
            let record = Writer::new("wallet/possession/1", 1).bytes("context", context);
            (key.verify_strict(&record.finish(), &signature)).map_err(|_| Error::CallerUnproven)?;
        }
        Ok(self.grant)
    }
}

fn certified(record: &[u8]) -> Option<(Grant, VerifyingKey)> {
    Reader::parse(record, "wallet/caller/1", 5, |reader| {
        let caller = Caller {
            id: reader.fixed("id").filter(|id| *id != CallerId::default())?,
            name: Name::new(reader.text("name")?)?,
        };
        let key = VerifyingKey::from_bytes(&reader.fixed("key")?).ok()?;
        let count = (reader.array("functions")).filter(|&count| count <= limits::GRANTED)?;
        let grant = Grant {
            caller,
            functions: (0..count)
                .map(|_| Name::new(reader.element()?))
                .collect::<Option<_>>()?,
            trial: reader.flag("trial")?,
        };
        Some((grant, key))
    })
}
