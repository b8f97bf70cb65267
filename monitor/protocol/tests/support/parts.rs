//! A request's parts, each in a vector of its own.

use wallet_protocol::{Aborted, Part, Sink, Values};

#[derive(Default)]
pub struct Parts(pub Vec<(Part, Vec<u8>)>);

impl Sink for Parts {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Aborted> {
        self.0.last_mut().ok_or(Aborted)?.1.write(bytes)
    }
}

impl Values for Parts {
    fn begin(&mut self, part: Part, _: u64) -> Result<(), Aborted> {
        self.0.push((part, Vec::new()));
        Ok(())
    }
}
