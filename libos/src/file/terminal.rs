//! Pseudo-terminals: the two ends, and the session that one of them controls.

use linux_raw_sys::ioctl::*;

use super::line::{Discipline, Settings};
use super::{READABLE, Stream, WRITABLE, events_where};
use crate::memory::{Sink, Source};
use crate::prelude::*;
use crate::task::signal::Info;

const MAX_TERMINALS: u32 = 256;

/// The terminals whose master is open, by their numbers in /dev/pts.
#[derive(Default)]
pub struct Terminals(RefCell<BTreeMap<u32, Rc<Terminal>>>);

struct Terminal {
    kernel: &'static Kernel,
    number: u32,
    line: RefCell<Discipline>,
    /// A `struct winsize`.
    size: Cell<[u16; 4]>,
    locked: Cell<bool>,
    /// Whether the master is closed.
    hung_up: Cell<bool>,
    /// How many slaves are open, once there has been one.
    slaves: Cell<Option<u32>>,
    /// The session that it controls and the process group in the foreground, or 0.
    session: Cell<u32>,
    foreground: Cell<u32>,
    changes: Cell<u64>,
}

struct End {
    terminal: Rc<Terminal>,
    master: bool,
}

impl Terminals {
    pub fn numbers(&self) -> Vec<u32> {
        self.0.borrow().keys().copied().collect()
    }

    /// The number of the terminal that controls `session`, and the group in its foreground.
    pub fn of_session(&self, session: u32) -> Option<(u32, u32)> {
        let all = self.0.borrow();
        let (&number, one) = all.iter().find(|(_, one)| one.session.get() == session)?;
        Some((number, one.foreground.get()))
    }

    fn controlling(&self, t: &Thread) -> Option<Rc<Terminal>> {
        let all = self.0.borrow();
        all.values().find(|one| one.controls(t)).cloned()
    }

    /// Opens /dev/ptmx.
    pub fn open_master(t: &Thread, _: u32, _: u32) -> Result<Rc<dyn Stream>> {
        let mut all = t.kernel.terminals.0.borrow_mut();
        let free = (0..MAX_TERMINALS).find(|number| !all.contains_key(number));
        let terminal = Rc::new(Terminal {
            kernel: t.kernel,
            number: free.ok_or(ENOSPC)?,
            line: RefCell::default(),
            size: Cell::default(),
            locked: Cell::new(true),
            hung_up: Cell::default(),
            slaves: Cell::default(),
            session: Cell::default(),
            foreground: Cell::default(),
            changes: Cell::default(),
        });
        all.insert(terminal.number, terminal.clone());
        let master = true;
        Ok(Rc::new(End { terminal, master }))
    }

    /// Opens a file of /dev/pts.
    pub fn open_slave(t: &Thread, number: u32, flags: u32) -> Result<Rc<dyn Stream>> {
        let found = t.kernel.terminals.0.borrow().get(&number).cloned();
        let terminal = found.filter(|one| !one.locked.get()).ok_or(EIO)?;
        if flags & linux::O_NOCTTY == 0 {
            _ = terminal.take_control(t);
        }
        Ok(terminal.slave())
    }

    /// Opens /dev/tty.
    pub fn open_controlling(t: &Thread, _: u32, _: u32) -> Result<Rc<dyn Stream>> {
        Ok(t.kernel.terminals.controlling(t).ok_or(ENXIO)?.slave())
    }
}

impl Terminal {
    fn slave(self: Rc<Self>) -> Rc<dyn Stream> {
        self.slaves.update(|open| Some(open.unwrap_or(0) + 1));
        Rc::new(End {
            terminal: self,
            master: false,
        })
    }

    fn controls(&self, t: &Thread) -> bool {
        self.session.get() == t.process.session.get()
    }

    fn take_control(&self, t: &Thread) -> Result {
        if !self.controls(t) {
            let leader = self.kernel.process(self.session.get());
            let free = !leader.is_ok_and(|leader| leader.status.get().is_none());
            let leads = t.process.session.get() == t.process.id.get();
            let has_none = self.kernel.terminals.controlling(t).is_none();
            ensure(free && leads && has_none, EPERM)?;
            self.session.set(t.process.id.get());
            self.foreground.set(t.process.group.get());
        }
        Ok(0)
    }

    fn signal(&self, group: u32, number: u32) {
        for process in self.kernel.processes_where(|p| p.group.get() == group) {
            process.signal(Info::from_kernel(number));
        }
    }

    fn changed(&self) {
        self.changes.update(|changes| changes + 1);
    }
}

impl End {
    fn is_alone(&self) -> bool {
        if self.master {
            self.terminal.slaves.get() == Some(0)
        } else {
            self.terminal.hung_up.get()
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let terminal = &self.terminal;
        terminal.changed();
        if self.master {
            let all = &terminal.kernel.terminals.0;
            all.borrow_mut().remove(&terminal.number);
            terminal.hung_up.set(true);
            terminal.signal(terminal.session.take(), linux::SIGHUP);
        } else {
            terminal.slaves.update(|open| open.map(|open| open - 1));
        }
    }
}

impl Stream for End {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        let mut line = self.terminal.line.borrow_mut();
        let count = match (self.master, self.is_alone()) {
            (true, true) if line.output_length() == 0 => Err(EIO),
            (true, _) => line.read_output(to),
            (false, true) => Ok(0),
            (false, false) => line.read_input(to),
        }?;
        self.terminal.changed();
        Ok(count)
    }

    fn write(&self, from: &mut dyn Source) -> Result<usize> {
        let terminal = &self.terminal;
        ensure(!terminal.hung_up.get(), EIO)?;
        let mut line = terminal.line.borrow_mut();
        let room = line.room(self.master);
        ensure(room != 0 || from.left() == 0, EAGAIN)?;
        let bytes = from.take_up_to(room)?;
        for &byte in &bytes {
            if !self.master {
                line.show(byte);
            } else if let Some(signal) = line.type_in(byte) {
                terminal.signal(terminal.foreground.get(), signal);
            }
        }
        terminal.changed();
        Ok(bytes.len())
    }

    fn events(&self) -> u32 {
        let line = self.terminal.line.borrow();
        let readable = match self.master {
            true => line.output_length() != 0,
            false => line.has_input() || self.is_alone(),
        };
        events_where([
            (READABLE, readable),
            (WRITABLE, line.room(self.master) != 0),
            (linux::POLLHUP, self.is_alone()),
        ])
    }

    fn changes(&self) -> u64 {
        self.terminal.changes.get()
    }

    fn available(&self) -> Result<usize> {
        let line = self.terminal.line.borrow();
        Ok(match self.master {
            true => line.output_length(),
            false => line.input_length(),
        })
    }

    fn control(&self, t: &Thread, request: u32, argument: u64) -> Result {
        let terminal = &self.terminal;
        ensure(!terminal.hung_up.get(), EIO)?;
        let mut line = terminal.line.borrow_mut();
        let controls = terminal.controls(t);
        match request {
            TCGETS => return t.write(argument, line.settings),
            TCSETS | TCSETSW | TCSETSF => {
                line.configure(t.read::<Settings>(argument)?);
                if request == TCSETSF {
                    line.discard_input();
                }
                terminal.changed();
            }
            TCFLSH if argument as u32 > linux::TCIOFLUSH => return Err(EINVAL),
            TCFLSH if argument as u32 == linux::TCOFLUSH => {}
            TCFLSH if self.master => line.discard_output(),
            TCFLSH => line.discard_input(),
            // `tcdrain`: what is written is at the other end at once.
            TCSBRK => {}
            TIOCGWINSZ => return t.write(argument, terminal.size.get()),
            TIOCSWINSZ => {
                let size = t.read(argument)?;
                if terminal.size.replace(size) != size {
                    terminal.signal(terminal.foreground.get(), linux::SIGWINCH);
                }
            }
            TIOCGPTN if self.master => return t.write(argument, terminal.number),
            TIOCSPTLCK if self.master => terminal.locked.set(t.read::<u32>(argument)? != 0),
            TIOCSCTTY => return terminal.take_control(t),
            TIOCGPGRP if controls || self.master => {
                return t.write(argument, terminal.foreground.get());
            }
            TIOCGSID if controls => return t.write(argument, terminal.session.get()),
            TIOCSPGRP if controls => {
                let (group, session) = (t.read(argument)?, terminal.session.get());
                let members = t
                    .kernel
                    .processes_where(|p| p.group.get() == group && p.session.get() == session);
                ensure(!members.is_empty(), EPERM)?;
                terminal.foreground.set(group);
            }
            _ => return Err(ENOTTY),
        }
        Ok(0)
    }
}
