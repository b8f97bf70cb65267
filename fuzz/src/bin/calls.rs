//! Monitor calls and their buffers, image manifests, PAL calls and I/O requests, under the model
//! of `wallet-model`. The snapshots and channels last from one input to the next, so most inputs
//! need no public-key operation.

#![no_main]

use std::cell::RefCell;

use wallet_fuzz::{plant, random_seeds};
use wallet_model::World;

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

libfuzzer_sys::fuzz_target!(init: plant(random_seeds(600)), |choices: &[u8]| {
    let world = WORLD.take().unwrap_or_else(|| World::new(0));
    match world.play(choices) {
        true => WORLD.set(Some(world)),
        false => drop(world.end()),
    }
});
