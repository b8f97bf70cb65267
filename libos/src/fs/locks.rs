//! Advisory file locks, of both `flock` and `fcntl`.

use crate::file::OpenFile;
use crate::prelude::*;

#[derive(Clone)]
pub enum Owner {
    /// A record lock, which lasts until the process closes any descriptor of the file.
    Process(u32),
    /// A record lock that lasts as long as the open file.
    Description(Weak<OpenFile>),
    /// The same for `flock`, whose locks never meet record locks.
    Flock(Weak<OpenFile>),
}

impl Owner {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Process(a), Self::Process(b)) => a == b,
            (Self::Description(a), Self::Description(b)) | (Self::Flock(a), Self::Flock(b)) => {
                a.ptr_eq(b)
            }
            _ => false,
        }
    }

    fn exists(&self) -> bool {
        match self {
            Self::Process(_) => true,
            Self::Description(file) | Self::Flock(file) => file.strong_count() != 0,
        }
    }
}

#[derive(Clone)]
pub struct Lock {
    /// Device and inode numbers.
    pub file: (u64, u64),
    pub owner: Owner,
    pub range: Range<u64>,
    pub exclusive: bool,
}

impl Lock {
    fn overlaps(&self, other: &Self) -> bool {
        self.file == other.file
            && self.range.start < other.range.end
            && other.range.start < self.range.end
    }
}

#[derive(Default)]
pub struct Locks(RefCell<Vec<Lock>>);

impl Locks {
    /// A lock that stands in the way of `wanted`.
    pub fn conflict(&self, wanted: &Lock) -> Option<Lock> {
        let is_flock = |lock: &Lock| matches!(lock.owner, Owner::Flock(_));
        let mut locks = self.0.borrow_mut();
        locks.retain(|held| held.owner.exists());
        let mut rivals = locks
            .iter()
            .filter(|held| !held.owner.is(&wanted.owner) && is_flock(held) == is_flock(wanted));
        rivals
            .find(|held| held.overlaps(wanted) && (held.exclusive || wanted.exclusive))
            .cloned()
    }

    pub fn acquire(&self, wanted: &Lock) -> Result<()> {
        ensure(self.conflict(wanted).is_none(), EAGAIN)?;
        self.release(wanted);
        self.0.borrow_mut().push(wanted.clone());
        Ok(())
    }

    /// Frees the range of `freed` from its owner's locks.
    pub fn release(&self, freed: &Lock) {
        let mut locks = self.0.borrow_mut();
        let hit: Vec<_> = locks
            .extract_if(.., |held| {
                held.owner.is(&freed.owner) && held.overlaps(freed)
            })
            .collect();
        for held in hit {
            let rest = [
                held.range.start..freed.range.start,
                freed.range.end..held.range.end,
            ];
            let rest = rest.into_iter().filter(|range| !range.is_empty());
            locks.extend(rest.map(|range| Lock {
                range,
                ..held.clone()
            }));
        }
    }

    /// Keeps the record locks of a process whose id changes.
    pub fn hand_over(&self, old: u32, new: u32) {
        for held in self.0.borrow_mut().iter_mut() {
            if held.owner.is(&Owner::Process(old)) {
                held.owner = Owner::Process(new);
            }
        }
    }

    /// Frees a process's record locks, on one file or on all.
    pub fn release_all(&self, process: u32, file: Option<(u64, u64)>) {
        let owner = Owner::Process(process);
        self.0
            .borrow_mut()
            .retain(|held| !held.owner.is(&owner) || file.is_some_and(|file| file != held.file));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lock(process: u32, range: Range<u64>, exclusive: bool) -> Lock {
        Lock {
            file: (1, 1),
            owner: Owner::Process(process),
            range,
            exclusive,
        }
    }

    #[test]
    fn releasing_the_middle_of_a_lock_keeps_its_ends() {
        let locks = Locks::default();
        locks.acquire(&lock(1, 0..30, true)).unwrap();
        locks.release(&lock(1, 10..20, true));
        assert_eq!(locks.acquire(&lock(2, 9..11, false)), Err(EAGAIN));
        assert_eq!(locks.acquire(&lock(2, 19..21, false)), Err(EAGAIN));
        assert_eq!(locks.acquire(&lock(2, 10..20, false)), Ok(()));
        assert_eq!(locks.acquire(&lock(3, 10..20, false)), Ok(()));
        locks.release_all(1, None);
        assert_eq!(locks.acquire(&lock(2, 0..10, true)), Ok(()));
    }
}
