//! The public keys of an identity provider: in PEM, as a JWK, or as a JWK set (RFC 7517).

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::signature::{self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey};
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, pem::PemObject};
use rustls::server::ParsedCertificate;
use serde::Deserialize;
use spki::SubjectPublicKeyInfoRef;

#[derive(Deserialize)]
#[serde(untagged)]
enum Json {
    Set { keys: Vec<Jwk> },
    One(Jwk),
}

#[derive(Deserialize)]
pub struct Jwk {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    r#use: Option<String>,
    crv: Option<String>,
    n: Option<String>,
    e: Option<String>,
    x: Option<String>,
    y: Option<String>,
}

pub enum PublicKeys {
    /// The bits of a SubjectPublicKeyInfo. Those of one kind of key never parse as another.
    Pem(Vec<u8>),
    Json(Vec<Jwk>),
}

/// A signature, with what its token says of it.
pub struct Signature<'a> {
    pub algorithm: &'a str,
    pub key_id: Option<&'a str>,
    pub message: &'a [u8],
    pub bytes: &'a [u8],
}

impl PublicKeys {
    pub fn parse(text: &str) -> Option<Self> {
        match serde_json::from_str(text) {
            Ok(Json::Set { keys }) => return Some(Self::Json(keys)),
            Ok(Json::One(key)) => return Some(Self::Json(vec![key])),
            // A private key may come with its certificate, and is still the one that signs.
            Err(_) if text.contains("PRIVATE KEY-----") => return None,
            Err(_) => {}
        }
        let pem = text.trim_start().as_bytes();
        let info = SubjectPublicKeyInfoDer::from_pem_slice(pem)
            .ok()
            .or_else(|| {
                let der = CertificateDer::from_pem_slice(pem).ok()?;
                Some(
                    ParsedCertificate::try_from(&der)
                        .ok()?
                        .subject_public_key_info(),
                )
            })
            // Keycloak shows its keys so. Taken for an HMAC key, one would let anyone sign.
            .or_else(|| Some(BASE64_STANDARD.decode(text).ok()?.into()))?;
        let info = SubjectPublicKeyInfoRef::try_from(info.as_ref()).ok()?;
        Some(Self::Pem(info.subject_public_key.as_bytes()?.into()))
    }

    /// Whether one of them made `signature`. `None` if no public key has its algorithm.
    pub fn have_made(&self, signature: &Signature) -> Option<bool> {
        let scheme = Scheme::named(signature.algorithm)?;
        Some(match self {
            Self::Pem(bits) => scheme.verifies(bits, signature),
            Self::Json(keys) => keys
                .iter()
                .any(|key| key.has_made(scheme, signature) == Some(true)),
        })
    }
}

impl Jwk {
    fn has_made(&self, scheme: Scheme, signature: &Signature) -> Option<bool> {
        let allows = |own: &Option<String>, wanted| own.as_deref().is_none_or(|own| own == wanted);
        let is_meant = allows(&self.alg, signature.algorithm)
            && allows(&self.r#use, "sig")
            && signature.key_id.is_none_or(|id| allows(&self.kid, id));
        let part = |part: &Option<String>| BASE64.decode(part.as_ref()?.trim_end_matches('=')).ok();
        let bits = match (scheme, self.kty.as_str()) {
            _ if !is_meant => return None,
            (Scheme::Rsa(parameters), "RSA") => {
                let (n, e) = (part(&self.n)?, part(&self.e)?);
                // Some libraries write the modulus with a sign.
                let n = n.strip_prefix(&[0]).unwrap_or(&n);
                let key = RsaPublicKeyComponents { n, e: &e };
                return Some(
                    key.verify(parameters, signature.message, signature.bytes)
                        .is_ok(),
                );
            }
            (Scheme::Curve(curve, _), _) if self.crv.as_deref() != Some(curve) => return None,
            (Scheme::Curve(..), "EC") => [vec![4], part(&self.x)?, part(&self.y)?].concat(),
            (Scheme::Curve(..), "OKP") => part(&self.x)?,
            _ => return None,
        };
        Some(scheme.verifies(&bits, signature))
    }
}

#[derive(Clone, Copy)]
enum Scheme {
    Rsa(&'static RsaParameters),
    Curve(&'static str, &'static dyn signature::VerificationAlgorithm),
}

impl Scheme {
    fn named(algorithm: &str) -> Option<Self> {
        Some(match algorithm {
            "RS256" => Self::Rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            "RS384" => Self::Rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            "RS512" => Self::Rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            "PS256" => Self::Rsa(&signature::RSA_PSS_2048_8192_SHA256),
            "PS384" => Self::Rsa(&signature::RSA_PSS_2048_8192_SHA384),
            "PS512" => Self::Rsa(&signature::RSA_PSS_2048_8192_SHA512),
            "ES256" => Self::Curve("P-256", &signature::ECDSA_P256_SHA256_FIXED),
            "ES384" => Self::Curve("P-384", &signature::ECDSA_P384_SHA384_FIXED),
            "EdDSA" => Self::Curve("Ed25519", &signature::ED25519),
            _ => return None,
        })
    }

    fn verifies(self, bits: &[u8], signature: &Signature) -> bool {
        let key = match self {
            Self::Rsa(parameters) => UnparsedPublicKey::new(parameters, bits),
            Self::Curve(_, algorithm) => UnparsedPublicKey::new(algorithm, bits),
        };
        key.verify(signature.message, signature.bytes).is_ok()
    }
}
