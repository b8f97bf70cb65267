//! Counts what an import or a request costs, in terms that do not depend on the machine's speed.

use std::collections::BTreeSet;
use std::{fmt, fs};

use wallet_abi::PAGE_SIZE;
use wallet_abi::pal::{COMMON_BASE, COMMON_END};

/// The bit of RFLAGS that raises a trap after each instruction.
pub const TRAP_FLAG: i64 = 1 << 8;

#[derive(Default)]
pub struct Costs {
    pub started: bool,
    pub system_calls: u64,
    /// The program's, and the LibOS's.
    instructions: [u64; 2],
    code_pages: BTreeSet<u64>,
}

impl Costs {
    pub fn start() -> Self {
        Self {
            started: true,
            ..Self::default()
        }
    }

    pub fn step(&mut self, address: u64) {
        self.instructions[usize::from(address >= COMMON_BASE)] += 1;
        self.code_pages.insert(address / PAGE_SIZE);
    }
}

/// The trustlet's pages that this process no longer shares with the one it was forked from.
fn written_pages() -> u64 {
    let areas = fs::read_to_string("/proc/self/smaps").expect("/proc is mounted");
    let (mut is_trustlets, mut kibibytes) = (false, 0);
    for line in areas.lines() {
        let start = line.split_once('-').map(|(start, _)| start);
        if let Some(start) = start.and_then(|start| u64::from_str_radix(start, 16).ok()) {
            is_trustlets = start < COMMON_END;
        } else if let Some(size) = line.strip_prefix("Private_Dirty:").filter(|_| is_trustlets) {
            kibibytes += size.trim_matches([' ', 'k', 'B']).parse().unwrap_or(0);
        }
    }
    kibibytes * 1024 / PAGE_SIZE
}

impl fmt::Display for Costs {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [program, libos] = self.instructions;
        write!(
            out,
            "system_calls={} pages_written={} pages_run={} instructions={program} in_libos={libos}",
            self.system_calls,
            written_pages(),
            self.code_pages.len(),
        )
    }
}
