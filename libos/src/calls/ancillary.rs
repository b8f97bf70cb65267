//! The control messages of `sendmsg` and `recvmsg`, as cmsg(3) lays them out.

use linux_raw_sys::net::*;
use zerocopy::IntoBytes;

use crate::memory::Plain;
use crate::net::{Ancillary, IPV6};
use crate::prelude::*;

/// The most files in one message, as in Linux.
const MAX_RIGHTS: u64 = 253;
/// Linux's limit is its `optmem_max`.
const MAX_LENGTH: u64 = 128 << 10;
const HEADER: u64 = size_of::<cmsghdr>() as u64;

pub fn read(t: &Thread, address: u64, total: u64) -> Result<Ancillary> {
    ensure(total <= MAX_LENGTH, ENOBUFS)?;
    let mut found = Ancillary::default();
    let mut offset = 0;
    while total.saturating_sub(offset) >= HEADER {
        let start = address.saturating_add(offset);
        let header: cmsghdr = t.read(start)?;
        let length = header.cmsg_len as u64;
        ensure((HEADER..=total - offset).contains(&length), EINVAL)?;
        let data = start + HEADER;
        // -1 asks for the socket's own value.
        let octet = || match (length - HEADER, t.read::<i32>(data)?) {
            (4, value @ -1..=255) => Ok(u8::try_from(value).ok()),
            _ => Err(EINVAL),
        };
        match (header.cmsg_level as u32, header.cmsg_type as u32) {
            (SOL_SOCKET, SCM_RIGHTS) => {
                let count = (length - HEADER) / 4;
                ensure(count + found.rights.len() as u64 <= MAX_RIGHTS, EINVAL)?;
                for index in 0..count {
                    let fd = t.read_nth(data, index)?;
                    found.rights.push(t.process.files.get(fd)?);
                }
            }
            (IPV6, IPV6_HOPLIMIT) => found.hop_limit = octet()?,
            (IPV6, IPV6_TCLASS) => found.class = octet()?,
            _ => return Err(EINVAL),
        }
        offset += length.next_multiple_of(8);
    }
    Ok(found)
}

/// What fits of some control messages in a program's buffer.
pub struct Encoded {
    pub bytes: Vec<u8>,
    /// Whether anything was left out.
    pub cut: bool,
    room: usize,
}

impl Encoded {
    /// Gives descriptors to the files that fit. `flags` may hold `O_CLOEXEC`.
    pub fn new(t: &Thread, ancillary: &Ancillary, room: u64, flags: u32) -> Self {
        let fitting = room.saturating_sub(HEADER) as usize / 4;
        let files = ancillary.rights.iter().take(fitting);
        let fds: Vec<_> = files
            .map_while(|file| Some(t.process.install(file.clone(), flags).ok()? as i32))
            .collect();
        let mut encoded = Self {
            bytes: Vec::new(),
            cut: fds.len() < ancillary.rights.len(),
            room: room as usize,
        };
        if !fds.is_empty() {
            encoded.add(SOL_SOCKET, SCM_RIGHTS, fds.as_bytes());
        }
        for (kind, octet) in [
            (IPV6_HOPLIMIT, ancillary.hop_limit),
            (IPV6_TCLASS, ancillary.class),
        ] {
            if let Some(octet) = octet {
                encoded.add(IPV6, kind, &i32::from(octet).to_le_bytes());
            }
        }
        encoded
    }

    fn add(&mut self, level: u32, kind: u32, data: &[u8]) {
        let (start, whole) = (self.bytes.len(), HEADER as usize + data.len());
        let length = whole.min(self.room - start);
        self.cut |= length < whole;
        if let Some(fitting) = length.checked_sub(HEADER as usize) {
            let header = cmsghdr {
                cmsg_len: length,
                cmsg_level: level as i32,
                cmsg_type: kind as i32,
            };
            self.bytes.extend(header.bytes());
            self.bytes.extend(&data[..fitting]);
            let end = self.room.min(start + whole.next_multiple_of(8));
            self.bytes.resize(end, 0);
        }
    }
}
