//! The hosts and ports that a policy lets a function reach.

use alloc::{string::String, sync::Arc};
use core::net::Ipv4Addr;

/// Well-formed `host:port` patterns, each followed by a space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Network(Arc<str>);

impl Network {
    /// Gives `None` if any pattern is missing or malformed.
    pub fn new<'a>(patterns: impl Iterator<Item = Option<&'a str>>) -> Option<Self> {
        let mut text = String::new();
        for pattern in patterns {
            text.push_str(pattern.filter(|pattern| is_pattern(pattern))?);
            text.push(' ');
        }
        Some(Self(text.into()))
    }

    /// What this counts against [`crate::limits::NETWORK`].
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Whether a pattern has `host` with `port`, or with any port if none is given.
    pub fn allows(&self, host: &[u8], port: Option<u16>) -> bool {
        let mut buffer = [0; 253];
        let Some(host) = lower_case(host, &mut buffer) else {
            return false;
        };
        let named = is_name(host);
        if !(named || is_address(host)) || port == Some(0) {
            return false;
        }
        let mut patterns = self
            .0
            .split(' ')
            .filter_map(|pattern| pattern.split_once(':'));
        patterns.any(|(hosts, ports)| {
            let has_host = match hosts.strip_prefix('*') {
                Some("") => true,
                Some(suffix) => named && host.ends_with(suffix),
                None => hosts == host,
            };
            has_host && (ports == "*" || port.is_none() || ports.parse().ok() == port)
        })
    }
}

fn lower_case<'a>(host: &[u8], buffer: &'a mut [u8]) -> Option<&'a str> {
    let copy = buffer.get_mut(..host.len())?;
    copy.copy_from_slice(host);
    copy.make_ascii_lowercase();
    str::from_utf8(copy).ok()
}

fn is_pattern(pattern: &str) -> bool {
    pattern.split_once(':').is_some_and(|(host, port)| {
        let is_port = !port.starts_with(['0', '+']) && port.parse::<u16>().is_ok();
        let name = host.strip_prefix("*.").unwrap_or(host);
        (host == "*" || is_name(name) || is_address(host)) && (port == "*" || is_port)
    })
}

fn is_address(host: &str) -> bool {
    host.parse::<Ipv4Addr>().is_ok()
}

/// The last label starts with a letter, as resolvers read `0x7f.1` and the like as addresses.
fn is_name(host: &str) -> bool {
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    let is_label = |label: &str| (1..=63).contains(&label.len()) && label.bytes().all(allowed);
    let last = host.rsplit('.').next().unwrap_or_default();
    host.len() <= 253
        && host.split('.').all(is_label)
        && last.starts_with(|first: char| first.is_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn network(patterns: &[&str]) -> Option<Network> {
        Network::new(patterns.iter().copied().map(Some))
    }

    #[test]
    fn patterns_are_judged_as_the_vectors_say() {
        let lines = include_str!("../../../tests/vectors/patterns.txt").lines();
        for line in lines.filter(|line| !line.starts_with('#')) {
            let (verdict, pattern) = line.split_once('|').unwrap();
            assert_eq!(
                network(&[pattern]).is_some(),
                verdict == "good",
                "{pattern:?}"
            );
        }
    }

    #[test]
    fn only_what_is_listed_is_allowed() {
        let network = network(&["a.org:443", "*.b.org:*", "10.0.0.1:53"]).unwrap();
        for (host, port, allowed) in [
            ("a.org", Some(443), true),
            ("A.Org", None, true),
            ("a.org", Some(80), false),
            ("x.a.org", None, false),
            ("a.org.evil.com", None, false),
            ("x.y.b.org", Some(1), true),
            ("x.b.org", Some(0), false),
            ("b.org", None, false),
            ("xb.org", None, false),
            (".b.org", None, false),
            ("evil.com\0.b.org", None, false),
            ("evil.com/.b.org", None, false),
            ("10.0.0.1", Some(53), true),
            ("10.0.0.1", Some(443), false),
            ("10.0.0.10", None, false),
        ] {
            assert_eq!(
                network.allows(host.as_bytes(), port),
                allowed,
                "{host:?} {port:?}"
            );
        }
    }

    #[test]
    fn even_a_wildcard_allows_only_well_formed_hosts() {
        let (all, none) = (network(&["*:*"]).unwrap(), network(&[]).unwrap());
        for host in [&b"a"[..], b"10.0.0.1"] {
            assert!(all.allows(host, Some(1)) && !none.allows(host, None));
        }
        let long = [&b"a.".repeat(126)[..], b"aa"].concat();
        for host in [
            &b""[..],
            b"*",
            b"a.",
            b"a b",
            b"\xff",
            b"0x7f.1",
            b"010.0.0.1",
            b"::1",
            &long,
        ] {
            assert!(!all.allows(host, None), "{host:?}");
        }
    }
}
