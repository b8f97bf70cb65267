//! What the fuzz targets share.

use std::{env, fs, path::Path};

/// Writes a target's first inputs to the folder that `WALLET_FUZZ_CORPUS` names, if it is set.
pub fn plant(seeds: impl IntoIterator<Item = Vec<u8>>) {
    if let Some(folder) = env::var_os("WALLET_FUZZ_CORPUS") {
        for (number, seed) in seeds.into_iter().enumerate() {
            fs::write(Path::new(&folder).join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

/// Inputs for a target that reads its bytes as choices.
pub fn random_seeds(length: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..64).map(move |seed| {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        bytes
    })
}
