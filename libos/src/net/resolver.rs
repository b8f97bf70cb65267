//! The name server that /etc/resolv.conf points at. It knows IPv4 addresses only (RFC 1035).

use core::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use wallet_libos_pal::io::MAX_NAME;

use super::Address;
use crate::prelude::*;

pub const ADDRESS: Address = Address::Inet(SocketAddr::V4(SocketAddrV4::new(
    Ipv4Addr::new(127, 0, 0, 53),
    53,
)));

const HEADER: usize = 12;
/// Type A and class IN.
const ADDRESS_QUESTION: [u8; 4] = [0, 1, 0, 1];
const SERVER_FAILURE: u8 = 2;
const NO_SUCH_NAME: u8 = 3;

/// The reply to `query`, unless that is malformed.
pub fn answer(query: &[u8], resolve: impl FnOnce(&str) -> Result<Vec<[u8; 4]>>) -> Option<Vec<u8>> {
    let mut rest = query.get(HEADER..)?;
    let mut labels = Vec::new();
    while let (&length @ 1.., after) = rest.split_first()? {
        let (label, after) = after.split_at_checked(length.into())?;
        labels.push(str::from_utf8(label).ok()?);
        rest = after;
    }
    let name = labels.join(".").to_ascii_lowercase();
    let found = match rest.get(1..5)? {
        _ if name.is_empty() || name.len() as u64 > MAX_NAME => Err(ENOENT),
        question if question == ADDRESS_QUESTION => resolve(&name),
        _ => Ok(Vec::new()),
    };
    let (code, addresses) = match found {
        Ok(addresses) => (0, addresses),
        Err(ENOENT | EACCES | ENETUNREACH) => (NO_SUCH_NAME, Vec::new()),
        Err(_) => (SERVER_FAILURE, Vec::new()),
    };
    let mut reply = query[..query.len() - rest.len() + 5].to_vec();
    // A recursive answer to one question.
    reply[2..HEADER].copy_from_slice(&[
        0x81,
        0x80 | code,
        0,
        1,
        0,
        addresses.len() as u8,
        0,
        0,
        0,
        0,
    ]);
    for address in addresses {
        // The question's name by reference, its type and class, a minute to live, and 4 bytes.
        reply.extend(
            [
                &[0xc0, HEADER as u8][..],
                &ADDRESS_QUESTION,
                &[0, 0, 0, 60, 0, 4],
                &address,
            ]
            .concat(),
        );
    }
    Some(reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUERY: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\0\x01A\x04test\0\0\x01\0\x01";

    #[test]
    fn answers_with_the_addresses_of_the_name() {
        let reply = answer(QUERY, |name| {
            ensure(name == "a.test", ENOENT).map(|()| vec![[1, 2, 3, 4]])
        })
        .unwrap();
        assert_eq!(reply[..8], *b"id\x81\x80\0\x01\0\x01");
        assert!(reply.ends_with(&[0, 4, 1, 2, 3, 4]));
        assert_eq!(answer(QUERY, |_| Err(EACCES)).unwrap()[3], 0x83);
    }

    #[test]
    fn a_cut_query_gets_no_reply() {
        assert!((0..QUERY.len()).all(|end| answer(&QUERY[..end], |_| Ok(Vec::new())).is_none()));
    }
}
