//! A request's inputs and its answer. See "The bootstrap's files" in `docs/libos.md`.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};

use crate::failure::Failure;

const FIRST_READ: usize = 4096;
/// A letter and a length.
const ENTRY: usize = 9;
const ID_SIZE: usize = 16;
const MAX_CALLER: usize = 64;

/// An input or a result.
#[derive(Debug, PartialEq)]
pub enum Item {
    Cbor(Vec<u8>),
    Bytes(Vec<u8>),
}

pub type Answer = Result<Item, Failure>;

pub struct Context {
    /// The request's id, in hex.
    pub id: String,
    pub caller: Option<String>,
}

pub enum Request {
    Trial,
    Call(Vec<Item>, Context),
}

pub struct Exchange {
    request: File,
    context: File,
}

impl Exchange {
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            request: File::options()
                .read(true)
                .write(true)
                .open("/dev/wallet/request")?,
            context: File::open("/dev/wallet/context")?,
        })
    }

    /// The first call seals the function's snapshot, and returns in a trustlet.
    pub fn receive(&mut self) -> io::Result<Request> {
        let inputs = match &read(&mut self.request, FIRST_READ)?[..] {
            b"t" => return Ok(Request::Trial),
            [0, item @ ..] => vec![Item::Cbor(item.into())],
            list => {
                let entries = list.as_chunks::<ENTRY>().0.iter();
                let inputs = entries.map(|[kind, length @ ..]| {
                    let data = read(&mut self.request, usize::from_le_bytes(*length))?;
                    Ok(match kind {
                        b'c' => Item::Cbor(data),
                        _ => Item::Bytes(data),
                    })
                });
                inputs.collect::<io::Result<_>>()?
            }
        };
        Ok(Request::Call(inputs, self.context()?))
    }

    pub fn context(&mut self) -> io::Result<Context> {
        let data = read(&mut self.context, ID_SIZE + MAX_CALLER)?;
        let (id, caller) = data.split_at(ID_SIZE);
        Ok(Context {
            id: hex::encode(id),
            caller: (!caller.is_empty()).then(|| String::from_utf8_lossy(caller).into()),
        })
    }

    /// Makes the next answer go nowhere.
    pub fn rehearse(&mut self) -> io::Result<()> {
        self.request.write_all(b"w")
    }

    /// Returns after a rehearsal, or at the next request if the function keeps its state.
    pub fn end(&mut self, answer: &Answer) -> io::Result<()> {
        let (letter, data) = match answer {
            Ok(Item::Cbor(data)) => (b"c", data),
            Ok(Item::Bytes(data)) => (b"b", data),
            Err(failure) => (b"e", &failure.to_bytes()),
        };
        let parts = [IoSlice::new(letter), IoSlice::new(data)];
        self.request.write_vectored(&parts).map(drop)
    }
}

/// Each read of these files is one whole message.
fn read(file: &mut File, most: usize) -> io::Result<Vec<u8>> {
    let mut data = vec![0; most];
    let length = file.read(&mut data)?;
    data.truncate(length);
    Ok(data)
}
