//! A process's file descriptors.

use super::OpenFile;
use crate::prelude::*;

/// The hard limit on a process's descriptors.
pub const MAX_DESCRIPTORS: u64 = 4096;

#[derive(Clone)]
struct Slot {
    file: Rc<OpenFile>,
    close_on_exec: bool,
}

#[derive(Clone, Default)]
pub struct Table(RefCell<Vec<Option<Slot>>>);

impl Table {
    fn with<T>(&self, fd: i32, action: impl FnOnce(&mut Slot) -> T) -> Result<T> {
        let mut slots = self.0.borrow_mut();
        slots
            .get_mut(fd as usize)
            .and_then(Option::as_mut)
            .map(action)
            .ok_or(EBADF)
    }

    pub fn get(&self, fd: i32) -> Result<Rc<OpenFile>> {
        self.with(fd, |slot| slot.file.clone())
    }

    pub fn closes_on_exec(&self, fd: i32) -> Result<bool> {
        self.with(fd, |slot| slot.close_on_exec)
    }

    pub fn set_close_on_exec(&self, fd: i32, close: bool) -> Result<()> {
        self.with(fd, |slot| slot.close_on_exec = close)
    }

    /// The lowest free descriptor in `range`.
    pub fn find_free(&self, mut range: Range<u64>) -> Result {
        let slots = self.0.borrow();
        range
            .find(|&fd| slots.get(fd as usize).is_none_or(Option::is_none))
            .ok_or(EMFILE)
    }

    /// `fd` is below [`MAX_DESCRIPTORS`].
    pub fn set(&self, fd: u64, file: Rc<OpenFile>, close_on_exec: bool) {
        let mut slots = self.0.borrow_mut();
        let length = slots.len().max(fd as usize + 1);
        slots.resize(length, None);
        slots[fd as usize] = Some(Slot {
            file,
            close_on_exec,
        });
    }

    pub fn remove(&self, fd: i32) -> Result<Rc<OpenFile>> {
        let slot = self
            .0
            .borrow_mut()
            .get_mut(fd as usize)
            .and_then(Option::take);
        Ok(slot.ok_or(EBADF)?.file)
    }

    /// The descriptors that are open.
    pub fn numbers(&self) -> Vec<u32> {
        let slots = self.0.borrow();
        (0..)
            .zip(slots.iter())
            .filter_map(|(fd, slot)| slot.as_ref().map(|_| fd))
            .collect()
    }

    pub fn clear(&self) {
        self.0.take();
    }
}
