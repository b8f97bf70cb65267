//! What is in /sys: the one processor and its caches.

use super::system::Kind::{Each, Fixed, Folder, Text};
use super::system::{Item, Kind};
use crate::prelude::*;
use crate::processor::{self, Cache};

/// The only processor, as a list or a number, and as a mask.
const ZERO: Kind = Fixed("0\n");
const MASK: Kind = Fixed("1\n");

#[rustfmt::skip]
pub const TREE: &[Item] = &[
    ("block", Folder(&[])),
    ("class", Folder(&[("power_supply", Folder(&[]))])),
    ("devices", Folder(&[("system", Folder(&[("cpu", Folder(&[
        ("cpu0", Folder(&[
            ("cache", Folder(&[("index", Each(|_, _| (0..processor::caches().len() as u32).collect(), &Folder(CACHE)))])),
            ("topology", Folder(TOPOLOGY)),
        ])),
        ("kernel_max", ZERO),
        ("offline", Fixed("\n")),
        ("online", ZERO),
        ("possible", ZERO),
        ("present", ZERO),
    ]))]))])),
];

const TOPOLOGY: &[Item] = &[
    ("core_cpus", MASK),
    ("core_cpus_list", ZERO),
    ("core_id", ZERO),
    ("core_siblings", MASK),
    ("core_siblings_list", ZERO),
    ("package_cpus", MASK),
    ("package_cpus_list", ZERO),
    ("physical_package_id", ZERO),
    ("thread_siblings", MASK),
    ("thread_siblings_list", ZERO),
];

#[rustfmt::skip]
const CACHE: &[Item] = &[
    ("coherency_line_size", Text(|_, n| of_cache(n, |cache| cache.line))),
    ("id", ZERO),
    ("level", Text(|_, n| of_cache(n, |cache| cache.level))),
    ("number_of_sets", Text(|_, n| of_cache(n, |cache| cache.sets))),
    ("physical_line_partition", Text(|_, n| of_cache(n, |cache| cache.partitions))),
    ("shared_cpu_list", ZERO),
    ("shared_cpu_map", MASK),
    ("size", Text(|_, n| of_cache(n, |cache| format!("{}K", cache.size() >> 10)))),
    ("type", Text(|_, n| of_cache(n, |cache| cache.kind))),
    ("ways_of_associativity", Text(|_, n| of_cache(n, |cache| cache.ways))),
];

fn of_cache<T: core::fmt::Display>(index: u32, field: fn(&Cache) -> T) -> Result<Vec<u8>> {
    let value = processor::caches().get(index as usize).map(field);
    Ok(format!("{}\n", value.ok_or(ENOENT)?).into())
}
