//! What the builder says of a function, in `.wallet/function.json`.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Deserialize)]
pub struct Description {
    version: u32,
    pub name: String,
    pub handler: String,
    pub arn: String,
    /// In seconds.
    timeout: f64,
    pub env: BTreeMap<String, String>,
    /// One event, or none.
    pub warmup: Vec<Box<RawValue>>,
    /// The secrets that it knows by their handles, if it has an I/O trustlet.
    pub secrets: Option<Vec<String>>,
    #[serde(default)]
    pub readable: Vec<String>,
    #[serde(default)]
    snapshot_safe: Vec<String>,
}

impl Description {
    pub fn read() -> Result<Self, Box<dyn Error>> {
        let description: Self = serde_json::from_slice(&fs::read(".wallet/function.json")?)?;
        match description.version {
            1 => Ok(description),
            other => Err(format!("this zygote cannot run a function of version {other}").into()),
        }
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs_f64(self.timeout)
    }

    /// Whether all requests may share what the start of its `bootstrap` has made.
    pub fn is_vouched_for(&self) -> bool {
        let mut places = self.snapshot_safe.iter();
        places.any(|place| place == "bootstrap" || place == "*")
    }
}
