//! Signed records: COSE_Sign1 (RFC 9052, section 4.2) with ES384 and no other header.

use crate::{Error, crypto::PublicKey};
use alloc::vec::Vec;
use core::convert::Infallible;
use minicbor::{Decoder, Encoder, data::Tag, encode};
use p384::ecdsa::{
    Signature, SigningKey, VerifyingKey,
    signature::{Signer, Verifier},
};

const SIGN1: Tag = Tag::new(18);
/// `{1: -35}`: the algorithm is ES384.
const PROTECTED: &[u8] = &[0xA1, 0x01, 0x38, 0x22];

/// A record whose signature has not been checked yet.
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
            && decoder.bytes().ok()? == PROTECTED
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
            to_be_signed(self.payload),
        ) else {
            return false;
        };
        key.verify(&message, &signature).is_ok()
    }
}

pub(crate) fn sign(key: &SigningKey, payload: &[u8]) -> Result<Vec<u8>, Error> {
    let signature: Signature = key
        .try_sign(&to_be_signed(payload)?)
        .map_err(|_| Error::Internal)?;
    envelope(payload, &signature.to_bytes())
}

/// What [`sign`] would give, but with a signature of zeros: for measuring.
pub(crate) fn blank(payload: &[u8]) -> Result<Vec<u8>, Error> {
    envelope(payload, &[0; 96])
}

fn envelope(payload: &[u8], signature: &[u8]) -> Result<Vec<u8>, Error> {
    encoded(|e| {
        e.tag(SIGN1)?
            .array(4)?
            .bytes(PROTECTED)?
            .map(0)?
            .bytes(payload)?
            .bytes(signature)?
            .ok()
    })
}

fn to_be_signed(payload: &[u8]) -> Result<Vec<u8>, Error> {
    encoded(|e| {
        e.array(4)?
            .str("Signature1")?
            .bytes(PROTECTED)?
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
