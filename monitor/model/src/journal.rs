//! An app's journal, as its provider reads it.

use crate::tenant::Tenant;
use crate::wire::Item::Bytes;
use crate::wire::{bytes_of, hash, number_of, record, unframe, unseal};

pub fn query(tenant: &Tenant) -> Vec<u8> {
    let fields = [("app", Bytes(&tenant.id)), ("nonce", Bytes(&[0; 32]))];
    record("wallet/query/1", &fields)
}

/// How many records the answer to a [`query`] counts.
pub fn count(proof: &[u8]) -> u64 {
    number_of(bytes_of(proof, "signed"), "count")
}

/// The secrets of the records so far.
pub struct Journal(Vec<Vec<u8>>);

pub struct Record {
    pub number: u64,
    pub entry: Vec<u8>,
    pub error: Vec<u8>,
    pub logs: Vec<u8>,
}

impl Journal {
    /// From the answer to a [`query`].
    pub fn new(tenant: &Tenant, proof: &[u8]) -> Self {
        let wrapped = bytes_of(bytes_of(proof, "signed"), "secret");
        Self(vec![tenant.key.unwrap_secret(&tenant.id, wrapped)])
    }

    /// Panics unless `record` is authentic.
    pub fn open(&mut self, record: &[u8]) -> Record {
        let (head, sealed) = unframe(record).unwrap();
        let number = u64::from_be_bytes(bytes_of(head, "number").try_into().unwrap());
        let step = |label: &[u8], secret: &[u8]| -> [u8; 32] {
            *hash(&[label, secret].concat()).first_chunk().unwrap()
        };
        while self.0.len() <= number as usize {
            self.0.push(step(b"next", self.0.last().unwrap()).into());
        }
        let body = unseal(&step(b"record", &self.0[number as usize]), sealed);
        let (entry, text) = unframe(&body).unwrap();
        let (error, logs) = text.split_at(number_of(entry, "error") as usize);
        assert_eq!(logs.len() as u64, number_of(entry, "logs"));
        Record {
            number,
            entry: entry.into(),
            error: error.into(),
            logs: logs.into(),
        }
    }
}
