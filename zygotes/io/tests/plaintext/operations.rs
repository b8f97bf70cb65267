//! The calls of `wallet.secrets`.

use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;

use super::signatures::recorded;
use super::*;
use crate::jwt;

/// Long enough for HS256.
const VALUE: &str = "sk-4eC39/HqLy+jWDarj-4eC39/HqLy+";
const TOKENS: &[&str] = &["jwt-sign", "jwt-verify"];

fn call(vault: &mut Vault, call: Value) -> Result<Value, String> {
    let answer = crate::operations::answer(call.to_string().as_bytes(), vault);
    let mut answer: Value = serde_json::from_slice(&answer).unwrap();
    match answer["error"].as_str() {
        Some(error) => Err(error.into()),
        None => Ok(answer["result"].take()),
    }
}

fn sign(vault: &mut Vault, claims: &Value, algorithm: &str) -> Result<Value, String> {
    let arguments = json!({"operation": "sign_jwt", "key": KEY, "claims": claims,
        "algorithm": algorithm, "header": {}});
    call(vault, arguments)
}

fn verify(vault: &mut Vault, token: &Value) -> Result<Value, String> {
    let arguments = json!({"operation": "verify_jwt", "key": KEY, "token": token,
        "audience": "shop", "issuer": "bank"});
    call(vault, arguments)
}

#[track_caller]
fn assert_fails(result: Result<Value, String>, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(cause) && !error.contains(VALUE), "{error}");
}

/// A token with any header, under [`VALUE`] or another `key` for HMAC-SHA-256.
fn forge(key: &str, header: Value) -> Value {
    let [header, claims] = [header, recorded("claims")].map(|it| BASE64.encode(it.to_string()));
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, key.as_bytes());
    let tag = ring::hmac::sign(&key, format!("{header}.{claims}").as_bytes());
    format!("{header}.{claims}.{}", BASE64.encode(tag)).into()
}

#[test]
fn tokens_agree_with_pyjwts() {
    let claims = recorded("claims");
    for algorithm in ["HS256", "HS384", "HS512", "RS256", "ES256", "EdDSA"] {
        let case = &recorded("jwt")[algorithm];
        let vault = &mut vault(&[secret(case["key"].as_str().unwrap(), TOKENS)]);
        let ours = sign(vault, &claims, algorithm).unwrap();
        // ECDSA alone is randomised.
        assert!(ours == case["token"] || algorithm == "ES256", "{algorithm}");
        for token in [&ours, &case["token"]] {
            assert_eq!(verify(vault, token).as_ref(), Ok(&claims));
        }
        let mut parts: Vec<_> = ours.as_str().unwrap().split('.').collect();
        let altered = BASE64.encode(claims.to_string().replace("ada", "eve"));
        parts[1] = &altered;
        assert_fails(verify(vault, &parts.join(".").into()), "was not signed");
    }
}

#[test]
fn the_key_and_not_the_token_decides_the_algorithm() {
    let hmac = &mut vault(&[secret(VALUE, TOKENS)]);
    assert!(verify(hmac, &forge(VALUE, json!({"alg": "HS256"}))).is_ok());
    for (header, cause) in [
        (json!({"alg": "none"}), "not the key's"),
        (json!({"alg": "RS256"}), "not the key's"),
        (json!({"alg": "HS256", "crit": ["b64"]}), "malformed"),
        (json!({}), "malformed"),
    ] {
        assert_fails(verify(hmac, &forge(VALUE, header)), cause);
    }
    assert_fails(sign(hmac, &json!({}), "none"), "is for HS256");

    let case = &recorded("jwt")["ES256"];
    for preamble in ["", "\n", " ", "Bag Attributes\n"] {
        let key = |name: &str| format!("{preamble}{}", case[name].as_str().unwrap());
        let private = &mut vault(&[secret(&key("key"), TOKENS)]);
        assert!(verify(private, &case["token"]).is_ok());
        let forged = |name| forge(&key(name), json!({"alg": "HS256"}));
        assert_fails(verify(private, &forged("key")), "not the key's");
        let public = &mut vault(&[secret(&key("public"), TOKENS)]);
        assert_fails(verify(public, &forged("public")), "not the key's");
    }
}

#[test]
fn a_public_key_verifies_in_each_form_and_only_its_own_tokens() {
    let (cases, claims) = (recorded("public"), recorded("claims"));
    let cases = cases.as_object().unwrap();
    let given = |key: &str, token: &Value| {
        let arguments = json!({"operation": "verify_jwt", "key": key, "token": token,
            "audience": "shop"});
        call(&mut vault(&[]), arguments)
    };
    for (algorithm, case) in cases {
        let token = &case["token"];
        let other = &cases[if algorithm == "ES256" {
            "ES384"
        } else {
            "ES256"
        }];
        let (signed, signature) = token.as_str().unwrap().rsplit_once('.').unwrap();
        let altered = BASE64.encode(claims.to_string().replace("ada", "eve"));
        let altered = [signed.split_once('.').unwrap().0, &altered, signature].join(".");
        let pem = case["pem"].as_str().unwrap().lines();
        let bare: String = pem.filter(|line| !line.starts_with('-')).collect();
        for form in ["pem", "certificate", "jwk", "set", "bare"] {
            let key = case[form].as_str().unwrap_or(&bare);
            assert_eq!(
                given(key, token).as_ref(),
                Ok(&claims),
                "{algorithm} {form}"
            );
            assert_fails(given(key, &altered.clone().into()), "was not signed");
            assert_fails(given(key, &other["token"]), "was not signed");
            assert_fails(
                given(key, &forge(key, json!({"alg": "HS256"}))),
                "not the key's",
            );
            let declared = &mut vault(&[secret(key, TOKENS)]);
            assert_eq!(verify(declared, token).as_ref(), Ok(&claims));
            if form != "bare" {
                assert_fails(sign(declared, &claims, "HS256"), "the key is not");
            }
        }
        let jwk = case["jwk"].as_str().unwrap();
        for (right, wrong) in [("\"new", "\"old"), ("\"sig", "\"enc"), (algorithm, "other")] {
            assert_fails(given(&jwk.replace(right, wrong), token), "was not signed");
        }
    }
    let token = forge(VALUE, json!({"alg": "HS256"}));
    assert_fails(given(VALUE, &token), "not a secret's handle, a public key");
}

#[test]
fn a_key_for_hmac_is_as_long_as_its_hash() {
    for (algorithm, least) in [("HS256", 32), ("HS384", 48), ("HS512", 64)] {
        let with = |length| vault(&[secret(&"k".repeat(length), TOKENS)]);
        let token = sign(&mut with(least), &recorded("claims"), algorithm).unwrap();
        assert!(verify(&mut with(least), &token).is_ok());
        assert_fails(verify(&mut with(least - 1), &token), "too short");
        assert_fails(
            sign(&mut with(least - 1), &json!({}), algorithm),
            "too short",
        );
    }
}

#[test]
fn each_claim_is_checked() {
    let vault = &mut vault(&[secret(VALUE, TOKENS)]);
    let mut with = |name: &str, value: Value| {
        let mut claims: jwt::Object = serde_json::from_value(recorded("claims")).unwrap();
        claims.insert(name.into(), value);
        claims.retain(|_, value| !value.is_null());
        let token = sign(vault, &claims.into(), "HS256").unwrap();
        verify(vault, &token)
    };
    assert!(with("aud", json!(["other", "shop"])).is_ok());
    for (name, value, cause) in [
        ("exp", json!(1), "has expired"),
        ("exp", json!("99999999999"), "has expired"),
        ("nbf", json!(1e11), "not valid yet"),
        ("aud", json!("shopping"), "another audience"),
        ("aud", json!(["other"]), "another audience"),
        ("aud", Value::Null, "another audience"),
        ("iss", json!("thief"), "another issuer"),
        ("iss", Value::Null, "another issuer"),
    ] {
        assert_fails(with(name, value), cause);
    }
    let token = forge(VALUE, json!({"alg": "HS256"}));
    let unasked = json!({"operation": "verify_jwt", "key": KEY, "token": token});
    assert_fails(call(vault, unasked), "another audience");
}

#[test]
fn each_handle_of_a_call_needs_its_operation() {
    let token = forge(VALUE, json!({"alg": "HS256"}));
    let sealed = |operations| input(token.as_str().unwrap(), operations, INPUT_KEY).into();
    let verifier = &mut vault(&[secret(VALUE, &["jwt-verify"])]);
    assert!(verify(verifier, &sealed(TOKENS)).is_ok());
    assert_fails(verify(verifier, &sealed(SENDING)), "lacks");
    assert_fails(sign(verifier, &json!({}), "HS256"), "lacks");
    let signer = &mut vault(&[secret(VALUE, &["jwt-sign"])]);
    assert_fails(verify(signer, &token), "lacks");
}

#[test]
fn a_handle_in_the_claims_stays_a_handle() {
    let vault = &mut vault(&[secret(VALUE, &[TOKENS, SENDING].concat())]);
    let claims = json!({"aud": "shop", "iss": "bank", "note": KEY});
    let token = sign(vault, &claims, "HS256").unwrap();
    assert_eq!(verify(vault, &token), Ok(claims));
}

#[test]
fn whole_secrets_are_compared() {
    let vault = &mut vault(&[secret(VALUE, &["compare"]), secret(VALUE, SENDING)]);
    let mut equal = |b: &str| call(vault, json!({"operation": "equal", "a": KEY, "b": b}));
    assert_eq!(equal(VALUE), Ok(true.into()));
    assert_eq!(
        equal(&input(VALUE, &["compare"], INPUT_KEY)),
        Ok(true.into())
    );
    assert_eq!(equal(&VALUE[..8]), Ok(false.into()));
    assert_fails(equal(&format!("x{KEY}")), "no text around it");
    let other = json!({"operation": "equal", "a": VALUE, "b": handle(1)});
    assert_fails(call(vault, other), "lacks the operation \"compare\"");
    let longer = json!({"operation": "equal", "a": VALUE, "b": format!("{KEY}x")});
    assert_fails(call(vault, longer), "no text around it");
}

#[test]
fn a_leaked_handle_is_no_password_and_no_token() {
    let operations = &[TOKENS, &["compare"]].concat();
    let claims = json!({"aud": "shop", "iss": "bank"});
    let token = sign(&mut vault(&[secret(VALUE, TOKENS)]), &claims, "HS256").unwrap();
    let values = [VALUE, VALUE, token.as_str().unwrap()];
    let vault = &mut vault(&values.map(|it| secret(it, operations)));
    for given in [KEY.into(), handle(1)] {
        let equal = call(vault, json!({"operation": "equal", "a": given, "b": KEY}));
        assert_fails(equal, "cannot be what is checked");
    }
    assert_fails(
        verify(vault, &handle(2).into()),
        "cannot be what is checked",
    );
    assert_eq!(verify(vault, &token), Ok(claims));
}
