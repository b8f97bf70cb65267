//! Seeded plays of the model. The world does the checking.

use std::collections::BTreeMap;

use fastrand::Rng;
use wallet_model::World;

#[test]
fn three_vcpus_of_hostile_calls_and_trustlets_keep_to_the_model() {
    let mut seen = BTreeMap::<_, u64>::new();
    for seed in 0..4 {
        let (world, mut rng) = (World::new(seed), Rng::with_seed(seed));
        let mut choices = [0; 6000];
        for _ in 0..12 {
            rng.fill(&mut choices);
            if !world.play(&choices) {
                break;
            }
        }
        for (event, count) in world.end() {
            *seen.entry(event).or_default() += count;
        }
    }
    println!("{seen:#?}");
    for event in [
        "function served",
        "line served",
        "fan served",
        "chain handed on",
        "state kept",
        "I/O relayed",
        "I/O trustlet ran",
        "busy handle",
        "stale handle",
        "link refused",
        "replay refused",
        "caller refused",
        "release refused",
        "channel refused",
        "call cancelled",
        "trial served",
        "release staged",
        "roster switched",
        "order refused",
        "function retired",
        "text kept from all",
        "text for the provider",
        "text for the caller",
        "deleted in ring 3",
        "block given back",
    ] {
        assert!(seen.get(event) >= Some(&3), "too few of {event}: {seen:?}");
    }
}
