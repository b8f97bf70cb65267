//! Runs the monitor's cipher or hash over a number of bytes, for the caller to time.

#![forbid(unsafe_code)]

use std::hint::black_box;
use std::process::ExitCode;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use sha2::{Digest, Sha384};

/// The size of a stream's chunks, and of an image's.
const CHUNK: usize = 64 << 10;

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let algorithm = arguments.next();
    let bytes = arguments.next().and_then(|text| text.parse::<usize>().ok());
    let mut chunk = vec![1; CHUNK];
    match (algorithm.as_deref(), bytes) {
        (Some("aes-256-gcm"), Some(bytes)) => {
            let cipher = Aes256Gcm::new(&[7; 32].into());
            for _ in 0..bytes.div_ceil(CHUNK) {
                let buffer = black_box(chunk.as_mut_slice()).into();
                black_box(cipher.encrypt_inout_detached(&[0; 12].into(), &[], buffer))
                    .expect("a chunk is within GCM's limit");
            }
        }
        (Some("sha384"), Some(bytes)) => {
            for _ in 0..bytes.div_ceil(CHUNK) {
                black_box(Sha384::digest(black_box(&chunk)));
            }
        }
        _ => {
            eprintln!("usage: wallet-bench-crypto aes-256-gcm|sha384 BYTES");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
