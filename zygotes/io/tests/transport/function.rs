//! A scripted function, which makes the relay requests that the LibOS would.

use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;

use rustls::version::TLS13;
use rustls::{ClientConfig, ClientConnection, ServerConfig};
use serde_json::json;
use wallet_abi::io::{Header, Kind};
use wallet_io::{Answer, App, Errno, Server, Vault};
use zerocopy::{FromBytes, IntoBytes};

use crate::guest::{Network, POLLOUT, Peer, PollEntry};
use crate::pki::Authority;

/// The one host of the one secret, and a host that it is not for.
pub const API: &str = "api.example.com";
pub const OTHER: &str = "other.example.com";
pub const HANDLE: &str = "wallet-secret-00112233445566778899aabbccddeeff";
pub const VALUE: &str = "the-value-of-the-secret";
pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const SECOND: u64 = 1_000_000_000;

pub fn request(host: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: {host}\r\nAuthorization: {HANDLE}\r\n\r\n")
}

pub struct World {
    server: Server<Network>,
    /// What the function trusts, and what the I/O trustlet does.
    pub app: Authority,
    pub root: Authority,
}

impl World {
    /// [`API`] and [`OTHER`] have honest servers.
    pub fn new() -> Self {
        let (app, root) = (
            Authority::new("Wallet I/O trustlet"),
            Authority::new("Root"),
        );
        let file = json!({
            "version": 2,
            "authority": {"certificate": app.certificate(), "key": app.key()},
            "hosts": [API],
            "grants": {"f": ["KEY"]},
        });
        let secrets = json!([{
            "name": "KEY", "handle": HANDLE, "value": VALUE, "hosts": [format!("{API}:443")],
            "operations": ["header"], "headers": [],
        }]);
        // The function's name with its padding, and a key of zeros.
        let briefing = format!("{:\0<96}{secrets}", "f");
        let parsed = App::parse(file.to_string().as_bytes(), root.certificate().as_bytes());
        let vault = Vault::new(parsed.unwrap(), briefing.as_bytes()).unwrap();
        let mut network = Network::default();
        for host in [API, OTHER] {
            network.hosts.insert(host.into(), Some(root.server(host)));
        }
        let server = Server::new(vault, network);
        Self { server, app, root }
    }

    pub fn network(&mut self) -> &mut Network {
        self.server.guest()
    }

    pub fn peer(&mut self, socket: u32) -> &mut Peer {
        self.network().open.get_mut(&socket).unwrap()
    }

    /// From now on, the guest leads `host` here.
    pub fn route(&mut self, host: &str, server: Option<Arc<ServerConfig>>) {
        self.network().hosts.insert(host.into(), server);
    }

    pub fn ask_raw(&mut self, header: Header, data: &[u8]) -> Answer {
        let answer = self.server.answer(header, data);
        let (result, data) = i64::read_from_prefix(&answer).unwrap();
        match u64::try_from(result) {
            Ok(result) => Ok((result, data.into())),
            Err(_) => Err(Errno((-result).try_into().unwrap())),
        }
    }

    pub fn ask(&mut self, kind: Kind, socket: u32, argument: u64, data: &[u8]) -> Answer {
        let kind = kind as u32;
        let header = Header {
            kind,
            socket,
            argument,
        };
        self.ask_raw(header, data)
    }

    /// The events of each socket, given those wanted.
    pub fn poll(&mut self, sockets: &[(u32, u16)]) -> Vec<u16> {
        let entry = |&(socket, wanted)| PollEntry {
            socket,
            wanted,
            found: 0,
        };
        let entries: Vec<_> = sockets.iter().map(entry).collect();
        let answer = self.ask(Kind::Poll, 0, SECOND, entries.as_bytes());
        let (_, list) = answer.unwrap_or_default();
        let found = |entry: &[u8; 8]| PollEntry::read_from_bytes(entry).unwrap().found;
        list.as_chunks().0.iter().map(found).collect()
    }

    pub fn connect(&mut self, socket: u32, host: &str) {
        (self.ask(Kind::ConnectTcp, socket, 443, host.as_bytes())).unwrap();
        assert_eq!(self.poll(&[(socket, POLLOUT)]), [POLLOUT]);
        assert_eq!(self.ask(Kind::Error, socket, 0, &[]), Ok((0, vec![])));
    }

    /// Sends until the socket stays full, and says how much it took.
    pub fn send(&mut self, socket: u32, bytes: &[u8]) -> Result<usize, Errno> {
        let (mut sent, mut stalls) = (0, 0);
        let segment = self.network().segment.unwrap_or(128 << 10);
        while sent < bytes.len() && stalls < 1000 {
            let piece = &bytes[sent..bytes.len().min(sent + segment)];
            match self.ask(Kind::Send, socket, 0, piece) {
                Ok((count, _)) => (sent, stalls) = (sent + piece.len().min(count as usize), 0),
                Err(Errno::AGAIN) => {
                    self.poll(&[(socket, POLLOUT)]);
                    stalls += 1;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(sent)
    }

    pub fn receive(&mut self, socket: u32) -> Result<Vec<u8>, Errno> {
        let most = self.network().segment.unwrap_or(128 << 10);
        let answer = self.ask(Kind::Receive, socket, most as u64, SECOND.as_bytes());
        Ok(answer?.1)
    }

    /// A client that has sent nothing yet.
    pub fn client(&self, socket: u32, name: &str, config: ClientConfig) -> Client {
        let name = name.to_owned().try_into().unwrap();
        let mut tls = ClientConnection::new(Arc::new(config), name).unwrap();
        tls.set_buffer_limit(None);
        let unsent = Vec::new();
        Client {
            socket,
            tls,
            unsent,
        }
    }

    /// A connection whose handshake the function has finished.
    pub fn open(&mut self, socket: u32, host: &str) -> Client {
        self.connect(socket, host);
        let mut config = self.app.client(&TLS13);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let mut client = self.client(socket, host, config);
        client.shake_hands(self);
        client
    }
}

pub struct Client {
    socket: u32,
    pub tls: ClientConnection,
    /// What the socket has not taken.
    pub unsent: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    NotYet,
    Clean,
    Truncated,
    Failed(Errno),
}

impl Client {
    pub fn shake_hands(&mut self, world: &mut World) {
        while self.tls.is_handshaking() {
            self.flush(world).unwrap();
            let bytes = world.receive(self.socket).unwrap();
            assert!(!bytes.is_empty());
            self.take(&bytes, &mut Vec::new());
        }
        self.flush(world).unwrap();
    }

    pub fn send(&mut self, world: &mut World, plain: impl AsRef<[u8]>) {
        self.tls.writer().write_all(plain.as_ref()).unwrap();
        self.flush(world).unwrap();
    }

    pub fn flush(&mut self, world: &mut World) -> Result<(), Errno> {
        while self.tls.wants_write() {
            self.tls.write_tls(&mut self.unsent).unwrap();
        }
        let sent = world.send(self.socket, &self.unsent)?;
        self.unsent.drain(..sent);
        Ok(())
    }

    /// All that comes until nothing more does.
    pub fn read(&mut self, world: &mut World) -> (String, Ending) {
        let (mut plain, mut stalls) = (Vec::new(), 0);
        let ending = loop {
            match world.receive(self.socket) {
                Ok(bytes) if bytes.is_empty() => break Ending::Truncated,
                Ok(bytes) if self.take(&bytes, &mut plain) => break Ending::Clean,
                Ok(_) => stalls = 0,
                Err(Errno::AGAIN) if stalls < 100 => stalls += 1,
                Err(Errno::AGAIN) => break Ending::NotYet,
                Err(error) => break Ending::Failed(error),
            }
        };
        (String::from_utf8(plain).unwrap(), ending)
    }

    /// Says whether the peer has closed.
    fn take(&mut self, mut bytes: &[u8], plain: &mut Vec<u8>) -> bool {
        while !bytes.is_empty() {
            self.tls.read_tls(&mut bytes).unwrap();
            self.tls.process_new_packets().unwrap();
            match self.tls.reader().read_to_end(plain) {
                Ok(_) => return true,
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
        }
        false
    }
}
