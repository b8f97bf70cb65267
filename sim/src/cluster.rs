//! The model: one first-come, first-served queue before nodes with slots and LRU caches.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use serde::Deserialize;

use crate::trace::{Invocation, Microseconds, Trace, from_seconds};

/// Times are in seconds.
#[derive(Deserialize)]
pub struct Settings {
    nodes: usize,
    slots: u32,
    cache: usize,
    keep_alive: f64,
    cold: f64,
    /// Only a system with zygotes has such a start.
    lukewarm: Option<f64>,
    warm: f64,
}

#[derive(Clone, Copy)]
pub enum Start {
    Cold,
    Lukewarm,
    Warm,
}

#[derive(Default)]
pub struct Outcome {
    /// For each invocation, from its arrival until its function's code begins.
    pub delays: Vec<Microseconds>,
    /// How many of each `Start`.
    pub starts: [u64; 3],
    /// How many invocations found no free slot.
    pub queued: u64,
}

/// A function in a node's cache.
struct Entry {
    function: u32,
    node: usize,
    /// When its first start is over.
    ready: Microseconds,
    /// When its last invocation ends, which may be in the future.
    idle: Microseconds,
}

struct Node {
    free: u32,
    /// Indices into `Cluster::entries`.
    cache: Vec<usize>,
}

struct Cluster<'a> {
    settings: &'a Settings,
    keep_alive: Microseconds,
    app_of: &'a [u32],
    nodes: Vec<Node>,
    entries: Vec<Entry>,
    /// The entries of each function and of each app, oldest first.
    by_function: Vec<Vec<usize>>,
    by_app: Vec<Vec<usize>>,
    /// Where the search for a node for the next cold start begins.
    turn: usize,
}

pub fn replay(trace: &Trace, settings: &Settings) -> Outcome {
    let mut cluster = Cluster::new(settings, &trace.app_of);
    let start_times = [
        settings.cold,
        settings.lukewarm.unwrap_or(0.0),
        settings.warm,
    ];
    let start_times = start_times.map(from_seconds);
    let capacity = settings.nodes * settings.slots as usize;
    let mut running = BinaryHeap::<Reverse<(Microseconds, usize)>>::new();
    let mut outcome = Outcome::default();
    outcome.delays.reserve_exact(trace.invocations.len());

    // Nothing overtakes in the queue, so the trace's order is also the order of dispatch.
    let mut now = 0;
    for &Invocation {
        arrival,
        duration,
        function,
    } in &trace.invocations
    {
        now = now.max(arrival);
        while let Some(&Reverse((end, node))) = running.peek()
            && (end <= now || running.len() == capacity)
        {
            now = now.max(end);
            cluster.nodes[node].free += 1;
            running.pop();
        }
        let (node, start, joined) = cluster.place(function, now);
        let ready = joined.unwrap_or(now + start_times[start as usize]);
        cluster.nodes[node].free -= 1;
        cluster.cache(node, function, now, ready, ready + duration);
        running.push(Reverse((ready + duration, node)));
        outcome.delays.push(ready - arrival);
        outcome.starts[start as usize] += 1;
        outcome.queued += u64::from(now > arrival);
    }
    outcome
}

impl<'a> Cluster<'a> {
    fn new(settings: &'a Settings, app_of: &'a [u32]) -> Self {
        let node = |_| Node {
            free: settings.slots,
            cache: Vec::new(),
        };
        Self {
            settings,
            keep_alive: from_seconds(settings.keep_alive),
            app_of,
            nodes: (0..settings.nodes).map(node).collect(),
            entries: Vec::new(),
            by_function: vec![Vec::new(); app_of.len()],
            by_app: vec![Vec::new(); app_of.len()],
            turn: 0,
        }
    }

    /// The node with the quickest start among those with a free slot, of which there must be one.
    /// If the invocation joins a start that is under way there, also when that is over.
    fn place(&mut self, function: u32, now: Microseconds) -> (usize, Start, Option<Microseconds>) {
        if let Some(node) = self.usable(&self.by_function[function as usize], now) {
            return (node, Start::Warm, None);
        }
        let app = self.app_of[function as usize] as usize;
        if self.settings.lukewarm.is_some()
            && let Some(node) = self.usable(&self.by_app[app], now)
        {
            return (node, Start::Lukewarm, None);
        }
        let mut entries = self.by_function[function as usize]
            .iter()
            .map(|&index| &self.entries[index]);
        if let Some(entry) = entries.find(|each| each.ready > now && self.nodes[each.node].free > 0)
        {
            return (entry.node, Start::Cold, Some(entry.ready));
        }
        let node = (self.turn..self.nodes.len())
            .chain(0..self.turn)
            .find(|&node| self.nodes[node].free > 0)
            .expect("the caller has waited for a free slot");
        self.turn = node + 1;
        (node, Start::Cold, None)
    }

    fn usable(&self, entries: &[usize], now: Microseconds) -> Option<usize> {
        entries
            .iter()
            .map(|&index| &self.entries[index])
            .find_map(|entry| {
                let alive = (entry.ready..=entry.idle + self.keep_alive).contains(&now);
                (alive && self.nodes[entry.node].free > 0).then_some(entry.node)
            })
    }

    /// Notes that from `now` to `idle` a slot of `node` has `function`, which begins at `ready`.
    fn cache(
        &mut self,
        node: usize,
        function: u32,
        now: Microseconds,
        ready: Microseconds,
        idle: Microseconds,
    ) {
        let cache = &mut self.nodes[node].cache;
        let known = cache
            .iter()
            .copied()
            .find(|&index| self.entries[index].function == function);
        if let Some(entry) = known.map(|index| &mut self.entries[index])
            && now <= entry.idle + self.keep_alive
        {
            (entry.ready, entry.idle) = (entry.ready.min(ready), entry.idle.max(idle));
            return;
        }
        let age = |&index: &usize| (self.entries[index].idle, self.entries[index].function);
        let full = cache.len() == self.settings.cache;
        let replaced = known.or_else(|| full.then(|| cache.iter().copied().min_by_key(age))?);
        let entry = Entry {
            function,
            node,
            ready,
            idle,
        };
        let index = replaced.unwrap_or(self.entries.len());
        if replaced.is_some() {
            let old = std::mem::replace(&mut self.entries[index], entry).function;
            for list in self.lists(old) {
                list.retain(|&other| other != index);
            }
        } else {
            cache.push(index);
            self.entries.push(entry);
        }
        for list in self.lists(function) {
            list.push(index);
        }
    }

    fn lists(&mut self, function: u32) -> [&mut Vec<usize>; 2] {
        let app = self.app_of[function as usize] as usize;
        [
            &mut self.by_function[function as usize],
            &mut self.by_app[app],
        ]
    }
}
