//! An epoll set. It keeps no ready list: each wait asks the members.

use super::{OpenFile, READABLE, Stream};
use crate::prelude::*;

/// How deep sets may nest, as in Linux.
const MAX_DEPTH: u32 = 4;

struct Interest {
    fd: i32,
    file: Weak<OpenFile>,
    /// 0 once a one-shot interest has fired.
    events: u32,
    data: u64,
    /// The stream's count of changes when an edge was last reported.
    reported: Option<u64>,
}

impl Interest {
    /// The events to report, if any, and the stream's count of changes.
    fn due(&self) -> Option<(u32, u64)> {
        let file = self.file.upgrade()?;
        let stream = file.stream()?;
        let (events, changes) = (stream.events() & self.events, stream.changes());
        (events != 0 && self.reported != Some(changes)).then_some((events, changes))
    }
}

#[derive(Default)]
pub struct Epoll {
    interests: RefCell<Vec<Interest>>,
    /// The sets that it has been added to.
    holders: RefCell<Vec<Weak<OpenFile>>>,
}

/// Whether no chain of sets that starts at `file` and goes on by `next` is longer than `limit`.
fn within(file: &OpenFile, limit: u32, next: fn(&Epoll) -> Vec<Weak<OpenFile>>) -> bool {
    file.downcast::<Epoll>().is_none_or(|set| {
        limit != 0
            && next(set)
                .iter()
                .filter_map(Weak::upgrade)
                .all(|f| within(&f, limit - 1, next))
    })
}

impl Epoll {
    /// Does `epoll_ctl` on `this`, which is the open file of this set.
    pub fn control(
        &self,
        this: &Rc<OpenFile>,
        operation: u32,
        (fd, file): (i32, &Rc<OpenFile>),
        event: linux::epoll_event,
    ) -> Result<()> {
        ensure(file.stream().is_some(), EPERM)?;
        ensure(!Rc::ptr_eq(this, file), EINVAL)?;
        let interest = Interest {
            fd,
            file: Rc::downgrade(file),
            events: event.events | linux::POLLERR | linux::POLLHUP,
            data: event.data,
            reported: None,
        };
        let mut interests = self.interests.borrow_mut();
        interests.retain(|other| other.file.strong_count() != 0);
        let index = interests
            .iter()
            .position(|other| other.fd == fd && other.file.ptr_eq(&interest.file));
        match (operation, index) {
            (linux::EPOLL_CTL_ADD, Some(_)) => return Err(EEXIST),
            (linux::EPOLL_CTL_ADD, None) => interests.push(interest),
            (linux::EPOLL_CTL_MOD, Some(index)) => interests[index] = interest,
            (linux::EPOLL_CTL_DEL, Some(index)) => drop(interests.remove(index)),
            (linux::EPOLL_CTL_MOD | linux::EPOLL_CTL_DEL, None) => return Err(ENOENT),
            _ => return Err(EINVAL),
        }
        drop(interests);
        if let Some(inner) = file.downcast::<Self>()
            && operation == linux::EPOLL_CTL_DEL
        {
            let mut holders = inner.holders.borrow_mut();
            let index = holders
                .iter()
                .position(|set| set.as_ptr() == Rc::as_ptr(this));
            index.map(|index| holders.remove(index));
        }
        if let Some(inner) = file
            .downcast::<Self>()
            .filter(|_| operation == linux::EPOLL_CTL_ADD)
        {
            // A loop is a chain without end, so this refuses loops too.
            let members = |set: &Self| {
                set.interests
                    .borrow()
                    .iter()
                    .map(|i| i.file.clone())
                    .collect()
            };
            let holders = |set: &Self| set.holders.borrow().clone();
            if !within(file, MAX_DEPTH, members) || !within(this, MAX_DEPTH, holders) {
                self.interests.borrow_mut().pop();
                return Err(ELOOP);
            }
            inner.holders.borrow_mut().push(Rc::downgrade(this));
        }
        Ok(())
    }

    /// Takes up to `limit` events.
    pub fn collect(&self, limit: usize) -> Vec<linux::epoll_event> {
        let mut interests = self.interests.borrow_mut();
        let mut found = Vec::new();
        for index in 0..interests.len() {
            let interest = &mut interests[index];
            let Some((events, changes)) = interest.due() else {
                continue;
            };
            found.push(linux::epoll_event {
                events,
                data: interest.data,
            });
            if interest.events & linux::EPOLLONESHOT != 0 {
                interest.events = 0;
            } else if interest.events & linux::EPOLLET != 0 {
                interest.reported = Some(changes);
            }
            if found.len() == limit {
                // The members that were not asked come first next time.
                interests.rotate_left(index + 1);
                break;
            }
        }
        found
    }
}

impl Stream for Epoll {
    fn events(&self) -> u32 {
        if self.interests.borrow().iter().any(|i| i.due().is_some()) {
            READABLE
        } else {
            0
        }
    }

    fn changes(&self) -> u64 {
        let interests = self.interests.borrow();
        interests
            .iter()
            .filter_map(Interest::due)
            .fold(0, |sum, (_, changes)| sum.wrapping_add(changes))
    }
}
