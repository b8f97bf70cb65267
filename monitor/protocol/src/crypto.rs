//! The suite's hash, key derivation and key wrapping (`H`, `Derive` and `Wrap`).

use crate::{Digest, Error, Random};
use alloc::vec::Vec;
use core::convert::Infallible;
use hkdf::Hkdf;
use hpke::{
    Deserializable, Kem, OpModeR, OpModeS, Serializable, aead::AesGcm256, kdf::HkdfSha384,
    kem::DhP384HkdfSha384,
};
use sha2::{Digest as _, Sha384};
use zeroize::Zeroizing;

/// An uncompressed P-384 point.
pub(crate) type PublicKey = [u8; 97];
/// A symmetric key or a salt.
pub(crate) type Secret = Zeroizing<[u8; 32]>;
/// A [`Secret`] under `Wrap`.
pub(crate) type WrappedSecret = [u8; 97 + 32 + 16];

/// The hash of `parts`, joined.
pub(crate) fn hash(parts: &[&[u8]]) -> Digest {
    parts
        .iter()
        .fold(Sha384::new(), Sha384::chain_update)
        .finalize()
        .into()
}

pub(crate) fn random_bytes<const N: usize>(random: &mut impl Random) -> [u8; N] {
    let mut bytes = [0; N];
    random.fill(&mut bytes);
    bytes
}

/// The keys and salts of one message, which depend on its secret and on all of its head.
pub(crate) struct Schedule {
    pub secret: Secret,
    pub head: Digest,
    /// HKDF's first step, which is the same for every label. The hash wipes its state on drop.
    extracted: Hkdf<Sha384>,
}

impl Schedule {
    pub fn new(secret: Secret, head: Digest) -> Self {
        Self {
            extracted: Hkdf::new(Some(&head), secret.as_slice()),
            secret,
            head,
        }
    }

    /// The secret whose label is `parts`, joined.
    pub fn derive(&self, parts: &[&[u8]]) -> Result<Secret, Error> {
        expand(&self.extracted, parts)
    }
}

/// The secret whose label is `parts`, joined, for the message whose head has the hash `head`.
pub(crate) fn derive(secret: &[u8], head: &Digest, parts: &[&[u8]]) -> Result<Secret, Error> {
    expand(&Hkdf::new(Some(head), secret), parts)
}

fn expand(extracted: &Hkdf<Sha384>, parts: &[&[u8]]) -> Result<Secret, Error> {
    let mut derived = Secret::default();
    extracted
        .expand_multi_info(parts, derived.as_mut_slice())
        .map_err(|_| Error::Internal)?;
    Ok(derived)
}

/// A private HPKE key. The library wipes it on drop.
pub(crate) struct SealingKey(<DhP384HkdfSha384 as Kem>::PrivateKey);

impl SealingKey {
    pub fn generate(random: &mut impl Random) -> Self {
        Self(DhP384HkdfSha384::gen_keypair_with_rng(&mut Generator(random)).0)
    }

    pub fn from_bytes(scalar: &[u8]) -> Option<Self> {
        Deserializable::from_bytes(scalar).ok().map(Self)
    }

    pub fn public(&self) -> PublicKey {
        DhP384HkdfSha384::sk_to_pk(&self.0).to_bytes().into()
    }

    /// Undoes [`wrap`].
    pub fn open(&self, info: &Digest, wrapped: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (encapsulated, ciphertext) = wrapped.split_at_checked(size_of::<PublicKey>())?;
        let plaintext = hpke::single_shot_open::<AesGcm256, HkdfSha384, DhP384HkdfSha384>(
            &OpModeR::Base,
            &self.0,
            &Deserializable::from_bytes(encapsulated).ok()?,
            info,
            ciphertext,
            &[],
        );
        plaintext.ok().map(Zeroizing::new)
    }

    /// The schedule of a message whose secret is wrapped to this key.
    pub fn schedule(&self, head: Digest, wrapped: &WrappedSecret) -> Option<Schedule> {
        let secret = self.open(&head, wrapped)?.as_slice().try_into().ok()?;
        Some(Schedule::new(Secret::new(secret), head))
    }
}

/// Seals `secret` to `key`. Gives `None` if that is not a point of the curve.
pub(crate) fn wrap(
    key: &PublicKey,
    info: &Digest,
    secret: &Secret,
    random: &mut impl Random,
) -> Option<Vec<u8>> {
    let (encapsulated, ciphertext) =
        hpke::single_shot_seal_with_rng::<AesGcm256, HkdfSha384, DhP384HkdfSha384>(
            &OpModeS::Base,
            &Deserializable::from_bytes(key).ok()?,
            info,
            secret.as_slice(),
            &[],
            &mut Generator(random),
        )
        .ok()?;
    Some([encapsulated.to_bytes().as_slice(), &ciphertext].concat())
}

/// A [`Random`] as the libraries want it.
struct Generator<'a, R>(&'a mut R);

impl<R: Random> rand_core::TryRng for Generator<'_, R> {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(u32::from_le_bytes(random_bytes(self.0)))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(u64::from_le_bytes(random_bytes(self.0)))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.0.fill(bytes);
        Ok(())
    }
}

impl<R: Random> rand_core::TryCryptoRng for Generator<'_, R> {}
