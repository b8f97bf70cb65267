//! The state at its limits, which would take too many signatures to reach through messages.

use super::*;
use crate::{
    AppLimits, Inputs, Limits, Name, Random,
    chain::Chain,
    crypto::SealingKey,
    network::Network,
    policy::{Readers, Rule},
    record::Writer,
    seen::Stamp,
};

struct Ones;

impl Random for Ones {
    fn fill(&mut self, bytes: &mut [u8]) {
        bytes.fill(1);
    }
}

fn id<const N: usize>(number: usize) -> [u8; N] {
    let mut id = [0; N];
    id[..8].copy_from_slice(&number.to_be_bytes());
    id
}

fn release(number: usize, version: u64) -> Arc<Release> {
    let pattern = "a".repeat(limits::NETWORK / limits::FUNCTIONS - 3) + ":1";
    let rule = || Rule {
        name: Name::new("f").unwrap(),
        zygote: [0; 48],
        measurement: [0; 48],
        limits: Limits {
            memory_bytes: 1,
            deadline_ms: 1,
            request_bytes: 1,
            reply_bytes: 1,
            object_bytes: 1,
            processes: 1,
        },
        network: Network::new([Some(pattern.as_str())].into_iter()).unwrap(),
        storage: true,
        keep_state: false,
        secrets: false,
        readable: "".into(),
        entry: true,
        earlier: Box::default(),
    };
    let chain = || Chain {
        name: Name::new("c").unwrap(),
        entry: true,
        stages: [(0, Inputs::REQUEST); limits::ALL_STAGES / limits::CHAINS].into(),
    };
    let policy = Policy {
        app: id(number),
        digest: id(version as usize),
        signer: [0; 97],
        version,
        app_key: [0; 97],
        authority: [0; limits::AUTHORITY].into(),
        public: true,
        readers: Readers::Nobody,
        shares_zygote: false,
        limits: AppLimits {
            memory_bytes: 1,
            requests: 1,
        },
        rules: core::iter::repeat_with(rule)
            .take(limits::FUNCTIONS)
            .collect(),
        chains: core::iter::repeat_with(chain)
            .take(limits::CHAINS)
            .collect(),
    };
    let key = SealingKey::from_bytes(&[1; 48]).unwrap();
    Arc::new(Release {
        policy,
        key,
        secret: Secret::default(),
    })
}

fn stage(state: &mut State, number: usize, version: u64) -> Result<(), Error> {
    let release = release(number, version);
    let journal = Journal::new(&id(number), &release.key.public(), &mut Ones)?;
    state.stage(version, (release, Default::default()), journal)
}

/// Takes a roster of the releases with these versions.
fn switch(state: &mut State, number: usize, version: u64, releases: &[u64]) -> Result<(), Error> {
    let digests = Vec::from_iter(releases.iter().flat_map(|&it| id::<48>(it as usize)));
    let record = Writer::new("wallet/roster/1", 7)
        .bytes("signer", &[0; 97])
        .number("version", version)
        .bytes("releases", &digests)
        .bytes("revoked", &[])
        .bytes("readable", &[])
        .bytes("nonce", &[0; 32])
        .bytes("sealed", &[])
        .finish();
    let sealed = Sealed::parse(&record).unwrap();
    let serving = state.listed(&id(number), &sealed);
    state.switch(id(number), &sealed, Roster::default(), serving)
}

fn deploy(state: &mut State, number: usize, version: u64) -> Result<(), Error> {
    stage(state, number, version)?;
    switch(state, number, version, &[version])
}

fn add_channel(state: &mut State, number: usize, app: usize) {
    let added = state.add_channel(id(number), id(app), Secret::default(), Grant::default());
    assert_eq!(added, Ok(()));
}

fn full() -> State {
    let mut state = State::default();
    for number in 0..limits::REMEMBERED_APPS {
        match number < limits::APPS {
            true => deploy(&mut state, number, 1).unwrap(),
            false => switch(&mut state, number, 1, &[]).unwrap(),
        }
    }
    (0..limits::CHANNELS).for_each(|number| add_channel(&mut state, number, number % 2));
    state
}

#[test]
fn with_one_release_of_each_app_it_takes_under_24_mib() {
    let peak = allocation_counter::measure(|| drop(full())).bytes_max;
    assert!((16 << 20..24 << 20).contains(&peak), "{peak}");
}

#[test]
fn no_request_grows_a_replay_memory_and_a_withdrawal_frees_it() {
    let mut state = State::default();
    deploy(&mut state, 0, 1).unwrap();
    let seen = &mut state.apps.get_mut(&id(0)).unwrap().seen;
    let stamp = |number| Stamp::new(number as u64, u64::MAX, &id(number), 0).unwrap();
    let fill = || (0..2 * limits::SEEN).for_each(|number| seen.take(stamp(number)).unwrap());
    assert_eq!(allocation_counter::measure(fill).bytes_max, 0);
    let _release = state.release(&id(0), |_| true);
    let freed = allocation_counter::measure(|| switch(&mut state, 0, 2, &[]).unwrap());
    assert!(freed.bytes_current <= -(64 << 10));
}

#[test]
fn a_full_monitor_refuses_new_apps_but_updates_and_withdraws() {
    let state = &mut full();
    let (withdrawn, new) = (limits::APPS, limits::REMEMBERED_APPS);
    assert_eq!(stage(state, withdrawn, 2), Err(Error::TooManyApps));
    assert_eq!(deploy(state, 0, 2), Ok(()));
    assert_eq!(switch(state, 0, 3, &[]), Ok(()));
    assert_eq!(switch(state, 0, 3, &[]), Ok(()));

    // A place is free, but no withdrawal is forgotten to make room for a stranger.
    assert_eq!(stage(state, new, 1), Err(Error::TooManyApps));
    assert_eq!(switch(state, new, 1, &[]), Err(Error::TooManyApps));
    assert_eq!(stage(state, 0, 2), Err(Error::PolicyOutdated));
    // A release that is only staged takes the place too.
    assert_eq!(stage(state, withdrawn, 2), Ok(()));
    assert_eq!(stage(state, 0, 4), Err(Error::TooManyApps));
}

#[test]
fn one_channel_too_many_evicts_the_least_recently_used() {
    let mut state = full();
    state.take_sequence(&id(0), 0).unwrap();
    add_channel(&mut state, limits::CHANNELS, 0);
    assert_eq!(state.channels.len(), limits::CHANNELS);
    assert!(state.has_channel(&id(0)) && state.has_channel(&id(limits::CHANNELS)));
    assert!(!state.has_channel(&id(1)));
}

#[test]
fn a_retirement_drops_the_release_s_key_and_a_withdrawal_the_channels_too() {
    let state = &mut full();
    let key = |state: &State| Arc::downgrade(&state.release(&id(0), |_| true).unwrap());
    let first = key(state);
    stage(state, 0, 2).unwrap();
    switch(state, 0, 2, &[2, 1]).unwrap();
    let second = key(state);
    let held = |state: &State| {
        (
            first.strong_count(),
            second.strong_count(),
            state.channels.len(),
        )
    };
    assert_eq!(held(state), (1, 1, limits::CHANNELS));
    switch(state, 0, 3, &[2]).unwrap();
    assert_eq!(held(state), (0, 1, limits::CHANNELS));
    switch(state, 0, 4, &[]).unwrap();
    assert_eq!(held(state), (0, 0, limits::CHANNELS / 2));
    assert!(state.channels.values().all(|channel| channel.app == id(1)));
}
