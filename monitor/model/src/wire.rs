//! The records, signatures and streams of `docs/protocol.md`, as the monitor's peers make them.

use std::convert::Infallible;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use hpke::{Deserializable, OpModeR, OpModeS, Serializable};
use hpke::{aead::AesGcm256 as Aead, kdf::HkdfSha384 as Kdf, kem::DhP384HkdfSha384 as Kem};
use minicbor::{Decoder, Encoder, data::Tag, encode};
use p384::ecdsa::{Signature, SigningKey, signature::Signer};
use sha2::{Digest as _, Sha384};
use wallet_protocol::Digest;

const CHUNK: usize = 64 << 10;
const ES384: &[u8] = &[0xA1, 0x01, 0x38, 0x22];

#[derive(Clone)]
pub enum Item<'a> {
    Bytes(&'a [u8]),
    Text(&'a str),
    Number(u64),
    Flag(bool),
    List(Vec<Self>),
    Map(Vec<(&'a str, Self)>),
    Signed(Vec<Self>),
}

impl Item<'_> {
    pub fn encode(&self) -> Vec<u8> {
        let mut encoder = Encoder::new(Vec::new());
        self.write(&mut encoder).unwrap();
        encoder.into_writer()
    }

    fn write(&self, to: &mut Encoder<Vec<u8>>) -> Result<(), encode::Error<Infallible>> {
        match self {
            Self::Bytes(bytes) => to.bytes(bytes)?.ok(),
            Self::Text(text) => to.str(text)?.ok(),
            Self::Number(number) => to.u64(*number)?.ok(),
            Self::Flag(flag) => to.bool(*flag)?.ok(),
            Self::Signed(items) => Self::List(items.clone()).write(to.tag(Tag::new(18))?),
            Self::List(items) => {
                to.array(items.len() as u64)?;
                items.iter().try_for_each(|item| item.write(to))
            }
            Self::Map(pairs) => {
                to.map(pairs.len() as u64)?;
                (pairs.iter()).try_for_each(|(key, item)| item.write(to.str(key)?))
            }
        }
    }
}

pub fn record(kind: &str, fields: &[(&str, Item)]) -> Vec<u8> {
    Item::Map([&[("type", Item::Text(kind))], fields].concat()).encode()
}

/// The value that follows the first `key` in a message.
pub fn field<'a>(message: &'a [u8], key: &str) -> Option<Decoder<'a>> {
    let key = Item::Text(key).encode();
    let at = message.windows(key.len()).position(|part| part == key)?;
    Some(Decoder::new(&message[at + key.len()..]))
}

pub fn bytes_of<'a>(message: &'a [u8], key: &str) -> &'a [u8] {
    field(message, key).unwrap().bytes().unwrap()
}

pub fn number_of(message: &[u8], key: &str) -> u64 {
    field(message, key).unwrap().u64().unwrap()
}

pub fn frame(record: &[u8]) -> Vec<u8> {
    [&(record.len() as u16).to_be_bytes(), record].concat()
}

/// A framed record, and what follows it.
pub fn unframe(message: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = message.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(*length).into())
}

pub fn hash(bytes: &[u8]) -> Digest {
    Sha384::digest(bytes).into()
}

pub fn derive(secret: &[u8], head: &Digest, label: &[u8]) -> [u8; 32] {
    let mut key = [0; 32];
    let derivation = hkdf::Hkdf::<Sha384>::new(Some(head), secret);
    derivation.expand(label, &mut key).unwrap();
    key
}

fn nonce(index: usize, last: bool) -> [u8; 12] {
    let bytes = ((index as u128) << 8 | u128::from(last)).to_be_bytes();
    bytes[4..].try_into().unwrap()
}

pub fn seal(key: &[u8; 32], plain: &[u8]) -> Vec<u8> {
    let (cipher, count) = (Aes256Gcm::new(key.into()), plain.len().div_ceil(CHUNK));
    let mut sealed = Vec::new();
    for index in 0..count.max(1) {
        let mut chunk = plain.chunks(CHUNK).nth(index).unwrap_or_default().to_vec();
        let nonce = nonce(index, index + 1 >= count).into();
        let tag = cipher.encrypt_inout_detached(&nonce, &[], chunk.as_mut_slice().into());
        sealed.extend([&chunk[..], &tag.unwrap()].concat());
    }
    sealed
}

pub fn unseal(key: &[u8; 32], sealed: &[u8]) -> Vec<u8> {
    let (cipher, chunks) = (Aes256Gcm::new(key.into()), sealed.chunks(CHUNK + 16));
    let (count, mut plain) = (chunks.len(), Vec::new());
    for (index, chunk) in chunks.enumerate() {
        let (chunk, tag) = chunk.split_last_chunk::<16>().unwrap();
        let (mut chunk, nonce) = (chunk.to_vec(), nonce(index, index + 1 == count).into());
        let opened = cipher.decrypt_inout_detached(&nonce, &[], (&mut *chunk).into(), tag.into());
        opened.expect("the monitor's stream is authentic");
        plain.extend(chunk);
    }
    plain
}

pub fn envelope(payload: &[u8], signature: &[u8]) -> Vec<u8> {
    let [protected, payload, signature] = [ES384, payload, signature].map(Item::Bytes);
    Item::Signed(vec![protected, Item::Map(vec![]), payload, signature]).encode()
}

/// A P-384 key, for signing and for HPKE alike.
pub struct Key {
    pub scalar: [u8; 48],
    pub public: Vec<u8>,
    signer: SigningKey,
}

impl Key {
    pub fn new(seed: u8) -> Self {
        let signer = SigningKey::from_slice(&[seed; 48]).unwrap();
        let point = signer.verifying_key().to_sec1_point(false);
        Self {
            scalar: [seed; 48],
            public: point.as_bytes().to_vec(),
            signer,
        }
    }

    pub fn sign(&self, payload: &[u8]) -> Vec<u8> {
        let parts = [ES384, &[], payload].map(Item::Bytes);
        let covered = Item::List([&[Item::Text("Signature1")], &parts[..]].concat());
        let signature: Signature = self.signer.sign(&covered.encode());
        envelope(payload, &signature.to_bytes())
    }

    pub fn unwrap_secret(&self, info: &Digest, wrapped: &[u8]) -> Vec<u8> {
        let (key, (share, sealed)) = (
            Deserializable::from_bytes(&self.scalar),
            wrapped.split_at(97),
        );
        let (key, share) = (key.unwrap(), Deserializable::from_bytes(share).unwrap());
        hpke::single_shot_open::<Aead, Kdf, Kem>(&OpModeR::Base, &key, &share, info, sealed, &[])
            .unwrap()
    }
}

pub fn wrap(public: &[u8], info: &Digest, secret: &[u8]) -> Vec<u8> {
    let (mode, key) = (OpModeS::Base, Deserializable::from_bytes(public).unwrap());
    let (share, sealed) = hpke::single_shot_seal_with_rng::<Aead, Kdf, Kem>(
        &mode,
        &key,
        info,
        secret,
        &[],
        &mut Sevens,
    )
    .unwrap();
    [&share.to_bytes()[..], &sealed].concat()
}

/// No randomness at all, so that runs repeat.
struct Sevens;

impl rand_core::TryRng for Sevens {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(7)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(7)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.fill(7);
        Ok(())
    }
}

impl rand_core::TryCryptoRng for Sevens {}
