//! The network interfaces, as the C library asks for them by netlink and by `ioctl`.

use core::net::{Ipv4Addr, Ipv6Addr};

use linux_raw_sys::ioctl::{SIOCGIFINDEX, SIOCGIFNAME};
use linux_raw_sys::net::{AF_INET, AF_INET6, net_device_flags as flag};
use linux_raw_sys::netlink::*;

use super::OUTWARD;
use crate::memory::Plain;
use crate::prelude::*;

/// The netlink address of every socket of a program.
pub const PORT: u32 = 1;

/// From index 1 on.
const NAMES: [&[u8]; 2] = [b"lo\0", b"eth0\0"];
const RUNNING: u32 = flag::IFF_UP as u32 | flag::IFF_RUNNING as u32;
const ARPHRD_ETHER: u32 = 1;
const ARPHRD_LOOPBACK: u32 = 772;

/// The length of a message or attribute counts its header but not its padding.
fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [[4 + value.len() as u16, kind].bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// A `struct ifinfomsg` and its attributes.
fn link(index: u32, name: &[u8], hardware: u32, flags: u32) -> Vec<u8> {
    let header = [hardware << 16, index, RUNNING | flags, 0];
    [
        header.bytes(),
        &attribute(IFLA_IFNAME as u16, name),
        &attribute(IFLA_ADDRESS as u16, &[0; 6]),
    ]
    .concat()
}

/// A `struct ifaddrmsg` and its attribute.
fn address(index: u32, family: u32, octets: &[u8], prefix: u32) -> Vec<u8> {
    [
        [prefix << 8 | family, index].bytes(),
        &attribute(IFA_ADDRESS as u16, octets),
    ]
    .concat()
}

/// The reply to `request`, as one datagram.
pub fn answer(request: &[u8]) -> Result<Vec<u8>> {
    let mut header = [0_u32; 4];
    header
        .bytes_mut()
        .copy_from_slice(request.get(..size_of::<nlmsghdr>()).ok_or(EINVAL)?);
    let [_, asked, sequence, _] = header;
    let (kind, bodies) = match asked as u16 {
        asked if asked == RTM_GETLINK as u16 => (
            RTM_NEWLINK as u32,
            vec![
                link(1, NAMES[0], ARPHRD_LOOPBACK, flag::IFF_LOOPBACK as u32),
                link(2, NAMES[1], ARPHRD_ETHER, 0),
            ],
        ),
        asked if asked == RTM_GETADDR as u16 => (
            RTM_NEWADDR as u32,
            vec![
                address(1, AF_INET, &Ipv4Addr::LOCALHOST.octets(), 8),
                address(1, AF_INET6, &Ipv6Addr::LOCALHOST.octets(), 128),
                address(2, AF_INET, &OUTWARD.octets(), 32),
            ],
        ),
        _ => return Err(EOPNOTSUPP),
    };
    let messages = bodies
        .into_iter()
        .map(|body| (kind, body))
        .chain([(NLMSG_DONE, vec![0; 4])]);
    let frame = |(kind, body): (u32, Vec<u8>)| {
        let length = (size_of::<nlmsghdr>() + body.len()) as u32;
        [
            [length, NLM_F_MULTI << 16 | kind, sequence, PORT].bytes(),
            &body,
        ]
        .concat()
    };
    Ok(messages.flat_map(frame).collect())
}

/// Gives the index of a name, or the reverse, in the `struct ifreq` at `address`.
pub fn control(t: &Thread, request: u32, address: u64) -> Result {
    const INDEX: u64 = 4;
    let mut all = (1..).zip(NAMES);
    match request {
        SIOCGIFINDEX => {
            let given: [u8; 16] = t.read(address)?;
            let (index, _) = all
                .find(|(_, name)| given.starts_with(name))
                .ok_or(ENODEV)?;
            t.write_nth::<u32>(address, INDEX, index)
        }
        SIOCGIFNAME => {
            let given: u32 = t.read_nth(address, INDEX)?;
            let (_, name) = all.find(|(index, _)| *index == given).ok_or(ENODEV)?;
            t.memory().write_bytes(address, name).map(|()| 0)
        }
        _ => Err(ENOTTY),
    }
}
