//! Readable secrets: values that a function gets as it is imported, and that its snapshot holds.
//!
//! A [`Function`] names the table that it was given by its digest, and a request takes only the
//! table of its roster. So a snapshot serves no more once a value has changed.

use crate::{
    Digest, Error, Function, Protocol,
    app::Release,
    crypto::hash,
    limits,
    stream::{self, Tally},
};
use alloc::{sync::Arc, vec::Vec};
use zeroize::Zeroizing;

/// The values of an app's readable secrets, as a provision or a roster has them.
#[derive(Clone, Default)]
pub(crate) struct Readable(Option<Arc<Table>>);

struct Table {
    /// Of the sealed table, which is the same for the same values.
    digest: Digest,
    /// Each is `NAME=value` and a NUL.
    entries: Zeroizing<Vec<u8>>,
}

impl Readable {
    /// `table` is empty, or a tag and then a stream under the key for that tag.
    pub fn open(table: &[u8], release: &Release) -> Result<Self, Error> {
        if table.is_empty() {
            return Ok(Self(None));
        }
        let (tag, mut sealed) = (table.split_first_chunk::<48>())
            .filter(|_| table.len() <= limits::READABLE)
            .ok_or(Error::PolicyMalformed)?;
        let key = release.derive(&hash(&[tag]), b"readable")?;
        let (digest, mut entries) = (hash(&[table]), Zeroizing::new(Vec::new()));
        stream::open(
            &key,
            &mut sealed,
            &mut *entries,
            Tally::none(),
            Error::PolicyKey,
        )?;
        Ok(Self(Some(Table { digest, entries }.into())))
    }

    pub fn digest(&self) -> Option<Digest> {
        self.0.as_ref().map(|table| table.digest)
    }
}

impl Protocol {
    /// The entries that the policy lets `function` read, unless their values have changed since.
    pub fn readable(&self, function: &Function) -> Option<Zeroizing<Vec<u8>>> {
        if function.readable.is_empty() {
            return Some(Zeroizing::default());
        }
        let table = self
            .state
            .lock()
            .app(&function.app)?
            .readable(function)?
            .0?;
        let mut given = Zeroizing::new(Vec::with_capacity(table.entries.len()));
        for entry in table.entries.split_inclusive(|&byte| byte == 0) {
            let name = entry.split(|&byte| byte == b'=').next()?;
            if (function.readable.split(' ')).any(|listed| listed.as_bytes() == name) {
                given.extend(entry);
            }
        }
        Some(given)
    }
}
