//! A trace in memory, whatever its format, and how a sample is scaled up.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// Whole numbers keep ties exact, and results the same on every machine.
pub type Microseconds = u64;

pub const MINUTE: Microseconds = 60_000_000;
/// With this, and 25 million invocations one after the other, no time overflows.
pub const MAX_DURATION_SECONDS: f64 = 86_400.0;
const MAX_INVOCATIONS: u64 = 25_000_000;
const MAX_FUNCTIONS: u64 = 1_000_000;

pub fn from_seconds(seconds: f64) -> Microseconds {
    (seconds * 1e6).round() as Microseconds
}

pub fn to_seconds(time: Microseconds) -> f64 {
    time as f64 / 1e6
}

#[derive(Deserialize)]
pub struct Scale {
    /// How much of the trace to take, from its start.
    pub minutes: Option<u32>,
    /// Each app appears this many times, as different apps.
    pub copies: u32,
    /// Each function is invoked this many times as often.
    pub load: u32,
    /// If set, the apps are dealt out to this many zygotes, and count as one app for each.
    pub zygotes: Option<u32>,
    pub seed: u64,
}

impl Scale {
    /// The number of invocations that a sample grows to, if that is within the limits.
    pub fn check(&self, functions: usize, invocations: u64) -> Result<usize> {
        let copies = u64::from(self.copies);
        let invocations = invocations.saturating_mul(copies * u64::from(self.load));
        ensure!(
            invocations <= MAX_INVOCATIONS,
            "that is over the limit of {} million invocations: lower --minutes, --copies or --load",
            MAX_INVOCATIONS / 1_000_000
        );
        ensure!(
            functions as u64 * copies <= MAX_FUNCTIONS,
            "that is over the limit of {MAX_FUNCTIONS} functions"
        );
        Ok(invocations as usize)
    }
}

#[derive(Clone, Copy)]
pub struct Invocation {
    pub arrival: Microseconds,
    pub duration: Microseconds,
    pub function: u32,
}

/// Numbers apps and functions as they first appear. A function's name is unique only in its app.
#[derive(Default)]
pub struct Names {
    apps: HashMap<Vec<u8>, u32>,
    /// By app.
    functions: Vec<HashMap<Vec<u8>, u32>>,
    /// By function.
    pub app_of: Vec<u32>,
}

impl Names {
    pub fn find(&self, app: &[u8], function: &[u8]) -> Option<u32> {
        self.functions[*self.apps.get(app)? as usize]
            .get(function)
            .copied()
    }

    pub fn add(&mut self, app: &[u8], function: &[u8]) -> u32 {
        self.find(app, function).unwrap_or_else(|| {
            let app = *self.apps.entry(app.to_vec()).or_insert_with(|| {
                self.functions.push(HashMap::new());
                self.functions.len() as u32 - 1
            });
            let number = self.app_of.len() as u32;
            self.functions[app as usize].insert(function.to_vec(), number);
            self.app_of.push(app);
            number
        })
    }

    pub fn apps(&self) -> usize {
        self.apps.len()
    }

    /// The number that `function` has in the `copy`th copy of the sample.
    pub fn in_copy(&self, function: u32, copy: u32) -> u32 {
        copy * self.app_of.len() as u32 + function
    }
}

pub struct Trace {
    /// In order of arrival.
    pub invocations: Vec<Invocation>,
    /// By function. No app's number is as high as the number of functions.
    pub app_of: Vec<u32>,
    format: &'static str,
    left_out: u64,
}

#[derive(Serialize)]
pub struct Facts {
    format: &'static str,
    invocations: usize,
    /// Those that are invoked.
    functions: usize,
    /// From the first arrival to the last.
    seconds: f64,
    /// The sum of the durations.
    work_seconds: f64,
    /// The file's invocations of functions whose durations are unknown.
    left_out: u64,
}

impl Trace {
    pub fn new(
        format: &'static str,
        mut invocations: Vec<Invocation>,
        names: &Names,
        scale: &Scale,
        left_out: u64,
    ) -> Result<Self> {
        ensure!(!invocations.is_empty(), "the trace has no invocations");
        invocations.sort_by_key(|invocation| invocation.arrival);
        let apps = names.apps() as u32;
        let app_of = (0..scale.copies)
            .flat_map(|copy| names.app_of.iter().map(move |app| copy * apps + app))
            .map(|app| scale.zygotes.map_or(app, |zygotes| app % zygotes))
            .collect();
        Ok(Self {
            invocations,
            app_of,
            format,
            left_out,
        })
    }

    pub fn facts(&self) -> Facts {
        let mut invoked = vec![false; self.app_of.len()];
        for invocation in &self.invocations {
            invoked[invocation.function as usize] = true;
        }
        let all = &self.invocations;
        Facts {
            format: self.format,
            invocations: all.len(),
            functions: invoked.into_iter().filter(|&invoked| invoked).count(),
            seconds: to_seconds(all[all.len() - 1].arrival - all[0].arrival),
            work_seconds: to_seconds(all.iter().map(|invocation| invocation.duration).sum()),
            left_out: self.left_out,
        }
    }
}
