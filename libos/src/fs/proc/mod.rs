//! What is in /proc. Its files have Linux's formats.

mod machine;
mod memory;
mod process;

pub use memory::sizes;

use super::Node;
use super::system::Item;
use super::system::Kind::{Detail, Each, Fixed, Folder, Held, Link, Own, Text};
use crate::kernel::{HOST_NAME, RELEASE, VERSION};
use crate::net::tables;
use crate::prelude::*;
use crate::processor;
use crate::task::MAX_THREADS;

/// The unit of processor time in /proc and in `times`.
pub const TICK: u64 = SECOND / 100;

fn line(value: impl core::fmt::Display) -> Result<Vec<u8>> {
    Ok(format!("{value}\n").into())
}

#[rustfmt::skip]
pub const TREE: &[Item] = &[
    ("", Each(|kernel, _| kernel.processes.borrow().keys().copied().collect(), &Folder(PROCESS))),
    ("cmdline", Fixed("\n")),
    ("cpuinfo", Text(processor::cpuinfo)),
    ("diskstats", Fixed("")),
    ("filesystems", Fixed("nodev\tsysfs\nnodev\ttmpfs\nnodev\tproc\n\twallet\n")),
    ("loadavg", Text(machine::loadavg)),
    ("meminfo", Text(machine::meminfo)),
    ("modules", Fixed("")),
    ("mounts", Link("self/mounts")),
    ("net", Link("self/net")),
    ("partitions", Fixed("major minor  #blocks  name\n\n")),
    ("self", Own(|t| format!("{}", t.process.id.get()))),
    ("stat", Text(machine::stat)),
    ("swaps", Fixed("Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n")),
    ("sys", Folder(SETTINGS)),
    ("thread-self", Own(|t| format!("{}/task/{}", t.process.id.get(), t.id.get()))),
    ("uptime", Text(machine::uptime)),
    ("version", Text(|_, _| line(format_args!("Linux version {RELEASE} (wallet) (rustc) {VERSION}")))),
    ("vmstat", Text(machine::vmstat)),
];

#[rustfmt::skip]
const SETTINGS: &[Item] = &[
    ("fs", Folder(&[
        ("file-max", Text(|_, _| line(i64::MAX))),
        ("nr_open", Text(|_, _| line(crate::file::MAX_DESCRIPTORS))),
        ("pipe-max-size", Fixed("1048576\n")),
    ])),
    ("kernel", Folder(&[
        ("cap_last_cap", Text(|_, _| line(linux::CAP_LAST_CAP))),
        ("hostname", Text(|_, _| line(HOST_NAME))),
        ("ngroups_max", Text(|_, _| line(linux::NGROUPS_MAX))),
        ("osrelease", Text(|_, _| line(RELEASE))),
        ("ostype", Fixed("Linux\n")),
        ("pid_max", Fixed("4194304\n")),
        ("random", Folder(&[
            ("boot_id", Text(machine::boot_id)),
            ("entropy_avail", Fixed("256\n")),
            ("poolsize", Fixed("256\n")),
            ("uuid", Text(machine::uuid)),
        ])),
        ("randomize_va_space", Fixed("0\n")),
        ("threads-max", Text(|_, _| line(MAX_THREADS))),
        ("version", Text(|_, _| line(VERSION))),
    ])),
    ("net", Folder(&[
        ("core", Folder(&[("somaxconn", Text(tables::backlog))])),
        ("ipv4", Folder(&[("ip_local_port_range", Text(tables::port_range))])),
    ])),
    ("vm", Folder(&[
        ("max_map_count", Text(|_, _| line(i32::MAX))),
        ("mmap_min_addr", Fixed("65536\n")),
        ("overcommit_memory", Fixed("1\n")),
        ("swappiness", Fixed("0\n")),
    ])),
];

#[rustfmt::skip]
const PROCESS: &[Item] = &[
    ("auxv", Text(|kernel, id| process::on_stack(kernel, id, |stack| stack.auxiliary))),
    ("cgroup", Fixed("0::/\n")),
    ("cmdline", Text(|kernel, id| process::on_stack(kernel, id, |stack| stack.arguments))),
    ("comm", Text(|kernel, id| process::comm(kernel, [id, 0]))),
    ("cpuset", Fixed("/\n")),
    ("cwd", Held(|kernel, [id, _]| Ok(kernel.process(id)?.folder.borrow().clone()))),
    ("environ", Text(|kernel, id| process::on_stack(kernel, id, |stack| stack.environment))),
    ("exe", Held(|kernel, [id, _]| Ok(kernel.process(id)?.program.borrow().node.clone()))),
    ("fd", Folder(&[("", Each(process::descriptors, &Held(|kernel, [id, fd]| Ok(Node::of(&kernel.process(id)?.files.get(fd as i32)?)))))])),
    ("fdinfo", Folder(&[("", Each(process::descriptors, &Detail(process::fdinfo)))])),
    ("io", Text(process::io)),
    ("limits", Text(process::limits)),
    ("maps", Text(memory::maps)),
    ("mountinfo", Text(machine::mountinfo)),
    ("mounts", Text(machine::mounts)),
    ("net", Folder(tables::TREE)),
    ("oom_score", Fixed("0\n")),
    ("oom_score_adj", Fixed("0\n")),
    ("root", Link("/")),
    ("smaps", Text(memory::smaps)),
    ("smaps_rollup", Text(memory::smaps_rollup)),
    ("stat", Text(|kernel, id| process::stat(kernel, [id, 0]))),
    ("statm", Text(memory::statm)),
    ("status", Text(|kernel, id| process::status(kernel, [id, 0]))),
    ("task", Folder(&[("", Each(process::threads, &Folder(THREAD)))])),
];

#[rustfmt::skip]
const THREAD: &[Item] = &[
    ("cgroup", Link("../../cgroup")),
    ("children", Detail(process::children)),
    ("cmdline", Link("../../cmdline")),
    ("comm", Detail(process::comm)),
    ("cwd", Link("../../cwd")),
    ("environ", Link("../../environ")),
    ("exe", Link("../../exe")),
    ("fd", Link("../../fd")),
    ("maps", Link("../../maps")),
    ("mountinfo", Link("../../mountinfo")),
    ("stat", Detail(process::stat)),
    ("statm", Link("../../statm")),
    ("status", Detail(process::status)),
];
