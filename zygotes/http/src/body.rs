//! Where the body of an HTTP/1 message ends, and its bytes without the chunks' framing.

use httparse::Status;
use memchr::memchr;

/// The longest line of a chunk's size or a trailer.
const MAX_LINE: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

impl Framing {
    /// Appends a piece of a body that is framed so. Trailers are not passed on.
    pub fn write(self, piece: &[u8], last: bool, out: &mut Vec<u8>) {
        if self != Self::Chunked {
            return out.extend(piece);
        }
        if !piece.is_empty() {
            out.extend(format!("{:x}\r\n", piece.len()).as_bytes());
            out.extend(piece);
            out.extend(b"\r\n");
        }
        if last {
            out.extend(b"0\r\n\r\n");
        }
    }
}

pub struct Decoder {
    pub framing: Framing,
    state: State,
    max_line: usize,
    /// Their lines so far, if they are kept.
    pub trailers: Option<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Data { left: u64 },
    ChunkEnd,
    ChunkSize,
    Trailers,
    Done,
}

impl Decoder {
    pub fn new(framing: Framing) -> Self {
        let state = match framing {
            Framing::Length(left) => State::Data { left },
            Framing::UntilClose => State::Data { left: u64::MAX },
            Framing::Chunked => State::ChunkSize,
        };
        Self {
            framing,
            state,
            max_line: MAX_LINE,
            trailers: None,
        }
    }

    /// One that keeps up to `most` bytes of trailers.
    pub fn with_trailers(framing: Framing, most: usize) -> Self {
        Self {
            max_line: most,
            trailers: Some(Vec::new()),
            ..Self::new(framing)
        }
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Takes as much of the body as `input` has.
    pub fn take(&mut self, input: &mut Vec<u8>) -> Result<Vec<u8>, &'static str> {
        const MALFORMED: &str = "a chunk of its body is malformed";
        let (mut body, mut rest) = (Vec::new(), input.as_slice());
        while !self.is_done() {
            if let State::Data { left } = self.state {
                let piece;
                (piece, rest) = rest.split_at(left.min(rest.len() as u64) as usize);
                body.extend(piece);
                self.state = match left - piece.len() as u64 {
                    0 if self.framing == Framing::Chunked => State::ChunkEnd,
                    0 => State::Done,
                    left => {
                        self.state = State::Data { left };
                        break;
                    }
                };
                continue;
            }
            let Some(end) = memchr(b'\n', &rest[..rest.len().min(self.max_line)]) else {
                (rest.len() < self.max_line)
                    .then_some(())
                    .ok_or(MALFORMED)?;
                break;
            };
            let line;
            (line, rest) = rest.split_at(end + 1);
            if let (State::Trailers, Some(kept)) = (self.state, &mut self.trailers) {
                kept.extend(line);
                if kept.len() > self.max_line {
                    return Err("its trailers are too long");
                }
            }
            self.state = match (self.state, line) {
                (State::ChunkEnd, b"\r\n") => State::ChunkSize,
                (State::Trailers, b"\r\n") => State::Done,
                (State::Trailers, _) => State::Trailers,
                (State::ChunkSize, [first, ..]) if first.is_ascii_hexdigit() => {
                    match httparse::parse_chunk_size(line) {
                        Ok(Status::Complete((_, 0))) => State::Trailers,
                        Ok(Status::Complete((_, left))) => State::Data { left },
                        _ => return Err(MALFORMED),
                    }
                }
                _ => return Err(MALFORMED),
            };
        }
        input.drain(..input.len() - rest.len());
        Ok(body)
    }
}
