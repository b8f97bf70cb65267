//! The files of /proc/net: the interfaces and the open sockets.

use core::net::{IpAddr, Ipv4Addr};

use linux_raw_sys::net::*;

use super::{Address, BACKLOG, EPHEMERAL_PORTS, Socket};
use crate::fs::system::Item;
use crate::fs::system::Kind::{Fixed, Text};
use crate::kernel::USER;
use crate::prelude::*;

#[rustfmt::skip]
pub const TREE: &[Item] = &[
    ("dev", Text(dev)),
    ("if_inet6", Fixed("00000000000000000000000000000001 01 80 10 80       lo\n")),
    ("route", Fixed("Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n\
        eth0\t00000000\t00000000\t0001\t0\t0\t0\t00000000\t0\t0\t0\n")),
    ("tcp", Text(|kernel, _| inet(kernel, AF_INET, IPPROTO_TCP as u32))),
    ("tcp6", Text(|kernel, _| inet(kernel, AF_INET6, IPPROTO_TCP as u32))),
    ("udp", Text(|kernel, _| inet(kernel, AF_INET, IPPROTO_UDP as u32))),
    ("udp6", Text(|kernel, _| inet(kernel, AF_INET6, IPPROTO_UDP as u32))),
    ("unix", Text(unix)),
];

// Linux's numbers for the states of TCP.
const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const CLOSE: u8 = 7;
const CLOSE_WAIT: u8 = 8;
const LISTEN: u8 = 10;

pub fn backlog(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    Ok(format!("{BACKLOG}\n").into())
}

pub fn port_range(_: &Kernel, _: u32) -> Result<Vec<u8>> {
    Ok(format!("{}\t{}\n", EPHEMERAL_PORTS.start(), EPHEMERAL_PORTS.end()).into())
}

/// There are no packets, so each transfer counts as one.
fn dev(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let traffic = &kernel.network.traffic;
    let side = |tally: &Tally| format!("{1} {0} 0 0 0 0 0 0", tally.get().0, tally.get().1);
    let [looped, received, sent] = [&traffic.looped, &traffic.received, &traffic.sent].map(side);
    Ok(format!(
        "Inter-|   Receive                                                |  Transmit\n \
         face |bytes    packets errs drop fifo frame compressed multicast\
         |bytes    packets errs drop fifo colls carrier compressed\n    \
         lo: {looped} {looped}\n  eth0: {received} {sent}\n"
    )
    .into())
}

/// A heading, and a line for each open socket that `describe` takes. It gets the socket's inode.
fn table(
    kernel: &Kernel,
    heading: &str,
    mut describe: impl FnMut(&Socket, u64) -> Option<Vec<u8>>,
) -> Result<Vec<u8>> {
    let mut files = BTreeMap::new();
    for process in kernel.processes_where(|_| true) {
        for fd in process.files.numbers() {
            let file = process.files.get(fd as i32)?;
            files.insert(file.serial, file);
        }
    }
    let lines = files
        .iter()
        .filter_map(|(&inode, file)| describe(file.downcast()?, inode));
    Ok(heading.bytes().chain(lines.flatten()).collect())
}

/// As Linux prints it: the words of the address in the processor's byte order.
fn hexadecimal(address: Option<Address>, family: u32) -> String {
    let (ip, port) = match address {
        Some(Address::Inet(address)) => (address.ip(), address.port()),
        _ => (Ipv4Addr::UNSPECIFIED.into(), 0),
    };
    let octets = match ip {
        IpAddr::V4(ip) if family == AF_INET => ip.octets().to_vec(),
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => vec![0; 16],
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    };
    let words = octets.as_chunks().0.iter();
    let words: String = words
        .map(|&word| format!("{:08X}", u32::from_le_bytes(word)))
        .collect();
    format!("{words}:{port:04X}")
}

fn inet(kernel: &Kernel, family: u32, protocol: u32) -> Result<Vec<u8>> {
    let heading = "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   \
        uid  timeout inode\n";
    let mut slots = 0..;
    table(kernel, heading, |socket, inode| {
        let (local, peer) = (socket.local.borrow().clone(), socket.peer.borrow().clone());
        let state = match peer {
            _ if (socket.family, socket.protocol) != (family, protocol) => return None,
            _ if socket.is_listening() => LISTEN,
            _ if socket.is_connecting() => SYN_SENT,
            None if socket.kind == SOCK_DGRAM && local.is_bound() => CLOSE,
            None => return None,
            Some(_) if socket.inbox.reset.get() => return None,
            Some(_) if socket.inbox.ended.get() => CLOSE_WAIT,
            Some(_) => ESTABLISHED,
        };
        let [local, peer] = [Some(local), peer].map(|address| hexadecimal(address, family));
        let (slot, waiting) = (slots.next()?, socket.inbox.available(false));
        let line = format!(
            "{slot:4}: {local} {peer} {state:02X} 00000000:{waiting:08X} 00:00000000 00000000 \
             {USER:5}        0 {inode} 1 0000000000000000\n"
        );
        Some(line.into())
    })
}

fn unix(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    let heading = "Num       RefCount Protocol Flags    Type St Inode Path\n";
    table(kernel, heading, |socket, inode| {
        let Address::Unix { name, .. } = socket.local.borrow().clone() else {
            return None;
        };
        let mut line = format!(
            "0000000000000000: 00000002 00000000 {:08X} {:04X} {:02X} {inode:5}",
            u32::from(socket.is_listening()) << 16,
            socket.kind,
            if socket.is_connected() { 3 } else { 1 },
        )
        .into_bytes();
        line.extend(name.first().map(|_| b' '));
        line.extend(name.iter().map(|&byte| if byte == 0 { b'@' } else { byte }));
        line.push(b'\n');
        Some(line)
    })
}
