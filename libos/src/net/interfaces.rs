//! The network interfaces, as the C library asks for them by netlink and by `ioctl`.

use core::net::{Ipv4Addr, Ipv6Addr};

use linux_raw_sys::ioctl::*;
use linux_raw_sys::net::{AF_INET, AF_INET6, net_device_flags as flag, sockaddr_in};
use linux_raw_sys::netlink::*;

use super::{Address, OUTWARD};
use crate::memory::Plain;
use crate::prelude::*;

/// The netlink address of every socket of a program.
pub const PORT: u32 = 1;

/// The room for the name that a `struct ifreq` starts with, and the size of the whole.
const NAME: usize = 16;
const REQUEST: usize = 40;
const SIOCETHTOOL: u32 = 0x8946;
const RUNNING: u32 = flag::IFF_UP as u32 | flag::IFF_RUNNING as u32;
const ARPHRD_ETHER: u32 = 1;
const ARPHRD_LOOPBACK: u32 = 772;

struct Interface {
    index: u32,
    name: &'static [u8],
    hardware: u32,
    flags: u32,
    mtu: u32,
    ip: Ipv4Addr,
    prefix: u32,
}

const INTERFACES: [Interface; 2] = [
    Interface {
        index: 1,
        name: b"lo\0",
        hardware: ARPHRD_LOOPBACK,
        flags: RUNNING | flag::IFF_LOOPBACK as u32,
        mtu: 65536,
        ip: Ipv4Addr::LOCALHOST,
        prefix: 8,
    },
    Interface {
        index: 2,
        name: b"eth0\0",
        hardware: ARPHRD_ETHER,
        flags: RUNNING,
        mtu: 1500,
        ip: OUTWARD,
        prefix: 32,
    },
];

/// The length of a message or attribute counts its header but not its padding.
fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [[4 + value.len() as u16, kind].bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// A `struct ifinfomsg` and its attributes.
fn link(interface: Interface) -> Vec<u8> {
    let header = [
        interface.hardware << 16,
        interface.index,
        interface.flags,
        0,
    ];
    [
        header.bytes(),
        &attribute(IFLA_IFNAME as u16, interface.name),
        &attribute(IFLA_MTU as u16, interface.mtu.bytes()),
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
        asked if asked == RTM_GETLINK as u16 => (RTM_NEWLINK as u32, INTERFACES.map(link).to_vec()),
        asked if asked == RTM_GETADDR as u16 => (
            RTM_NEWADDR as u32,
            INTERFACES
                .map(|one| address(one.index, AF_INET, &one.ip.octets(), one.prefix))
                .into_iter()
                .chain([address(1, AF_INET6, &Ipv6Addr::LOCALHOST.octets(), 128)])
                .collect(),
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

/// A `struct sockaddr_in`.
fn socket_address(ip: Ipv4Addr) -> Vec<u8> {
    Address::Inet((ip, 0).into()).encode(AF_INET)
}

/// Fills in the `struct ifconf` at `address`, or says how much room that would take.
fn list(t: &Thread, address: u64) -> Result {
    let (room, to): (i32, u64) = (t.read(address)?, t.read_nth(address, 1)?);
    let mut length = 0;
    for interface in &INTERFACES {
        let mut entry = [0; REQUEST];
        entry[..interface.name.len()].copy_from_slice(interface.name);
        entry[NAME..][..size_of::<sockaddr_in>()].copy_from_slice(&socket_address(interface.ip));
        if to == 0 || length + entry.len() as i32 <= room {
            if to != 0 {
                t.write(to.saturating_add(length as u64), entry)?;
            }
            length += entry.len() as i32;
        }
    }
    t.write(address, length)
}

/// Answers a question about the interface that the `struct ifreq` at `address` names.
pub fn control(t: &Thread, request: u32, address: u64) -> Result {
    let value = address.saturating_add(NAME as u64);
    let named = || {
        let given: [u8; NAME] = t.read(address)?;
        INTERFACES
            .iter()
            .find(|one| given.starts_with(one.name))
            .ok_or(ENODEV)
    };
    let answer = match request {
        SIOCGIFCONF => return list(t, address),
        SIOCGIFNAME => {
            let given: u32 = t.read(value)?;
            let found = INTERFACES
                .iter()
                .find(|one| one.index == given)
                .ok_or(ENODEV)?;
            return t.memory().write_bytes(address, found.name).map(|()| 0);
        }
        SIOCGIFINDEX => named()?.index.bytes().into(),
        SIOCGIFFLAGS => (named()?.flags as u16).bytes().into(),
        SIOCGIFMTU => named()?.mtu.bytes().into(),
        SIOCGIFMETRIC | SIOCGIFTXQLEN => named().map(|_| vec![0; 4])?,
        SIOCGIFADDR | SIOCGIFDSTADDR => socket_address(named()?.ip),
        SIOCGIFBRDADDR => named().map(|_| socket_address(Ipv4Addr::UNSPECIFIED))?,
        SIOCGIFNETMASK => socket_address((u32::MAX << (32 - named()?.prefix)).into()),
        SIOCGIFHWADDR => [named()?.hardware, 0].bytes().into(),
        // No driver is there to ask.
        SIOCETHTOOL => return named().and(Err(EOPNOTSUPP)),
        _ => return Err(ENOTTY),
    };
    t.memory().write_bytes(value, &answer).map(|()| 0)
}
