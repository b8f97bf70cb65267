//! The secrets within one request's reach: the app's own, and those that its caller sent.

use std::collections::BTreeMap;
use std::error::Error;
use std::rc::Rc;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::Deserialize;

use crate::handle::{INPUT, LENGTH_DIGITS};
use crate::refusal::{Refusal, Result};
use crate::secret::Secret;
use crate::tls::{Authority, Tls};

/// The callers' secrets that one stage of a request may use.
const MAX_INPUTS: usize = 256;

/// The file `secrets.json`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: u32,
    authority: Authority,
    hosts: Vec<String>,
    /// The names of the provider's secrets that each function may use.
    grants: BTreeMap<String, Vec<String>>,
}

/// What is the same for every request, and so is made before the snapshot.
pub struct App {
    tls: Tls,
    grants: BTreeMap<String, Vec<String>>,
}

impl App {
    /// From `secrets.json`, and the certificates in PEM that the app trusts.
    pub fn parse(json: &[u8], roots: &[u8]) -> std::result::Result<Self, Box<dyn Error>> {
        let file: File = serde_json::from_slice(json)?;
        if file.version != 2 {
            return Err("secrets.json has an unknown version".into());
        }
        Ok(Self {
            tls: Tls::new(&file.authority, roots, &file.hosts)?,
            grants: file.grants,
        })
    }
}

pub struct Vault {
    pub(crate) tls: Tls,
    declared: Vec<Rc<Secret>>,
    /// Those that the function has used so far.
    inputs: Vec<Rc<Secret>>,
    input_key: [u8; 32],
    function: String,
    /// The names of the declared secrets that it may use.
    granted: Vec<String>,
}

impl Vault {
    /// `briefing` is the monitor's word of which function and request this is, and has the
    /// provider's secrets as they are now.
    pub fn new(mut app: App, briefing: &[u8]) -> std::result::Result<Self, Box<dyn Error>> {
        let (function, rest) = briefing
            .split_first_chunk::<64>()
            .ok_or("it is too short")?;
        let (key, secrets) = rest.split_first_chunk().ok_or("it is too short")?;
        let function = str::from_utf8(function)?.trim_end_matches('\0');
        let secrets: Vec<Secret> = serde_json::from_slice(secrets)?;
        Ok(Self {
            tls: app.tls,
            declared: secrets.into_iter().map(Rc::new).collect(),
            inputs: Vec::new(),
            input_key: *key,
            function: function.into(),
            granted: app.grants.remove(function).unwrap_or_default(),
        })
    }

    /// The declared secrets that the function may use.
    pub(crate) fn granted(&self) -> impl Iterator<Item = &Rc<Secret>> {
        let declared = self.declared.iter();
        declared.filter(|secret| self.granted.contains(&secret.name))
    }

    /// All of the app's secrets, and then the caller's that have been used.
    pub(crate) fn known(&self) -> [&[Rc<Secret>]; 2] {
        [&self.declared, &self.inputs]
    }

    /// The secret that `handle` stands for, if the function may use it at all.
    pub(crate) fn resolve(&mut self, handle: &[u8]) -> Result<Rc<Secret>> {
        let has_handle = |secret: &&Rc<Secret>| secret.handle.as_bytes() == handle;
        if let Some(secret) = self.granted().chain(&self.inputs).find(has_handle) {
            return Ok(secret.clone());
        }
        if let Some(secret) = self.declared.iter().find(has_handle) {
            return Err(secret.refuse(format_args!("is not among those of {}", self.function)));
        }
        if !handle.starts_with(INPUT) {
            return Err(Refusal::forbidden("a handle is not one of this app's"));
        }
        if self.inputs.len() >= MAX_INPUTS {
            let cause = format_args!("a request can use {MAX_INPUTS} secrets of its caller's");
            return Err(Refusal::forbidden(cause));
        }
        let foreign = || Refusal::forbidden("a handle is not one of this request's");
        let secret = Rc::new(self.open_input(handle).ok_or_else(foreign)?);
        self.inputs.push(secret.clone());
        Ok(secret)
    }

    fn open_input(&self, handle: &[u8]) -> Option<Secret> {
        let mut sealed = hex::decode(handle.get(INPUT.len() + LENGTH_DIGITS..)?).ok()?;
        let (nonce, sealed) = sealed.split_first_chunk_mut::<NONCE_LEN>()?;
        let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &self.input_key).ok()?);
        let plain = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed);
        let mut secret: Secret = serde_json::from_slice(plain.ok()?).ok()?;
        secret.name = "of the caller".into();
        secret.handle = str::from_utf8(handle).ok()?.into();
        Some(secret)
    }
}
