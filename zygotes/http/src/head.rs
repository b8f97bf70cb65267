//! The heads of HTTP/1 messages (RFC 9112). Each is written anew, so that its receiver cannot read
//! it otherwise than it was read here.

use httparse::Status;

use crate::body::Framing;

const MAX_HEAD: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

fn too_long(most: usize) -> String {
    format!("its head is over {} KiB", most >> 10)
}

#[derive(Default)]
pub struct Headers(pub Vec<(String, Vec<u8>)>);

impl Headers {
    /// The fields in `lines`, which end with an empty one.
    pub fn parse(lines: &[u8]) -> Option<Self> {
        let mut room = [httparse::EMPTY_HEADER; MAX_HEADERS];
        match httparse::parse_headers(lines, &mut room) {
            Ok(Status::Complete((_, parsed))) => Some(Self::from_parsed(parsed)),
            _ => None,
        }
    }

    fn from_parsed(parsed: &[httparse::Header]) -> Self {
        Self(
            parsed
                .iter()
                .map(|it| (it.name.into(), it.value.trim_ascii().into()))
                .collect(),
        )
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named = self
            .0
            .iter()
            .filter(move |it| it.0.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.as_slice())
    }

    pub fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    /// The value of `name`, unless it has none or several.
    pub fn only(&self, name: &str) -> Option<&[u8]> {
        let mut values = self.all(name);
        values.next().filter(|_| values.next().is_none())
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.only(name)
            .is_some_and(|it| it.eq_ignore_ascii_case(value.as_bytes()))
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|it| !it.0.eq_ignore_ascii_case(name));
    }

    pub fn set(&mut self, name: &str, value: impl Into<Vec<u8>>) {
        self.remove(name);
        self.0.push((name.into(), value.into()));
    }

    /// How the body ends, if they say. Any doubt is an error.
    pub fn framing(&self) -> Result<Option<Framing>, &'static str> {
        match (self.has("transfer-encoding"), self.has("content-length")) {
            (false, false) => Ok(None),
            (true, false) if self.is("transfer-encoding", "chunked") => Ok(Some(Framing::Chunked)),
            (false, true) => {
                let digits = self
                    .only("content-length")
                    .filter(|it| it.iter().all(u8::is_ascii_digit));
                let length = digits.and_then(|it| str::from_utf8(it).ok()?.parse().ok());
                Ok(Some(Framing::Length(
                    length.ok_or("its Content-Length is not one number")?,
                )))
            }
            _ => Err("its Transfer-Encoding is not just chunked, or it has a length too"),
        }
    }

    fn after(&self, line: String) -> Vec<u8> {
        let mut head = line.into_bytes();
        for (name, value) in &self.0 {
            head.extend([b"\r\n", name.as_bytes(), b": ", value].concat());
        }
        head.extend(b"\r\n\r\n");
        head
    }
}

pub struct Request {
    pub method: String,
    pub target: String,
    /// 0 for HTTP/1.0, 1 for HTTP/1.1.
    pub version: u8,
    pub headers: Headers,
}

pub enum Unreadable {
    /// It does not even start as a request does.
    NotHttp,
    Malformed(String),
}

impl Request {
    /// Takes the head that `input` starts with, once all of it is there.
    pub fn take(input: &mut Vec<u8>) -> Result<Option<Self>, Unreadable> {
        Self::take_within(input, MAX_HEAD)
    }

    /// As [`Self::take`], for a head of up to `most` bytes.
    pub fn take_within(input: &mut Vec<u8>, most: usize) -> Result<Option<Self>, Unreadable> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        let length = match parsed.parse(&input[..input.len().min(most)]) {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) if input.len() < most => return Ok(None),
            Ok(Status::Partial) => return Err(Unreadable::Malformed(too_long(most))),
            Err(_) if parsed.version.is_none() => return Err(Unreadable::NotHttp),
            Err(error) => return Err(Unreadable::Malformed(error.to_string())),
        };
        let request = Self {
            method: parsed.method.unwrap_or_default().into(),
            target: parsed.path.unwrap_or_default().into(),
            version: parsed.version.unwrap_or_default(),
            headers: Headers::from_parsed(parsed.headers),
        };
        input.drain(..length);
        Ok(Some(request))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let line = format!("{} {} HTTP/1.{}", self.method, self.target, self.version);
        self.headers.after(line)
    }
}

pub struct Response {
    pub version: u8,
    pub status: u16,
    pub reason: String,
    pub headers: Headers,
}

impl Response {
    /// As [`Request::take`].
    pub fn take(input: &mut Vec<u8>) -> Result<Option<Self>, String> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Response::new(&mut headers);
        let length = match parsed.parse(&input[..input.len().min(MAX_HEAD)]) {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) if input.len() < MAX_HEAD => return Ok(None),
            Ok(Status::Partial) => return Err(too_long(MAX_HEAD)),
            Err(error) => return Err(error.to_string()),
        };
        let response = Self {
            version: parsed.version.unwrap_or_default(),
            status: parsed.code.unwrap_or_default(),
            reason: parsed.reason.unwrap_or_default().into(),
            headers: Headers::from_parsed(parsed.headers),
        };
        input.drain(..length);
        Ok(Some(response))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let line = format!("HTTP/1.{} {:03} {}", self.version, self.status, self.reason);
        self.headers.after(line)
    }
}
