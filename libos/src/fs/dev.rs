//! What is in /dev.

use super::Node;
use super::system::{Item, Kind};
use crate::file::{Binding, Device, Terminals};
use crate::net::relay;
use crate::snapshot::Snapshot;

#[rustfmt::skip]
pub const TREE: &[Item] = &[
    ("fd", Kind::Link("/proc/self/fd")),
    ("full", Kind::Device(Device::Full)),
    ("null", Kind::Device(Device::Null)),
    ("ptmx", Kind::Terminal(Terminals::open_master)),
    ("pts", Kind::Folder(&[("", Kind::Each(|kernel, _| kernel.terminals.numbers(), &Kind::Terminal(Terminals::open_slave)))])),
    ("random", Kind::Device(Device::Random)),
    ("shm", Kind::Mount(|kernel| Some(Node::Tmp(kernel.shm.clone())))),
    ("stderr", Kind::Link("/proc/self/fd/2")),
    ("stdin", Kind::Link("/proc/self/fd/0")),
    ("stdout", Kind::Link("/proc/self/fd/1")),
    ("tty", Kind::Terminal(Terminals::open_controlling)),
    ("urandom", Kind::Device(Device::Urandom)),
    ("wallet", Kind::Folder(WALLET)),
    ("zero", Kind::Device(Device::Zero)),
];

#[rustfmt::skip]
const WALLET: &[Item] = &[
    ("cite", Kind::Device(Device::Cite)),
    ("context", Kind::Device(Device::Context)),
    ("function", Kind::Device(Device::Function)),
    ("log", Kind::Device(Device::Log)),
    ("reached", Kind::Text(Snapshot::reached)),
    ("readable", Kind::Text(relay::readable)),
    ("relay", Kind::Device(Device::Relay)),
    ("request", Kind::Device(Device::Request)),
    ("restarted", Kind::Text(Snapshot::note)),
    ("snapshot", Kind::Device(Device::Snapshot)),
    ("state-key-code", Kind::Device(Device::StateKey(Binding::Code))),
    ("state-key-earlier", Kind::Device(Device::StateKey(Binding::EarlierCode))),
    ("state-key-name", Kind::Device(Device::StateKey(Binding::Name))),
    ("storage-key", Kind::Device(Device::StorageKey)),
];

/// Linux's number for the device of that name, or for that pseudo-terminal.
pub fn number(name: &str, terminal: Option<u32>) -> u64 {
    let (major, minor) = match (name, terminal) {
        (_, Some(number)) => (136, number),
        ("null", _) => (1, 3),
        ("zero", _) => (1, 5),
        ("full", _) => (1, 7),
        ("random", _) => (1, 8),
        ("urandom", _) => (1, 9),
        ("tty", _) => (5, 0),
        ("ptmx", _) => (5, 2),
        // Linux keeps this major number for local use.
        _ => (240, 0),
    };
    major << 8 | u64::from(minor)
}
