//! What a function asks of its secrets through `wallet.secrets`.

use ring::digest::{SHA384, digest};
use serde::Deserialize;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use crate::handle;
use crate::jwt::{self, Object};
use crate::public_key::PublicKeys;
use crate::refusal::{Refusal, Result};
use crate::secret::Operation;
use crate::vault::Vault;

/// Or whoever has seen a declared secret's handle could present it as the password or the token.
const NO_PROOF: &str = "a declared secret's handle cannot be what is checked";
const NO_KEY: &str = "the key is not a secret's handle, a public key in PEM, a JWK or a JWK set";

#[derive(Deserialize)]
#[serde(tag = "operation", rename_all = "snake_case", deny_unknown_fields)]
enum Call {
    SignJwt {
        key: String,
        claims: Object,
        algorithm: Option<String>,
        header: Object,
    },
    VerifyJwt {
        key: String,
        token: String,
        audience: Option<String>,
        issuer: Option<String>,
    },
    Equal {
        a: String,
        b: String,
    },
}

/// The answer to a call. Both are JSON.
pub fn answer(call: &[u8], vault: &mut Vault) -> Vec<u8> {
    let call = serde_json::from_slice(call).map_err(Refusal::malformed);
    let answer = match call.and_then(|call| carry_out(call, vault)) {
        Ok(result) => json!({ "result": result }),
        Err(refusal) => json!({ "error": refusal.to_string() }),
    };
    answer.to_string().into()
}

fn carry_out(call: Call, vault: &mut Vault) -> Result<Value> {
    Ok(match call {
        Call::SignJwt {
            key,
            claims,
            algorithm,
            header,
        } => {
            let key = value(&key, Operation::JwtSign, vault)?;
            jwt::sign(&key, algorithm.as_deref(), header, claims)?.into()
        }
        Call::VerifyJwt {
            key,
            token,
            audience,
            issuer,
        } => {
            // A public key is no secret, so it may be given as it is.
            let key = match (handle::find(key.as_bytes()), PublicKeys::parse(&key)) {
                (None, Some(_)) => key,
                (None, None) => return Err(Refusal::malformed(NO_KEY)),
                _ => value(&key, Operation::JwtVerify, vault)?,
            };
            if handle::is_declared(&token) {
                return Err(Refusal::forbidden(NO_PROOF));
            }
            let token = text(token, Operation::JwtVerify, vault)?;
            jwt::verify(&key, &token, audience.as_deref(), issuer.as_deref())?.into()
        }
        Call::Equal { a, b } => {
            if handle::is_declared(&a) && handle::is_declared(&b) {
                return Err(Refusal::forbidden(NO_PROOF));
            }
            // By their hashes, so that the time does not depend on whether the lengths are equal.
            let mut hash =
                |it| text(it, Operation::Compare, vault).map(|it| digest(&SHA384, it.as_bytes()));
            bool::from(hash(a)?.as_ref().ct_eq(hash(b)?.as_ref())).into()
        }
    })
}

fn value(handle: &str, operation: Operation, vault: &mut Vault) -> Result<String> {
    if handle::find(handle.as_bytes()) != Some(0..handle.len()) {
        return Err(Refusal::malformed(
            "it takes a secret's handle, with no text around it",
        ));
    }
    Ok(vault
        .resolve(handle.as_bytes())?
        .value_for(operation)?
        .into())
}

/// What `given` stands for, which is itself unless it has a handle.
fn text(given: String, operation: Operation, vault: &mut Vault) -> Result<String> {
    match handle::find(given.as_bytes()) {
        Some(_) => value(&given, operation, vault),
        None => Ok(given),
    }
}
