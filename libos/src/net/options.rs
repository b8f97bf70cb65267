//! Socket options. Most are only remembered, since nothing here is lost, delayed or routed.

use linux_raw_sys::net::*;

use super::queue::CAPACITY;
use super::{Socket, State};
use crate::kernel::USER;
use crate::memory::Plain;
use crate::prelude::*;

const TCP: u32 = IPPROTO_TCP as u32;
const UDP: u32 = IPPROTO_UDP as u32;
const IP: u32 = IPPROTO_IP as u32;
pub const IPV6: u32 = IPPROTO_IPV6 as u32;

/// The length of an option that can be set, and the first word of its default value.
fn settable(level: u32, name: u32) -> Result<(usize, u32)> {
    match (level, name) {
        (SOL_SOCKET, SO_RCVTIMEO_OLD | SO_SNDTIMEO_OLD) => Ok((16, 0)),
        (SOL_SOCKET, SO_LINGER) => Ok((8, 0)),
        (SOL_SOCKET, SO_SNDBUF | SO_RCVBUF) => Ok((4, CAPACITY as u32)),
        (IP, IP_TTL) | (IPV6, IPV6_UNICAST_HOPS) => Ok((4, 64)),
        (
            SOL_SOCKET,
            SO_REUSEADDR | SO_REUSEPORT | SO_KEEPALIVE | SO_BROADCAST | SO_OOBINLINE | SO_PRIORITY,
        )
        | (
            TCP,
            TCP_NODELAY | TCP_CORK | TCP_QUICKACK | TCP_KEEPIDLE | TCP_KEEPINTVL | TCP_KEEPCNT,
        )
        | (TCP, TCP_USER_TIMEOUT | TCP_DEFER_ACCEPT | TCP_NOTSENT_LOWAT)
        | (IP, IP_TOS | IP_RECVERR)
        | (IPV6, IPV6_V6ONLY | IPV6_RECVERR | IPV6_TCLASS) => Ok((4, 0)),
        _ => Err(ENOPROTOOPT),
    }
}

impl Socket {
    pub fn set_option(&self, level: u32, name: u32, value: &[u8]) -> Result<()> {
        ensure(level == SOL_SOCKET || self.family != AF_UNIX, EOPNOTSUPP)?;
        let value = value.get(..settable(level, name)?.0).ok_or(EINVAL)?;
        let mut words = [0_u64; 2];
        words.bytes_mut()[..value.len()].copy_from_slice(value);
        self.options.borrow_mut().insert((level, name), words);
        Ok(())
    }

    /// The value that an option was set to, or zeros.
    pub(super) fn stored(&self, level: u32, name: u32) -> [u64; 2] {
        self.options
            .borrow()
            .get(&(level, name))
            .copied()
            .unwrap_or_default()
    }

    pub fn option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        let number = match (level, name) {
            (SOL_SOCKET, SO_TYPE) => self.kind,
            (SOL_SOCKET, SO_DOMAIN) => self.family,
            (SOL_SOCKET, SO_PROTOCOL) => Self::protocol(self.family, self.kind),
            (SOL_SOCKET, SO_ERROR) => self.inbox.error.take().map_or(0, |error| error.0),
            (SOL_SOCKET, SO_ACCEPTCONN) => {
                matches!(*self.state.borrow(), State::Listening(_)).into()
            }
            (SOL_SOCKET, SO_PEERCRED) => {
                return Ok([self.peer_process.get(), USER, USER].bytes().into());
            }
            _ => {
                let (length, default) = settable(level, name)?;
                let words = self.options.borrow().get(&(level, name)).copied();
                return Ok(words.unwrap_or([default.into(), 0]).bytes()[..length].into());
            }
        };
        Ok(number.bytes().into())
    }

    pub fn protocol(family: u32, kind: u32) -> u32 {
        match (family, kind) {
            (AF_UNIX | AF_NETLINK, _) => 0,
            (_, SOCK_STREAM) => TCP,
            _ => UDP,
        }
    }
}
