//! The variables that a `bootstrap` gets beside the zygote's.

use std::error::Error;
use std::fs::{self, File};
use std::io::{Read, Write};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha384;
use wallet_abi::io::{Header, Kind};
use zerocopy::IntoBytes;

use crate::description::Description;
use crate::server::ADDRESS;

const SYSTEM_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";
const ALL_ROOTS: &str = "/dev/shm/wallet-roots.pem";
/// Where programs look for the certificates to trust.
const TRUST: [&str; 5] = [
    "AWS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
const KEY_SIZE: usize = 32;
const HANDLE_SIZE: usize = 16;

/// Of two with one name, the later counts.
pub type Variables = Vec<(String, String)>;

pub fn of(description: &Description) -> Result<Variables, Box<dyn Error>> {
    let mut variables = Variables::from_iter(description.env.clone());
    variables.push(("AWS_LAMBDA_RUNTIME_API".into(), ADDRESS.into()));
    // A runtime then calls its hooks, wherever the snapshot is taken.
    variables.push(("AWS_LAMBDA_INITIALIZATION_TYPE".into(), "snap-start".into()));
    if let Some(names) = &description.secrets {
        variables.extend(handles(names)?);
    }
    if !description.readable.is_empty() {
        let all = fs::read_to_string("/dev/wallet/readable")?;
        let pairs = all.split('\0').filter_map(|it| it.split_once('='));
        let pairs = pairs.map(|(name, value)| (name.into(), value.into()));
        variables.extend(pairs.filter(|(name, _)| description.readable.contains(name)));
    }
    Ok(variables)
}

/// The handles of the secrets `names`, and what makes TLS trust the I/O trustlet.
fn handles(names: &[String]) -> Result<Variables, Box<dyn Error>> {
    let mut relay = File::options()
        .read(true)
        .write(true)
        .open("/dev/wallet/relay")?;
    let header = Header {
        kind: Kind::Handles as u32,
        ..Header::default()
    };
    relay.write_all(header.as_bytes())?;
    let mut answer = vec![0; 64 << 10];
    let length = relay.read(&mut answer)?;
    let (key, authority) = (answer.get(size_of::<i64>()..length))
        .and_then(|data| data.split_at_checked(KEY_SIZE))
        .ok_or("the I/O trustlet gave no handles")?;

    fs::write(ALL_ROOTS, [authority, &fs::read(SYSTEM_ROOTS)?].concat())?;
    let mut variables = Vec::from(TRUST.map(|name| (name.into(), ALL_ROOTS.into())));
    for name in names {
        let digest = Hmac::<Sha384>::new_from_slice(key)?.chain_update(name);
        let digits = hex::encode(&digest.finalize().into_bytes()[..HANDLE_SIZE]);
        variables.push((name.clone(), format!("wallet-secret-{digits}")));
    }
    Ok(variables)
}
