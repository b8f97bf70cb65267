//! Plays the monitor's policy and the guest's relay, for one made-up host: this machine's loopback.

use std::collections::BTreeMap;
use std::io::{Error, Result};
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use wallet_abi::io::{Header, Kind};
use zerocopy::{IntoBytes, TryFromBytes};

const HOST: &[u8] = b"harness.test";
/// From the range that RFC 5737 reserves for documentation.
const ADDRESS: [u8; 4] = [192, 0, 2, 1];

#[derive(Default)]
pub struct Relay {
    /// The ports of [`HOST`] that the policy lists.
    pub ports: Vec<u16>,
    /// A folder with the monitor's answer to each request for keys.
    pub keys: Option<PathBuf>,
    /// The socket of a storage service.
    pub storage: Option<PathBuf>,
    sockets: BTreeMap<u32, Result<OwnedFd>>,
}

fn outcome(result: isize) -> i64 {
    if result < 0 {
        -i64::from(Error::last_os_error().raw_os_error().unwrap_or(libc::EIO))
    } else {
        result as i64
    }
}

impl Relay {
    /// As [`Self::serve`], for an import, which only learns what a request would be allowed.
    pub fn serve_import(&mut self, header: Header, data: &[u8]) -> Option<Vec<u8>> {
        let is_listed = |port: &u16| data == HOST && u64::from(*port) == header.argument;
        let is_allowed = match Kind::try_read_from_bytes(header.kind.as_bytes()).ok()? {
            Kind::Readable => return self.serve(header, data),
            Kind::Resolve => data == HOST && !self.ports.is_empty(),
            Kind::ConnectTcp | Kind::ConnectUdp => self.ports.iter().any(is_listed),
            Kind::ConnectStorage | Kind::StorageKey => self.storage.is_some(),
            _ => false,
        };
        is_allowed.then(|| 0_i64.as_bytes().into())
    }

    /// The answer, or nothing if the request is forbidden.
    pub fn serve(&mut self, header: Header, data: &[u8]) -> Option<Vec<u8>> {
        let fd = self.fd(header.socket);
        let port = u16::try_from(header.argument)
            .ok()
            .filter(|port| data == HOST && self.ports.contains(port));
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        let mut reply = Vec::new();
        let result = match Kind::try_read_from_bytes(header.kind.as_bytes()).ok()? {
            Kind::Resolve if data == HOST && !self.ports.is_empty() => {
                reply.extend(ADDRESS);
                4
            }
            Kind::StateKey => {
                let given = self.key(&format!("state-{}", header.argument));
                let epoch_0 = || [&[0; 8][..], &[!header.argument as u8; 32]].concat();
                reply = given.unwrap_or_else(epoch_0);
                0
            }
            Kind::StorageKey => {
                reply = self.key("storage")?;
                0
            }
            Kind::Readable => {
                reply = self.key("readable")?;
                0
            }
            Kind::Cite => {
                self.storage.as_ref()?;
                let digits: String = data.iter().map(|byte| format!("{byte:02x}")).collect();
                eprintln!("cited: {digits}");
                0
            }
            Kind::ConnectStorage => {
                let socket = UnixStream::connect(self.storage.as_ref()?);
                self.sockets
                    .insert(header.socket, socket.map(OwnedFd::from));
                0
            }
            Kind::Resolve => return None,
            Kind::Handles | Kind::Secrets | Kind::Serve | Kind::StartTls => return None,
            Kind::ConnectTcp => {
                let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port?));
                self.sockets
                    .insert(header.socket, socket.map(OwnedFd::from));
                0
            }
            Kind::ConnectUdp => {
                let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
                let connected = socket.connect((Ipv4Addr::LOCALHOST, port?));
                self.sockets
                    .insert(header.socket, connected.map(|()| socket.into()));
                0
            }
            Kind::Send => {
                // SAFETY: the pointer and length are a slice's.

                outcome(unsafe { libc::send(fd, data.as_ptr().cast(), data.len(), flags) })
            }
            Kind::Receive => {
                reply.resize(header.argument as usize, 0);
                // SAFETY: as above.
                let result = outcome(unsafe {
                    libc::recv(fd, reply.as_mut_ptr().cast(), reply.len(), flags)
                });
                reply.truncate(result.max(0) as usize);
                result
            }
            Kind::Shutdown => {
                // SAFETY: touches no memory.

                outcome(unsafe { libc::shutdown(fd, header.argument as i32) } as isize)
            }
            Kind::Close => self.sockets.remove(&header.socket).map(|_| 0)?,
            Kind::Error => self
                .sockets
                .get(&header.socket)?
                .as_ref()
                .err()
                .and_then(Error::raw_os_error)
                .unwrap_or(0)
                .into(),
            Kind::Poll => {
                reply.extend(data);
                self.poll(&mut reply, header.argument)
            }
        };
        Some([result.as_bytes(), &reply].concat())
    }

    pub fn close_all(&mut self) {
        self.sockets.clear();
    }

    fn key(&self, name: &str) -> Option<Vec<u8>> {
        std::fs::read(self.keys.as_ref()?.join(name)).ok()
    }

    fn fd(&self, socket: u32) -> i32 {
        self.sockets
            .get(&socket)
            .and_then(|socket| socket.as_ref().ok())
            .map_or(-1, AsRawFd::as_raw_fd)
    }

    fn poll(&self, list: &mut [u8], nanoseconds: u64) -> i64 {
        let entries = list.as_chunks_mut::<8>().0;
        let translate = |&[a, b, c, d, events, ..]: &[u8; 8]| libc::pollfd {
            fd: self.fd(u32::from_le_bytes([a, b, c, d])),
            events: events.into(),
            revents: 0,
        };
        let mut polled: Vec<_> = entries.iter().map(translate).collect();
        let failed = polled.iter().any(|entry| entry.fd < 0);
        let timeout = if failed {
            0
        } else {
            nanoseconds.div_ceil(1_000_000) as i32
        };
        // SAFETY: the pointer and length are a vector's.
        let count = unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as u64, timeout) };
        for (entry, polled) in entries.iter_mut().zip(polled) {
            entry[6] = if polled.fd < 0 {
                libc::POLLERR
            } else {
                polled.revents
            } as u8;
        }
        outcome(count as isize)
    }
}
