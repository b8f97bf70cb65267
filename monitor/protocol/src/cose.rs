//! Signed records: COSE_Sign1 (RFC 9052, section 4.2) with no header but the algorithm.

use crate::{Error, crypto::PublicKey};
use alloc::vec::Vec;
use core::convert::Infallible;
use ed25519_dalek::{Signer, SigningKey};
use minicbor::{Decoder, Encoder, data::Tag, encode};
use p384::ecdsa::{Signature, VerifyingKey, signature::Verifier};

const SIGN1: Tag = Tag::new(18);
/// `{1: -35}`: ES384, with which providers sign.
const ES384: &[u8] = &[0xA1, 0x01, 0x38, 0x22];
/// `{1: -8}`: EdDSA, with which the monitor signs.
const EDDSA: &[u8] = &[0xA1, 0x01, 0x27];

/// A provider's record whose signature has not been checked yet.
pub(crate) struct Signed<'a> {
    /// Names the key to check it with, which is why it can be read before [`Self::is_by`].
    pub payload: &'a [u8],
    signature: &'a [u8],
}

impl<'a> Signed<'a> {
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let mut decoder = Decoder::new(message);
        let expected = decoder.tag().ok()? == SIGN1
            && decoder.array().ok()? == Some(4)
            && decoder.bytes().ok()? == ES384
            && decoder.map().ok()? == Some(0);
        let signed = Self {
            payload: decoder.bytes().ok()?,
            signature: decoder.bytes().ok()?,
        };
        (expected && decoder.position() == message.len()).then_some(signed)
    }

    pub fn is_by(&self, signer: &PublicKey) -> bool {
        let (Ok(key), Ok(signature), Ok(message)) = (
            VerifyingKey::from_sec1_bytes(signer),
            Signature::from_slice(self.signature),
            to_be_signed(ES384, self.payload),
        ) else {
            return false;
        };
        key.verify(&message, &signature).is_ok()
    }
}

pub(crate) fn sign(key: &SigningKey, payload: &[u8]) -> Result<Vec<u8>, Error> {
    envelope(
        payload,
        &key.sign(&to_be_signed(EDDSA, payload)?).to_bytes(),
    )
}

/// What [`sign`] would give, but with a signature of zeros: for measuring.
pub(crate) fn blank(payload: &[u8]) -> Result<Vec<u8>, Error> {
    envelope(payload, &[0; 64])
}

fn envelope(payload: &[u8], signature: &[u8]) -> Result<Vec<u8>, Error> {
    encoded(|e| {
        e.tag(SIGN1)?
            .array(4)?
            .bytes(EDDSA)?
            .map(0)?
            .bytes(payload)?
            .bytes(signature)?
            .ok()
    })
}

fn to_be_signed(protected: &[u8], payload: &[u8]) -> Result<Vec<u8>, Error> {
    encoded(|e| {
        e.array(4)?
            .str("Signature1")?
            .bytes(protected)?
            .bytes(&[])?
            .bytes(payload)?
            .ok()
    })
}

fn encoded(
    write: impl FnOnce(&mut Encoder<Vec<u8>>) -> Result<(), encode::Error<Infallible>>,
) -> Result<Vec<u8>, Error> {
    let mut encoder = Encoder::new(Vec::new());
    write(&mut encoder).map_err(|_| Error::Internal)?;
    Ok(encoder.into_writer())
}
