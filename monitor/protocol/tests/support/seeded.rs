//! Randomness that repeats, for the test vectors.

use sha2::{Digest, Sha384};

/// Each byte is the first of the hash of its position, which counts up from the seed.
pub struct Seeded(pub u64);

impl wallet_protocol::Random for Seeded {
    fn fill(&mut self, bytes: &mut [u8]) {
        for byte in bytes {
            *byte = Sha384::digest(self.0.to_be_bytes())[0];
            self.0 += 1;
        }
    }
}
