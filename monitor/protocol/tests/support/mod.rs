//! The test vectors, and a monitor that has got as far as their first channel.

mod parts;
mod seeded;

pub use parts::Parts;
pub use seeded::Seeded;
use wallet_protocol::{Error, Function, Part, PendingReply, Protocol};

const VECTORS: &str = include_str!("../../../../tests/vectors/session.txt");

/// The guest's clock.
pub const NOW_MS: u64 = 1000;

pub fn vector(name: &str) -> Vec<u8> {
    let value = VECTORS
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(" = "));
    hex::decode(value.unwrap_or_else(|| panic!("no vector {name}"))).unwrap()
}

pub fn zygote() -> [u8; 48] {
    vector("zygote").try_into().unwrap()
}

/// The monitor of the vectors, which has given its evidence.
pub fn attested() -> (Protocol, Seeded) {
    let mut random = Seeded(0);
    let protocol = Protocol::new(&mut random);
    let evidence = protocol.attest_monitor(&vector("nonce"), |data| {
        assert_eq!(data[..], vector("report_data"));
        Some(vector("report"))
    });
    assert_eq!(evidence, Ok(vector("evidence")));
    (protocol, random)
}

pub struct Session {
    pub protocol: Protocol,
    pub random: Seeded,
    pub function: Function,
}

impl Session {
    /// Replays the start of the vectors, and checks each of the monitor's answers.
    pub fn start() -> Self {
        let (protocol, mut random) = attested();
        for name in ["provision", "roster"] {
            let change = protocol
                .load_policy(&vector(name), true, &mut random)
                .unwrap();
            assert_eq!(change.app[..], vector("app_id"));
            assert_eq!(
                change.acknowledgement,
                vector(&format!("{name}_acknowledgement"))
            );
        }

        let mut archive = Vec::new();
        let function = protocol.open_bundle(&zygote(), 0, &mut &vector("bundle")[..], &mut archive);
        assert_eq!(archive, vector("archive"));

        assert_eq!(
            protocol.open_channel(&vector("hello"), &mut random),
            Ok(vector("welcome"))
        );
        Self {
            protocol,
            random,
            function: function.unwrap(),
        }
    }

    pub fn open(&self, mut request: &[u8]) -> Result<PendingReply, Error> {
        let mut parts = Parts::default();
        let pending = self.protocol.open_request(
            |listed| *listed == self.function,
            NOW_MS,
            &mut request,
            &mut parts,
        )?;
        assert_eq!(parts.0, [(Part::Value(0), vector("input"))]);
        Ok(pending)
    }
}
