//! JSON Web Tokens (RFC 7519), in compact form. The key decides the algorithm's family.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair, UnparsedPublicKey};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::{Map, Value};

use crate::public_key::{PublicKeys, Signature};
use crate::refusal::{Refusal, Result};
use crate::secret::{Destination, Operation};
use crate::vault::Vault;

pub type Object = Map<String, Value>;

enum Key {
    Hmac(hmac::Key),
    Rsa(RsaKeyPair),
    P256(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
}

impl Key {
    /// The key in `text` for `algorithm`, or for the one that suits it, and that algorithm.
    fn new<'a>(text: &str, algorithm: Option<&'a str>) -> Result<(Self, &'a str)> {
        // Wherever it starts, PEM is never an HMAC key: anyone could sign with a public one.
        let (key, name) = if text.contains("-----BEGIN ") || text.contains("\"kty\"") {
            Self::from_pem(text).ok_or_else(|| {
                Refusal::malformed("the key is not RSA's, or P-256's or Ed25519's in PKCS #8")
            })?
        } else {
            let (hash, name) = match algorithm {
                Some("HS384") => (hmac::HMAC_SHA384, "HS384"),
                Some("HS512") => (hmac::HMAC_SHA512, "HS512"),
                _ => (hmac::HMAC_SHA256, "HS256"),
            };
            (Self::Hmac(hmac::Key::new(hash, text.as_bytes())), name)
        };
        match algorithm {
            Some(other) if other != name => {
                let cause = format_args!("the key is for {name}, not for {other}");
                Err(Refusal::forbidden(cause))
            }
            _ => Ok((key, name)),
        }
    }

    /// A token gives whoever sees it a way to test guesses at its key (RFC 7518, section 3.2).
    fn check_length(&self, text: &str, algorithm: &str) -> Result<()> {
        let Self::Hmac(key) = self else {
            return Ok(());
        };
        match key.algorithm().digest_algorithm().output_len() {
            least if text.len() < least => Err(Refusal::forbidden(format_args!(
                "the key is too short: {algorithm} needs one of at least {least} bytes"
            ))),
            _ => Ok(()),
        }
    }

    fn from_pem(text: &str) -> Option<(Self, &'static str)> {
        let key = PrivateKeyDer::from_pem_slice(text.trim_start().as_bytes()).ok()?;
        let (der, p256) = (
            key.secret_der(),
            &signature::ECDSA_P256_SHA256_FIXED_SIGNING,
        );
        if let Ok(key) = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)) {
            Some((Self::Rsa(key), "RS256"))
        } else if let Ok(key) = EcdsaKeyPair::from_pkcs8(p256, der, &SystemRandom::new()) {
            Some((Self::P256(key), "ES256"))
        } else {
            let key = Ed25519KeyPair::from_pkcs8_maybe_unchecked(der).ok()?;
            Some((Self::Ed25519(key), "EdDSA"))
        }
    }

    /// `signed`, a dot and its signature.
    fn complete(&self, signed: &str) -> Result<String> {
        let (message, random) = (signed.as_bytes(), &SystemRandom::new());
        let signature = match self {
            Self::Hmac(key) => Ok(BASE64.encode(hmac::sign(key, message))),
            Self::P256(key) => key.sign(random, message).map(|it| BASE64.encode(it)),
            Self::Ed25519(key) => Ok(BASE64.encode(key.sign(message))),
            Self::Rsa(key) => {
                let mut bytes = vec![0; key.public().modulus_len()];
                let done = key.sign(&signature::RSA_PKCS1_SHA256, random, message, &mut bytes);
                done.map(|()| BASE64.encode(bytes))
            }
        };
        let signature = signature.map_err(|_| Refusal::malformed("the key does not sign"))?;
        Ok(format!("{signed}.{signature}"))
    }

    fn has_signed(&self, token: &Token) -> bool {
        let (message, signature) = (token.signed.as_bytes(), &token.signature);
        let check = |algorithm: &'static dyn signature::VerificationAlgorithm, public: &[u8]| {
            UnparsedPublicKey::new(algorithm, public).verify(message, signature)
        };
        match self {
            Self::Hmac(key) => hmac::verify(key, message, signature),
            Self::Rsa(key) => check(
                &signature::RSA_PKCS1_2048_8192_SHA256,
                key.public().as_ref(),
            ),
            Self::P256(key) => check(
                &signature::ECDSA_P256_SHA256_FIXED,
                key.public_key().as_ref(),
            ),
            Self::Ed25519(key) => check(&signature::ED25519, key.public_key().as_ref()),
        }
        .is_ok()
    }
}

/// A token that has not been verified.
struct Token<'a> {
    /// Its header and claims, as they were sent.
    signed: &'a str,
    algorithm: String,
    key_id: Option<String>,
    claims: Object,
    signature: Vec<u8>,
}

impl<'a> Token<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let object = |part| serde_json::from_slice::<Object>(&BASE64.decode(part).ok()?).ok();
        let (signed, signature) = text.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let header = object(header).filter(|header| !header.contains_key("crit"))?;
        Some(Self {
            signed,
            algorithm: header.get("alg")?.as_str()?.into(),
            key_id: header.get("kid").and_then(Value::as_str).map(String::from),
            claims: object(claims)?,
            signature: BASE64.decode(signature).ok()?,
        })
    }
}

pub fn sign(
    key: &str,
    algorithm: Option<&str>,
    mut header: Object,
    claims: Object,
) -> Result<String> {
    let (text, (key, name)) = (key, Key::new(key, algorithm)?);
    key.check_length(text, name)?;
    header.insert("alg".into(), name.into());
    header.entry("typ").or_insert("JWT".into());
    let parts = [header, claims].map(|part| BASE64.encode(Value::from(part).to_string()));
    key.complete(&parts.join("."))
}

/// Whether the key in `text` signed `token`. `None` if it has no such algorithm.
fn is_signed(token: &Token, text: &str) -> Result<Option<bool>> {
    if let Some(keys) = PublicKeys::parse(text) {
        return Ok(keys.have_made(&Signature {
            algorithm: &token.algorithm,
            key_id: token.key_id.as_deref(),
            message: token.signed.as_bytes(),
            bytes: &token.signature,
        }));
    }
    let Ok((key, name)) = Key::new(text, Some(&token.algorithm)) else {
        return Key::new(text, None).map(|_| None);
    };
    key.check_length(text, name)?;
    Ok(Some(key.has_signed(token)))
}

/// The claims of `token`. If it names an audience, `audience` must be in that.
pub fn verify(
    key: &str,
    token: &str,
    audience: Option<&str>,
    issuer: Option<&str>,
) -> Result<Object> {
    let invalid = |cause| Refusal::forbidden(format_args!("the token {cause}"));
    let token = Token::parse(token).ok_or_else(|| invalid("is malformed"))?;
    // The token may be a caller's secret, so no error quotes its algorithm.
    let is_signed = is_signed(&token, key)?;
    if !is_signed.ok_or_else(|| invalid("has an algorithm that is not the key's"))? {
        return Err(invalid("was not signed with this key"));
    }
    let claims = token.claims;
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    let holds = |name, test: fn(f64, f64) -> bool| {
        let time = |time: &Value| time.as_f64().is_some_and(|it| test(now.as_secs_f64(), it));
        claims.get(name).is_none_or(time)
    };
    let is_for_audience = match (claims.get("aud"), audience) {
        (None, None) => true,
        (Some(Value::Array(all)), Some(audience)) => all.iter().any(|it| it == audience),
        (Some(one), Some(audience)) => one == audience,
        _ => false,
    };
    if !holds("exp", |now, end| now < end) {
        Err(invalid("has expired"))
    } else if !holds("nbf", |now, start| now >= start) {
        Err(invalid("is not valid yet"))
    } else if !is_for_audience {
        Err(invalid("is for another audience"))
    } else if issuer.is_some_and(|issuer| claims.get("iss").is_none_or(|it| it != issuer)) {
        Err(invalid("is from another issuer"))
    } else {
        Ok(claims)
    }
}

/// If `text` is a token that was signed with a secret's handle, the same signed with the secret.
pub fn sign_anew(text: &str, destination: &Destination, vault: &Vault) -> Result<Option<String>> {
    let Some(token) = Token::parse(text) else {
        return Ok(None);
    };
    let key = |text| Key::new(text, Some(&token.algorithm)).map(|(key, _)| key);
    for secret in vault.granted() {
        if key(&secret.handle).is_ok_and(|key| key.has_signed(&token)) {
            let value = secret.value_to(destination, Operation::JwtSign)?;
            return key(value)?.complete(token.signed).map(Some);
        }
    }
    Ok(None)
}
