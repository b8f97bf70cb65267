//! The monitor's keys, the evidence that binds them to its measurement, and signed statements.

use crate::{
    Digest, Error, Function, Protocol, Random, cose,
    crypto::{PublicKey, SealingKey, Secret, hash, random_bytes},
    record::Writer,
};
use alloc::{sync::Arc, vec::Vec};
use ed25519_dalek::SigningKey;

const EVIDENCE: &str = "wallet/evidence/2";

/// The keys of one boot.
pub(crate) struct Identity {
    pub id: Digest,
    pub sealing_key: SealingKey,
    signing_key: SigningKey,
    public_sealing_key: PublicKey,
    public_signing_key: [u8; 32],
}

impl Identity {
    pub fn new(random: &mut impl Random) -> Self {
        let sealing_key = SealingKey::generate(random);
        let signing_key = SigningKey::from_bytes(&Secret::new(random_bytes(random)));
        let public_signing_key = signing_key.verifying_key().to_bytes();
        let public_sealing_key = sealing_key.public();
        let id = hash(&[&public_signing_key, &public_sealing_key]);
        Self {
            id,
            sealing_key,
            signing_key,
            public_sealing_key,
            public_signing_key,
        }
    }

    pub fn sign(&self, record: &[u8]) -> Result<Vec<u8>, Error> {
        cose::sign(&self.signing_key, record)
    }
}

/// An evidence record, and its hash so that no receipt has to compute it.
pub(crate) struct Evidence {
    record: Vec<u8>,
    pub digest: Digest,
}

impl Evidence {
    /// `signed` together with what it takes to trust its signer.
    pub fn proof(&self, signed: &[u8]) -> Vec<u8> {
        Writer::new("wallet/proof/1", 2)
            .bytes("evidence", &self.record)
            .bytes("signed", signed)
            .finish()
    }
}

impl Protocol {
    /// Answers `nonce` with evidence. `report` gets a VMPL-0 report with the given `REPORT_DATA`.
    pub fn attest_monitor<R: AsRef<[u8]>>(
        &self,
        nonce: &[u8],
        report: impl FnOnce(&[u8; 64]) -> Option<R>,
    ) -> Result<Vec<u8>, Error> {
        let Identity {
            public_signing_key,
            public_sealing_key,
            ..
        } = &self.identity;
        let nonce = checked(nonce)?;
        let binding = hash(&[
            EVIDENCE.as_bytes(),
            nonce,
            public_signing_key,
            public_sealing_key,
        ]);
        let report_data = core::array::from_fn(|i| binding.get(i).copied().unwrap_or(0));
        let record = Writer::new(EVIDENCE, 4)
            .bytes("nonce", nonce)
            .bytes("signing_key", public_signing_key)
            .bytes("sealing_key", public_sealing_key)
            .bytes(
                "report",
                report(&report_data).ok_or(Error::NoReport)?.as_ref(),
            )
            .finish();
        // Receipts carry the latest report: after a TCB update, the node's certificates fit no other.
        let evidence = Arc::new(Evidence {
            digest: hash(&[&record]),
            record: record.clone(),
        });
        self.state.lock().evidence = Some(evidence);
        Ok(record)
    }

    /// States, with `nonce`, that a handle holds the zygote with this measurement.
    pub fn attest_zygote(&self, nonce: &[u8], zygote: &Digest) -> Result<Vec<u8>, Error> {
        let statement = Writer::new("wallet/zygote/1", 2)
            .bytes("nonce", checked(nonce)?)
            .bytes("zygote", zygote);
        self.prove(&statement.finish())
    }

    /// States, with `nonce`, that a handle holds `function`.
    pub fn attest_function(&self, nonce: &[u8], function: &Function) -> Result<Vec<u8>, Error> {
        let statement = Writer::new("wallet/function/1", 5)
            .bytes("nonce", checked(nonce)?)
            .bytes("app", &function.app)
            .text("name", function.name.as_str())
            .bytes("zygote", &function.zygote)
            .bytes("function", &function.measurement);
        self.prove(&statement.finish())
    }

    pub(crate) fn evidence(&self) -> Result<Arc<Evidence>, Error> {
        self.state.lock().evidence.clone().ok_or(Error::NotAttested)
    }

    pub(crate) fn prove(&self, statement: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.evidence()?.proof(&self.identity.sign(statement)?))
    }
}

fn checked(nonce: &[u8]) -> Result<&[u8; 32], Error> {
    nonce.try_into().map_err(|_| Error::BadNonce)
}
