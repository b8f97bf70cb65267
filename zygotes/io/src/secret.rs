//! A secret, and what it may be used for.

use std::fmt;

use serde::Deserialize;

use crate::refusal::{Refusal, Result};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    Header,
    Url,
    Body,
    Sigv4,
    JwtSign,
    JwtVerify,
    Compare,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Header => "header",
            Self::Url => "url",
            Self::Body => "body",
            Self::Sigv4 => "sigv4",
            Self::JwtSign => "jwt-sign",
            Self::JwtVerify => "jwt-verify",
            Self::Compare => "compare",
        })
    }
}

/// The other end of a connection.
#[derive(Clone)]
pub struct Destination {
    /// In lower case. With `tls`, no byte reaches a server that has no certificate for it.
    pub host: String,
    pub port: u16,
    pub tls: bool,
}

/// It has no `Debug`, so that nothing prints its value.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub handle: String,
    value: String,
    /// Patterns `host:port`.
    hosts: Vec<String>,
    operations: Vec<Operation>,
    /// If there are any, the only headers that it may stand in. In lower case.
    #[serde(default)]
    headers: Vec<String>,
}

impl Secret {
    /// The value, for a use whose result stays with the function.
    pub fn value_for(&self, operation: Operation) -> Result<&str> {
        match self.operations.contains(&operation) {
            true => Ok(&self.value),
            false => Err(self.refuse(format_args!("lacks the operation \"{operation}\""))),
        }
    }

    /// The value, for a use whose result goes to `destination`.
    pub fn value_to(&self, destination: &Destination, operation: Operation) -> Result<&str> {
        let Destination { host, port, tls } = destination;
        if !self.is_for(destination) {
            return Err(self.refuse(format_args!("is not for {host}:{port}")));
        }
        // A signature of one request is all that the guest would see.
        if !tls && operation != Operation::Sigv4 {
            return Err(self.refuse("is never sent without TLS"));
        }
        self.value_for(operation)
    }

    pub fn check_header(&self, name: &str) -> Result<()> {
        let listed = self.headers.iter().any(|it| it.eq_ignore_ascii_case(name));
        match listed || self.headers.is_empty() {
            true => Ok(()),
            false => Err(self.refuse(format_args!("is not for the header {name}"))),
        }
    }

    /// The value, if `destination` can have been sent it. Anyone else could use the search for
    /// echoes to test guesses.
    pub fn known_to(&self, destination: &Destination) -> Option<&str> {
        let sending = [Operation::Header, Operation::Url, Operation::Body];
        let sent = sending.iter().any(|it| self.operations.contains(it));
        (sent && destination.tls && self.is_for(destination)).then_some(&self.value)
    }

    pub fn refuse(&self, problem: impl fmt::Display) -> Refusal {
        Refusal::forbidden(format_args!("the secret {} {problem}", self.name))
    }

    fn is_for(&self, Destination { host, port, .. }: &Destination) -> bool {
        let mut patterns = self.hosts.iter().filter_map(|it| it.split_once(':'));
        patterns.any(|(hosts, ports)| {
            let has_host = match hosts.strip_prefix('*') {
                Some(suffix) => suffix.starts_with('.') && host.ends_with(suffix),
                None => hosts == host,
            };
            has_host && (ports == "*" || ports.parse() == Ok(*port))
        })
    }
}
