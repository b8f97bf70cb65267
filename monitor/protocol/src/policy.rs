//! A provider's policy: which functions may run with an app's data, and within what limits.

use crate::{
    Digest, Error, Inputs, Stage,
    chain::Chain,
    crypto::{PublicKey, hash},
    limits,
    network::Network,
    record::Reader,
    secrets,
};
use alloc::{boxed::Box, sync::Arc, vec, vec::Vec};
use core::fmt;

/// A function's, chain's or caller's name: 1 to 64 of `A-Z a-z 0-9 . _ -`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name([u8; 64]);

impl Default for Name {
    /// The empty name, which no function or caller has.
    fn default() -> Self {
        Self([0; 64])
    }
}

impl Name {
    /// From what [`Self::padded`] gave.
    pub(crate) fn from_padded(padded: [u8; 64]) -> Option<Self> {
        let name = Self::new(Self(padded).as_str()).unwrap_or_default();
        (name.0 == padded).then_some(name)
    }

    pub fn padded(&self) -> &[u8; 64] {
        &self.0
    }

    pub fn new(name: &str) -> Option<Self> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let mut padded = [0; 64];
        padded
            .get_mut(..name.len())?
            .copy_from_slice(name.as_bytes());
        (!name.is_empty() && name.bytes().all(allowed)).then_some(Self(padded))
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0)
            .unwrap_or_default()
            .trim_end_matches('\0')
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// What one run of a function may use. This crate enforces the sizes of a request and of a reply;
/// the monitor's core the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub memory_bytes: u64,
    pub deadline_ms: u64,
    pub request_bytes: u64,
    pub reply_bytes: u64,
    /// What it may hand to another stage.
    pub object_bytes: u64,
    /// Address spaces.
    pub processes: u64,
}

/// What all of an app may use on one monitor. The monitor's core enforces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AppLimits {
    /// Of its snapshots and requests.
    pub memory_bytes: u64,
    /// In progress at once.
    pub requests: u64,
}

/// A function as a policy lists it. Outside this crate, one comes only from a bundle that passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub app: Digest,
    pub name: Name,
    pub zygote: Digest,
    pub measurement: Digest,
    pub limits: Limits,
    pub app_limits: AppLimits,
    /// Whether it may keep state between the calls of one channel. No stage of a chain may.
    pub keep_state: bool,
    /// Whether it may use the app's storage.
    pub storage: bool,
    /// Whether it may run on a started zygote that other apps' functions run on too.
    pub shares_zygote: bool,
    pub(crate) network: Network,
    /// The policy's, if it has secrets.
    pub(crate) authority: Option<Arc<[u8]>>,
    /// The names of the secrets that it reads, with a space after each.
    pub(crate) readable: Arc<str>,
    /// The digest of their values, if it reads any.
    pub(crate) values: Option<Digest>,
}

impl Function {
    /// Whether it has handles of secrets, and so does its I/O through the app's I/O trustlet.
    pub fn has_secrets(&self) -> bool {
        self.authority.is_some()
    }

    /// Whether it may resolve `host`, which can be any bytes. Case is ignored.
    pub fn allows_host(&self, host: &[u8]) -> bool {
        self.network.allows(host, None)
    }

    /// Whether it may connect to `port` of `host`, a name or an address in dotted decimal.
    pub fn allows_destination(&self, host: &[u8], port: u16) -> bool {
        self.network.allows(host, Some(port))
    }
}

/// A [`Function`] without what all of an app's share, as a monitor may hold 32,768 of them.
pub(crate) struct Rule {
    pub name: Name,
    pub zygote: Digest,
    pub measurement: Digest,
    /// Whether a user may call it.
    pub entry: bool,
    pub limits: Limits,
    pub network: Network,
    pub storage: bool,
    pub keep_state: bool,
    pub secrets: bool,
    pub readable: Arc<str>,
    /// Zygotes and measurements that the function once had, whose sealed state it may open.
    pub earlier: Box<[[u8; 96]]>,
}

/// Who may read what functions print, and why they failed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Readers {
    Nobody,
    Provider,
    Caller,
}

pub(crate) struct Policy {
    pub app: Digest,
    pub digest: Digest,
    pub signer: PublicKey,
    pub version: u64,
    pub app_key: PublicKey,
    /// The certificate under which the I/O trustlet ends a function's TLS. The monitor never reads it.
    pub authority: Arc<[u8]>,
    /// Whether a caller needs no certificate.
    pub public: bool,
    pub readers: Readers,
    pub shares_zygote: bool,
    pub limits: AppLimits,
    pub rules: Vec<Rule>,
    pub chains: Vec<Chain>,
}

impl Policy {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Reader::parse(bytes, "wallet/policy/2", 11, |reader| {
            let signer = reader.fixed("signer")?;
            let mut policy = Self {
                app: hash(&[&signer]),
                digest: hash(&[bytes]),
                signer,
                version: positive(reader, "version", u64::MAX)?,
                app_key: reader.fixed("app_key")?,
                authority: (reader.bytes("authority"))
                    .filter(|authority| authority.len() <= limits::AUTHORITY)?
                    .into(),
                public: reader.flag("public")?,
                readers: match reader.text("logs")? {
                    "nobody" => Readers::Nobody,
                    "provider" => Readers::Provider,
                    "caller" => Readers::Caller,
                    _ => return None,
                },
                shares_zygote: reader.flag("share_zygote")?,
                limits: AppLimits {
                    memory_bytes: positive(reader, "memory", u64::MAX)?,
                    requests: positive(reader, "requests", u64::MAX)?,
                },
                rules: Vec::new(),
                chains: Vec::new(),
            };
            let count = usize::try_from(reader.array("functions")?).ok()?;
            (count <= limits::FUNCTIONS).then_some(())?;
            policy.rules.reserve_exact(count);
            let mut room = limits::NETWORK;
            for _ in 0..count {
                let rule = Rule::parse(reader)?;
                policy.rule_named(&rule.name).is_none().then_some(())?;
                room = (room.checked_sub(rule.network.size())?).checked_sub(rule.readable.len())?;
                policy.rules.push(rule);
            }
            policy.parse_chains(reader)?;
            secrets::is_sound(&policy).then_some(policy)
        })
    }

    fn parse_chains(&mut self, reader: &mut Reader) -> Option<()> {
        let count = usize::try_from(reader.array("chains")?).ok()?;
        (count <= limits::CHAINS).then_some(())?;
        self.chains.reserve_exact(count);
        let mut room = limits::ALL_STAGES;
        for _ in 0..count {
            let chain = Chain::parse(reader, &self.rules)?;
            let name = &chain.name;
            (self.rule_named(name).is_none() && self.chain_named(name).is_none()).then_some(())?;
            room = room.checked_sub(chain.stages.len())?;
            self.chains.push(chain);
        }
        Some(())
    }

    /// The stages that a call of `name` runs. A `trial` is of one function, entry point or not.
    pub fn plan(
        &self,
        name: &Name,
        trial: bool,
        values: Option<Digest>,
    ) -> Result<Vec<Stage>, Error> {
        let stage = |rule: &Rule, inputs| Stage {
            function: self.function(rule, values),
            inputs,
        };
        match (self.rule_named(name), self.chain_named(name)) {
            (Some(rule), _) if rule.entry || (trial && name.as_str() != secrets::IO_FUNCTION) => {
                Ok(vec![stage(rule, Inputs::REQUEST)])
            }
            (_, Some(chain)) if chain.entry && !trial => {
                let stages = chain.stages.iter().map(|&(rule, inputs)| {
                    let rule = self.rules.get(usize::from(rule)).ok_or(Error::Internal)?;
                    Ok(stage(rule, inputs))
                });
                stages.collect()
            }
            (None, None) => Err(Error::RequestWrongFunction),
            _ => Err(Error::RequestNotAnEntry),
        }
    }

    fn chain_named(&self, name: &Name) -> Option<&Chain> {
        self.chains.iter().find(|chain| chain.name == *name)
    }

    pub fn rule_named(&self, name: &Name) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.name == *name)
    }

    /// `values` is the digest of the app's readable secrets.
    pub fn function_named(&self, name: &Name, values: Option<Digest>) -> Option<Function> {
        self.rule_named(name)
            .map(|rule| self.function(rule, values))
    }

    /// Whether it lists exactly `function`, whatever values that has read.
    pub fn lists(&self, function: &Function) -> bool {
        self.function_named(&function.name, function.values)
            .as_ref()
            == Some(function)
    }

    fn function(&self, rule: &Rule, values: Option<Digest>) -> Function {
        Function {
            app: self.app,
            name: rule.name,
            zygote: rule.zygote,
            measurement: rule.measurement,
            limits: rule.limits,
            app_limits: self.limits,
            keep_state: rule.keep_state,
            storage: rule.storage,
            shares_zygote: self.shares_zygote,
            network: rule.network.clone(),
            authority: rule.secrets.then(|| self.authority.clone()),
            readable: rule.readable.clone(),
            values: values.filter(|_| !rule.readable.is_empty()),
        }
    }
}

impl Rule {
    fn parse(reader: &mut Reader) -> Option<Self> {
        reader.map(16)?;
        Some(Self {
            name: Name::new(reader.text("name")?)?,
            zygote: reader.fixed("zygote")?,
            measurement: reader.fixed("function")?,
            entry: reader.flag("entry")?,
            limits: Limits {
                memory_bytes: positive(reader, "memory", u64::MAX)?,
                deadline_ms: positive(reader, "deadline", u64::MAX)?,
                request_bytes: positive(reader, "request", limits::BODY)?,
                reply_bytes: positive(reader, "reply", limits::BODY)?,
                object_bytes: positive(reader, "object", limits::BODY)?,
                processes: positive(reader, "processes", limits::PROCESSES)?,
            },
            network: {
                let count = reader.array("network")?;
                (count <= limits::PATTERNS).then_some(())?;
                Network::new((0..count).map(|_| reader.element()))?
            },
            storage: reader.flag("storage")?,
            keep_state: reader.flag("keep_state")?,
            secrets: reader.flag("secrets")?,
            readable: reader.text("readable")?.into(),
            earlier: reader.packed("earlier", limits::EARLIER)?.into(),
        })
    }
}

fn positive(reader: &mut Reader, key: &str, most: u64) -> Option<u64> {
    reader
        .number(key)
        .filter(|value| (1..=most).contains(value))
}
