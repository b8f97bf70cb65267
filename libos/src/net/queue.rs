//! What has been sent to a socket and not yet received.

use super::Address;
use crate::file::OpenFile;
use crate::memory::Sink;
use crate::prelude::*;

/// The bytes that a queue holds, and so the longest message: Linux's default.
pub const CAPACITY: usize = 212_992;
const MIN_BUFFER: usize = 2304;
/// What each message counts for besides its bytes, so that empty ones fill a queue too.
const OVERHEAD: usize = 32;

/// What goes along with a message's bytes.
#[derive(Clone, Default)]
pub struct Ancillary {
    pub rights: Vec<Rc<OpenFile>>,
    /// These two are fields of a datagram's IPv6 header.
    pub hop_limit: Option<u8>,
    pub class: Option<u8>,
}

#[derive(Default)]
pub struct Message {
    pub bytes: VecDeque<u8>,
    pub ancillary: Ancillary,
    pub sender: Option<Address>,
}

#[derive(Default)]
pub struct Received {
    pub copied: usize,
    /// More than was copied if a message was cut short.
    pub length: usize,
    pub ancillary: Ancillary,
    pub sender: Option<Address>,
}

#[derive(Default)]
pub struct Queue {
    messages: RefCell<VecDeque<Message>>,
    bytes: Cell<usize>,
    /// What its socket's `SO_RCVBUF` was set to, or 0.
    pub buffer: Cell<u64>,
    /// Whether nothing more will come.
    pub ended: Cell<bool>,
    /// Whether its socket is closed.
    pub abandoned: Cell<bool>,
    /// Whether its TCP connection was reset.
    pub reset: Cell<bool>,
    /// What the socket's next call fails with.
    pub error: Cell<Option<Errno>>,
    pub changes: Cell<u64>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.messages.borrow().is_empty()
    }

    pub fn room(&self) -> usize {
        CAPACITY.saturating_sub(self.bytes.get() + OVERHEAD * self.messages.borrow().len())
    }

    /// How much a connection's sender may add, and how much it could if the queue were empty.
    /// Each end has half of the capacity, which a small `SO_SNDBUF` or `SO_RCVBUF` shrinks.
    pub fn window(&self, send_buffer: u64) -> (usize, usize) {
        // Linux doubles what it is given, too.
        let half = |given| match given {
            0 => CAPACITY / 2,
            _ => (2 * given as usize).clamp(MIN_BUFFER, CAPACITY / 2),
        };
        let whole = half(send_buffer) + half(self.buffer.get());
        (self.room().saturating_sub(CAPACITY - whole), whole)
    }

    /// The bytes of the first message, or of all.
    pub fn available(&self, whole_messages: bool) -> usize {
        let first = self
            .messages
            .borrow()
            .front()
            .map_or(0, |message| message.bytes.len());
        if whole_messages {
            first
        } else {
            self.bytes.get()
        }
    }

    pub fn changed(&self) {
        self.changes.update(|changes| changes + 1);
    }

    pub fn push(&self, message: Message) {
        self.bytes.update(|bytes| bytes + message.bytes.len());
        self.messages.borrow_mut().push_back(message);
        self.changed();
    }

    pub fn end(&self) {
        self.ended.set(true);
        self.changed();
    }

    pub fn abandon(&self) {
        self.abandoned.set(true);
        self.bytes.set(0);
        self.messages.take();
        self.end();
    }

    /// Takes one message, or bytes up to the end of the first message that carries files.
    pub fn receive(&self, to: &mut dyn Sink, whole_messages: bool, peek: bool) -> Result<Received> {
        let mut messages = self.messages.borrow_mut();
        let mut received = Received::default();
        let mut finished = 0;
        for message in messages.iter_mut() {
            let (front, back) = message.bytes.as_slices();
            let copied = match to.put(front).and_then(|count| Ok(count + to.put(back)?)) {
                Err(_) if finished != 0 => break,
                copied => copied?,
            };
            let used = if whole_messages {
                message.bytes.len()
            } else {
                copied
            };
            finished += usize::from(used == message.bytes.len());
            received.copied += copied;
            received.length += used;
            received.sender.clone_from(&message.sender);
            received.ancillary.clone_from(&message.ancillary);
            if !peek {
                message.ancillary.rights.clear();
                message.bytes.drain(..used);
            }
            if whole_messages || to.room() == 0 || !received.ancillary.rights.is_empty() {
                break;
            }
        }
        if !peek {
            messages.drain(..finished);
            self.bytes.update(|bytes| bytes - received.length);
            self.changed();
        }
        Ok(received)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receive(queue: &Queue, room: usize, whole_messages: bool, peek: bool) -> (Vec<u8>, usize) {
        let mut bytes = vec![0; room];
        let received = queue
            .receive(&mut &mut bytes[..], whole_messages, peek)
            .unwrap();
        (bytes[..received.copied].into(), received.length)
    }

    #[test]
    fn a_stream_joins_messages_and_a_datagram_is_cut() {
        let queue = Queue::default();
        for text in [b"abc", b"def", b"ghi"] {
            queue.push(Message {
                bytes: text.to_vec().into(),
                ..Message::default()
            });
        }
        assert_eq!(receive(&queue, 4, false, true), (b"abcd".into(), 4));
        assert_eq!(receive(&queue, 4, false, false), (b"abcd".into(), 4));
        assert_eq!(receive(&queue, 1, true, false), (b"e".into(), 2));
        assert_eq!(receive(&queue, 9, true, false), (b"ghi".into(), 3));
        assert_eq!(queue.room(), CAPACITY);
    }
}
