//! Socket addresses, and their forms as `struct sockaddr`.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use linux_raw_sys::net::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, sockaddr_un};

use crate::prelude::*;

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    /// A path, an abstract name (which starts with a NUL), or empty for none. A path stands for
    /// the inode that it led to; other names have 0.
    Unix {
        name: Vec<u8>,
        inode: u64,
    },
    Inet(SocketAddr),
    /// A netlink port, where 0 is the kernel's.
    Netlink(u32),
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
    bytes
        .get(offset..)
        .and_then(<[u8]>::first_chunk)
        .copied()
        .ok_or(EINVAL)
}

impl Address {
    /// The address of a socket of `family` that is not bound.
    pub fn unbound(family: u32) -> Self {
        match family {
            AF_INET => Self::Inet((Ipv4Addr::UNSPECIFIED, 0).into()),
            AF_INET6 => Self::Inet((Ipv6Addr::UNSPECIFIED, 0).into()),
            AF_NETLINK => Self::Netlink(super::interfaces::PORT),
            _ => Self::Unix {
                name: Vec::new(),
                inode: 0,
            },
        }
    }

    pub fn decode(bytes: &[u8], family: u32) -> Result<Self> {
        let given = u32::from(u16::from_le_bytes(field(bytes, 0)?));
        if family == AF_UNIX {
            ensure(
                given == family && bytes.len() <= size_of::<sockaddr_un>(),
                EINVAL,
            )?;
            let mut name = bytes[2..].to_vec();
            if let Some(end @ 1..) = name.iter().position(|&byte| byte == 0) {
                name.truncate(end);
            }
            return Ok(Self::Unix { name, inode: 0 });
        }
        ensure(given == family, EAFNOSUPPORT)?;
        let ip = match family {
            AF_NETLINK => return Ok(Self::Netlink(u32::from_le_bytes(field(bytes, 4)?))),
            AF_INET => IpAddr::from(field::<4>(bytes, 4)?),
            _ => IpAddr::from(field::<16>(bytes, 8)?),
        };
        Ok(Self::Inet(
            (ip.to_canonical(), u16::from_be_bytes(field(bytes, 2)?)).into(),
        ))
    }

    /// As a socket of `family` shows it.
    pub fn encode(&self, family: u32) -> Vec<u8> {
        let mut bytes = (family as u16).to_le_bytes().to_vec();
        match self {
            Self::Unix { name, .. } => {
                bytes.extend(name);
                bytes.extend(self.path().map(|_| 0));
            }
            Self::Netlink(port) => {
                bytes.extend([&[0; 2][..], &port.to_le_bytes(), &[0; 4]].concat())
            }
            Self::Inet(address) => {
                bytes.extend(address.port().to_be_bytes());
                let long = |ip: Ipv6Addr| [&[0; 4][..], &ip.octets(), &[0; 4]].concat();
                bytes.extend(match address.ip() {
                    IpAddr::V4(ip) if family == AF_INET => [&ip.octets()[..], &[0; 8]].concat(),
                    IpAddr::V4(ip) => long(ip.to_ipv6_mapped()),
                    IpAddr::V6(ip) => long(ip),
                });
            }
        }
        bytes
    }

    /// The path, if it is one.
    pub fn path(&self) -> Option<&[u8]> {
        match self {
            Self::Unix { name, .. } if name.first().is_some_and(|&byte| byte != 0) => Some(name),
            _ => None,
        }
    }

    pub fn is_bound(&self) -> bool {
        match self {
            Self::Unix { name, .. } => !name.is_empty(),
            Self::Inet(address) => address.port() != 0,
            Self::Netlink(_) => true,
        }
    }

    /// Whether it lies within the trustlet.
    pub fn is_local(&self) -> bool {
        !matches!(self, Self::Inet(a) if !a.ip().is_loopback() && !a.ip().is_unspecified())
    }

    /// The same, with loopback in place of "any address".
    pub fn concrete(mut self) -> Self {
        if let Self::Inet(address) = &mut self
            && address.ip().is_unspecified()
        {
            let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
            address.set_ip(if address.is_ipv4() { v4 } else { v6 });
        }
        self
    }

    /// Whether a socket bound to this gets what is sent to `target`. If `dual`, IPv6's "any
    /// address" takes in IPv4.
    pub fn covers(&self, target: &Self, dual: bool) -> bool {
        match (self, target) {
            (Self::Inet(own), Self::Inet(target)) => {
                let family = own.is_ipv4() == target.is_ipv4() || (dual && own.is_ipv6());
                own.port() == target.port()
                    && (own.ip() == target.ip() || (own.ip().is_unspecified() && family))
            }
            (
                Self::Unix {
                    inode: own @ 1.., ..
                },
                Self::Unix { inode, .. },
            ) => own == inode,
            _ => self == target,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inet(text: &str) -> Address {
        Address::Inet(text.parse().unwrap())
    }

    #[test]
    fn addresses_survive_encoding_and_cut_ones_are_refused() {
        let unix = |name: &[u8]| Address::Unix {
            name: name.into(),
            inode: 0,
        };
        for (address, family) in [
            (inet("127.0.0.1:80"), AF_INET),
            (inet("127.0.0.1:80"), AF_INET6),
            (inet("[::1]:443"), AF_INET6),
            (unix(b"/tmp/s"), AF_UNIX),
            (unix(b"\0a\0b"), AF_UNIX),
        ] {
            let bytes = address.encode(family);
            assert_eq!(Address::decode(&bytes, family), Ok(address));
            assert_eq!(Address::decode(&bytes[..1], family), Err(EINVAL));
        }
        assert_eq!(Address::decode(&[2, 0, 0, 80, 127], AF_INET), Err(EINVAL));
    }

    #[test]
    fn any_address_covers_its_own_family() {
        let target = inet("127.0.0.1:80");
        assert!(inet("0.0.0.0:80").covers(&target, false));
        assert!(!inet("0.0.0.0:81").covers(&target, false));
        assert!(inet("[::]:80").covers(&target, true));
        assert!(!inet("[::]:80").covers(&target, false));
        assert!(!inet("0.0.0.0:80").covers(&inet("[::1]:80"), true));
    }
}
