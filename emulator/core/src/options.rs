//! The ways in which the emulated platform can differ from the default, which is today's KVM.
//!
//! A line `option NAME` in the launch file's commands turns one on.

macro_rules! options {
    ($($(#[$about:meta])* $variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Opt {
            $($(#[$about])* $variant,)*
        }

        const NAMES: &[(&str, Opt)] = &[$(($name, Opt::$variant)),*];
    };
}

options! {
    // Other hosts, and other things that a processor is allowed to do.
    /// KVM takes the launch VMSA as a page of the guest's, and makes none of its own.
    DirectVmsa = "direct-vmsa",
    /// The host backs private memory with 2 MiB RMP entries where it can.
    LargePages = "large-pages",
    /// A permission that the guest revokes lasts until it has run INVLPGB and TLBSYNC.
    StaleTlb = "stale-tlb",
    /// A page that has just been validated must be read before it is written.
    StaleCache = "stale-cache",

    // Each of these breaks a rule that a guest depends on.
    /// The loader cannot add memory outside the guest's RAM.
    NoRequiredMemory = "no-required-memory",
    /// The vCPUs are of another model than `EPYC-v4`, which shows in their launch VMSAs.
    OtherModel = "other-model",
    /// The CPUID page is that of another processor.
    WrongCpuid = "wrong-cpuid",
    /// An exit from ring 3 changes a register.
    LostRegisters = "lost-registers",
    /// A fetch through a mapping without the C-bit is a shared access.
    SharedFetch = "shared-fetch",
    /// AP creation for a VMPL does not wake a halted VMPL-0.
    NoWake = "no-wake",
    /// INVLPGB and TLBSYNC are undefined.
    NoInvlpgb = "no-invlpgb",
    /// A 4 KiB operation within a 2 MiB entry fails.
    NoSplit = "no-split",
    /// A halted VMSA stays in use.
    NoHaltExit = "no-halt-exit",
    /// The APIC's timer counts in steps of 40 ns.
    SlowTimer = "slow-timer",
    /// AP creation's action 0 makes a VMPL runnable.
    EagerPlanes = "eager-planes",
    /// With `stale-tlb`, not even INVLPGB and TLBSYNC end a revoked permission.
    NoFlush = "no-flush",
    /// RMPADJUST reports success for a page that is not validated.
    AdjustUnvalidated = "adjust-unvalidated",
    /// A write to a running VMSA goes through, and is lost.
    WriteRunningVmsa = "write-running-vmsa",
}

/// The start of a line that names an option.
pub const PREFIX: &[u8] = b"option ";

/// A set of options.
#[derive(Clone, Copy, Default)]
pub struct Options(u32);

impl Options {
    /// The options that the lines of `script` name. `None` if one is unknown.
    pub fn parse(script: &[u8]) -> Option<Self> {
        let lines = script.split(|&byte| byte == b'\n');
        let mut names = lines.filter_map(|line| line.strip_prefix(PREFIX));
        names.try_fold(Self::default(), |options, name| {
            let (_, option) = NAMES.iter().find(|known| known.0.as_bytes() == name)?;
            Some(options.with(*option))
        })
    }

    pub fn with(self, option: Opt) -> Self {
        Self(self.0 | 1 << option as u32)
    }

    pub fn has(self, option: Opt) -> bool {
        self.0 >> option as u32 & 1 != 0
    }
}
