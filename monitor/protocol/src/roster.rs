//! An app's roster: which releases serve, and what holds for all of them.
//!
//! No caller pins it, so that revoking a caller or changing a secret breaks nobody else.

use crate::{
    Digest, Error,
    app::Release,
    caller::CallerId,
    crypto::{PublicKey, hash},
    limits,
    readable::Readable,
    record::Reader,
    stream::{self, Tally},
};
use alloc::vec::Vec;
use zeroize::Zeroizing;

/// An epoch's number, and then its key.
pub(crate) type Epoch = [u8; 8 + 32];

/// The key of objects' names, and each epoch. They are copied under the lock.
const MOST_STORAGE: usize = 32 + limits::EPOCHS * size_of::<Epoch>();

/// A roster as it arrives.
pub(crate) struct Sealed<'a> {
    pub signer: PublicKey,
    pub version: u64,
    pub digest: Digest,
    /// The digests of their policies. With none, the app is withdrawn.
    pub releases: &'a [Digest],
    revoked: &'a [CallerId],
    readable: &'a [u8],
    nonce: [u8; 32],
    sealed: &'a [u8],
}

#[derive(Default)]
pub(crate) struct Roster {
    pub version: u64,
    /// In rising order.
    revoked: Vec<CallerId>,
    /// For functions with storage. The monitor never reads it.
    pub storage: Zeroizing<Vec<u8>>,
    /// The roots of sealed state.
    pub state: Zeroizing<Vec<Epoch>>,
    /// For I/O trustlets. The monitor never reads it.
    pub secrets: Zeroizing<Vec<u8>>,
    pub readable: Readable,
    /// The size that a later roster may have, however little room the monitor has by then.
    pub allowance: usize,
}

impl Roster {
    pub fn revokes(&self, caller: &CallerId) -> bool {
        self.revoked.binary_search(caller).is_ok()
    }
}

impl<'a> Sealed<'a> {
    pub fn parse(record: &'a [u8]) -> Option<Self> {
        Reader::parse(record, "wallet/roster/1", 7, |reader| {
            Some(Self {
                signer: reader.fixed("signer")?,
                version: reader.number("version")?,
                digest: hash(&[record]),
                releases: reader.packed("releases", limits::RELEASES)?,
                revoked: (reader.packed("revoked", limits::REVOKED))
                    .filter(|ids| ids.is_sorted())?,
                readable: reader.bytes("readable")?,
                nonce: reader.fixed("nonce")?,
                sealed: reader.bytes("sealed")?,
            })
        })
    }

    /// Opens it with the app key of `release`. A monitor that is short of room holds it to the
    /// `allowance` of the roster in force.
    pub fn open(&self, release: &Release, allowance: Option<usize>) -> Result<Roster, Error> {
        let parts = [
            size_of_val(self.revoked),
            self.readable.len(),
            self.sealed.len(),
        ];
        let size = parts.into_iter().fold(0, usize::saturating_add);
        let allowance = allowance.unwrap_or(size.saturating_add(limits::ROSTER_GROWTH));
        let allowance = allowance.max(limits::ROSTER_GROWTH);
        if size > allowance {
            return Err(Error::TooManyApps);
        }
        let key = release.derive(&hash(&[&self.nonce]), b"roster")?;
        let (mut sealed, mut plain) = (self.sealed, Zeroizing::new(Vec::new()));
        stream::open(
            &key,
            &mut sealed,
            &mut *plain,
            Tally::none(),
            Error::PolicyKey,
        )?;
        let readable = Readable::open(self.readable, release)?;
        let roster = Reader::parse(&plain, "wallet/roster-keys/1", 4, |reader| {
            // The provider's own account of its releases.
            reader.bytes("notes")?;
            Some(Roster {
                version: self.version,
                revoked: self.revoked.into(),
                storage: (reader.bytes("storage"))
                    .filter(|keys| keys.len() <= MOST_STORAGE)?
                    .to_vec()
                    .into(),
                state: reader.packed("state", limits::EPOCHS)?.to_vec().into(),
                secrets: reader.bytes("secrets")?.to_vec().into(),
                readable,
                allowance,
            })
        });
        roster.ok_or(Error::PolicyMalformed)
    }
}
