//! Tests of all that is done with plaintext, and what they share.

mod echoes;
mod framing;
mod operations;
mod properties;
mod signatures;
mod substitution;

use std::mem::take;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use serde_json::{Value, json};

use crate::http::{End, Filter};
use crate::secret::Destination;
use crate::vault::{App, Vault};

const HOST: &str = "api.test";
const VALUE: &str = "sk-4eC39/HqLy+jWDarj";
/// The handle of the first declared secret.
const KEY: &str = "wallet-secret-00000000000000000000000000000000";
const SENDING: &[&str] = &["header", "url", "body"];
const INPUT_KEY: [u8; 32] = [7; 32];

fn handle(index: usize) -> String {
    format!("wallet-secret-{index:032x}")
}

fn secret(value: &str, operations: &[&str]) -> Value {
    let hosts = ["api.test:443", "*.wild.test:*"];
    json!({"value": value, "hosts": hosts, "operations": operations})
}

/// The vault of the function `pay`, in an app that declares `secrets`.
fn vault(secrets: &[Value]) -> Vault {
    vault_granting("pay", secrets)
}

/// The same, in an app that grants them all to `function`.
fn vault_granting(function: &str, secrets: &[Value]) -> Vault {
    let mut secrets = secrets.to_vec();
    for (index, secret) in secrets.iter_mut().enumerate() {
        secret["name"] = format!("KEY{index}").into();
        secret["handle"] = handle(index).into();
    }
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let key = BASE64_STANDARD.encode(key.serialize_der());
    let key = format!("-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n");
    let names: Vec<_> = secrets.iter().map(|secret| &secret["name"]).collect();
    let grants = json!({function: names});
    let file = json!({"version": 2, "authority": {"key": key}, "hosts": [], "grants": grants});
    let app = App::parse(file.to_string().as_bytes(), b"").unwrap();
    let (name, secrets) = (format!("{:\0<64}", "pay"), json!(secrets).to_string());
    Vault::new(
        app,
        &[name.as_bytes(), &INPUT_KEY, secrets.as_bytes()].concat(),
    )
    .unwrap()
}

/// The handle of a caller's secret, in the request whose key is `key`.
fn input(value: &str, operations: &[&str], key: [u8; 32]) -> String {
    let plain = json!({"value": value, "hosts": ["api.test:443"], "operations": operations});
    let (mut sealed, nonce) = (plain.to_string().into_bytes(), [1; 12]);
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).unwrap())
        .seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut sealed,
        )
        .unwrap();
    let bytes = [&nonce[..], &sealed].concat();
    format!("wallet-input-{:04x}{}", bytes.len(), hex::encode(&bytes))
}

fn get(target: &str, headers: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: {HOST}\r\n{headers}\r\n")
}

fn post(headers: &str, body: &str) -> String {
    let length = body.len();
    format!("POST / HTTP/1.1\r\nHost: {HOST}\r\n{headers}Content-Length: {length}\r\n\r\n{body}")
}

fn ok(body: &str) -> String {
    format!(
        "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into()
}

/// One connection of the function's.
struct Wire {
    vault: Vault,
    filter: Filter,
}

impl Wire {
    /// With TLS, to a host of the `secrets`.
    fn new(secrets: &[Value]) -> Self {
        let (host, port, tls) = (HOST.into(), 443, true);
        Self {
            vault: vault(secrets),
            filter: Filter::new(Destination { host, port, tls }),
        }
    }

    /// With one secret, [`VALUE`], that may be sent in any place.
    fn usual() -> Self {
        Self::new(&[secret(VALUE, SENDING)])
    }

    /// Another connection in the same request.
    fn connect(&mut self, host: &str, port: u16, tls: bool) -> &mut Self {
        let host = host.into();
        self.filter = Filter::new(Destination { host, port, tls });
        self
    }

    fn again(&mut self) -> &mut Self {
        self.connect(HOST, 443, true)
    }

    /// What the server gets once the function has sent `bytes`.
    fn send(&mut self, bytes: impl AsRef<[u8]>) -> String {
        self.filter
            .take_from_function(bytes.as_ref(), &mut self.vault);
        text(take(&mut self.filter.out.to_server))
    }

    /// What the function gets once the server has sent `bytes`.
    fn answer(&mut self, bytes: impl AsRef<[u8]>) -> String {
        self.filter
            .take_from_server(bytes.as_ref(), None, &mut self.vault);
        text(take(&mut self.filter.out.to_function))
    }

    fn close(&mut self, end: End) -> String {
        self.filter
            .take_from_server(b"", Some(end), &mut self.vault);
        text(take(&mut self.filter.out.to_function))
    }

    fn end(&self) -> Option<End> {
        self.filter.out.end
    }

    /// Holds that nothing of `request` is sent, and that the function is told `cause`.
    #[track_caller]
    fn refuses(&mut self, request: impl AsRef<[u8]>, status: u16, cause: &str) {
        assert_eq!(self.send(request), "", "{cause}");
        let told = self.answer("");
        assert!(told.starts_with(&format!("HTTP/1.1 {status} ")), "{told}");
        assert!(told.contains(cause) && !told.contains(VALUE), "{told}");
        assert_eq!(self.end(), Some(End::Clean));
    }
}
