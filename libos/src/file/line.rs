//! A terminal's line discipline: editing, echo, signal keys and the ends of lines (termios(3)).

use linux_raw_sys::general::*;

use crate::memory::Sink;
use crate::prelude::*;

pub type Settings = termios;

/// The most input that waits to be read, and the longest line.
const INPUT_CAPACITY: usize = 4096;
const OUTPUT_CAPACITY: usize = 64 << 10;

pub struct Discipline {
    pub settings: Settings,
    /// The line that is being typed.
    typed: Vec<u8>,
    /// Finished lines, where an empty one is the end of the file.
    input: VecDeque<VecDeque<u8>>,
    output: VecDeque<u8>,
}

impl Default for Discipline {
    fn default() -> Self {
        Self {
            settings: Settings {
                c_iflag: ICRNL | IXON,
                c_oflag: OPOST | ONLCR,
                c_cflag: B38400 | CS8 | CREAD,
                c_lflag: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
                c_line: 0,
                c_cc: *b"\x03\x1c\x7f\x15\x04\0\x01\0\x11\x13\x1a\0\x12\x0f\x17\x16\0\0\0",
            },
            typed: Vec::new(),
            input: VecDeque::new(),
            output: VecDeque::new(),
        }
    }
}

fn drain_into(bytes: &mut VecDeque<u8>, to: &mut dyn Sink) -> Result<usize> {
    let count = to.put(bytes.make_contiguous())?;
    bytes.drain(..count);
    Ok(count)
}

impl Discipline {
    fn has(&self, flag: u32) -> bool {
        self.settings.c_lflag & flag != 0
    }

    /// Whether `byte` is the special character at `index`. 0 there disables it.
    fn is_key(&self, byte: u8, index: u32) -> bool {
        byte != 0 && byte == self.settings.c_cc[index as usize]
    }

    pub fn configure(&mut self, settings: Settings) {
        self.settings = settings;
        if !self.has(ICANON) {
            self.finish_line();
            self.input.retain(|line| !line.is_empty());
        }
    }

    /// How many more bytes may be typed, or else shown.
    pub fn room(&self, typing: bool) -> usize {
        match typing {
            true => INPUT_CAPACITY.saturating_sub(self.input_length().max(self.input.len())),
            false => OUTPUT_CAPACITY.saturating_sub(self.output.len()),
        }
    }

    pub fn has_input(&self) -> bool {
        !self.input.is_empty()
    }

    pub fn input_length(&self) -> usize {
        self.input.iter().map(VecDeque::len).sum()
    }

    pub fn output_length(&self) -> usize {
        self.output.len()
    }

    pub fn discard_input(&mut self) {
        self.typed.clear();
        self.input.clear();
    }

    pub fn discard_output(&mut self) {
        self.output.clear();
    }

    /// Takes a byte that the program writes.
    pub fn show(&mut self, byte: u8) {
        if byte == b'\n' && self.settings.c_oflag & (OPOST | ONLCR) == OPOST | ONLCR {
            self.output.push_back(b'\r');
        }
        self.output.push_back(byte);
    }

    fn echo(&mut self, bytes: &[u8]) {
        if self.has(ECHO) && self.room(false) != 0 {
            bytes.iter().for_each(|&byte| self.show(byte));
        }
    }

    fn echo_key(&mut self, byte: u8) {
        if self.has(ECHOCTL) && byte.is_ascii_control() && !b"\t\n".contains(&byte) {
            self.echo(&[b'^', byte ^ 0x40]);
        } else {
            self.echo(&[byte]);
        }
    }

    fn erase(&mut self, count: usize) {
        for _ in 0..count.min(self.typed.len()) {
            self.typed.pop();
            self.echo(b"\x08 \x08");
        }
    }

    fn finish_line(&mut self) {
        self.input
            .push_back(core::mem::take(&mut self.typed).into());
    }

    /// Takes a typed byte, and gives the signal that it stands for, if any.
    pub fn type_in(&mut self, byte: u8) -> Option<u32> {
        let keys = [(VINTR, SIGINT), (VQUIT, SIGQUIT), (VSUSP, SIGTSTP)];
        let key = keys.into_iter().find(|&(key, _)| self.is_key(byte, key));
        if let Some((_, signal)) = key.filter(|_| self.has(ISIG)) {
            if !self.has(NOFLSH) {
                self.discard_input();
            }
            self.echo_key(byte);
            return Some(signal);
        }
        let maps = |flag| self.settings.c_iflag & flag != 0;
        let byte = match byte {
            b'\r' if maps(IGNCR) => return None,
            b'\r' if maps(ICRNL) => b'\n',
            b'\n' if maps(INLCR) => b'\r',
            _ => byte,
        };
        if !self.has(ICANON) {
            self.echo_key(byte);
            match self.input.back_mut() {
                Some(last) => last.push_back(byte),
                None => self.input.push_back([byte].into()),
            }
        } else if self.is_key(byte, VERASE) {
            self.erase(1);
        } else if self.is_key(byte, VKILL) {
            self.erase(usize::MAX);
        } else if self.is_key(byte, VEOF) {
            self.finish_line();
        } else if byte == b'\n' || self.is_key(byte, VEOL) {
            self.echo_key(byte);
            self.typed.push(byte);
            self.finish_line();
        } else if self.typed.len() < INPUT_CAPACITY - 1 {
            self.echo_key(byte);
            self.typed.push(byte);
        }
        None
    }

    /// Reads at most one line.
    pub fn read_input(&mut self, to: &mut dyn Sink) -> Result<usize> {
        let waits = self.has(ICANON) || self.settings.c_cc[VMIN as usize] != 0;
        let Some(line) = self.input.front_mut() else {
            return ensure(!waits || to.room() == 0, EAGAIN).map(|()| 0);
        };
        let count = drain_into(line, to)?;
        if line.is_empty() {
            self.input.pop_front();
        }
        Ok(count)
    }

    pub fn read_output(&mut self, to: &mut dyn Sink) -> Result<usize> {
        ensure(!self.output.is_empty() || to.room() == 0, EAGAIN)?;
        drain_into(&mut self.output, to)
    }
}
