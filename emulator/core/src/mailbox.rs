//! The part of a vCPU that other vCPUs can change. They kick it afterwards.

use wallet_abi::snp::VMPL_COUNT;
use wallet_abi::snp::ghcb::exit;

use crate::apic::Apic;

/// Where a VMSA is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmsaAt {
    /// A host page that the guest has no address for.
    Launch(u64),
    Guest(u64),
}

/// One VMPL of one vCPU, as KVM keeps it.
#[derive(Default)]
pub(crate) struct Plane {
    /// AP creation has named it. Plane 0 always exists.
    pub exists: bool,
    pub vmsa: Option<VmsaAt>,
    /// It runs unless a more privileged plane is runnable too.
    pub runnable: bool,
    /// While it is the selected plane, the vCPU sleeps.
    pub halted: bool,
    pub apic: Apic,
    pub nmi: bool,
    /// A hostile host wants this vector in the doorbell, whatever the APIC says.
    pub forced_vector: Option<u8>,
    /// And this one after so many VMGEXITs.
    pub storm: (u8, u64),
}

impl Plane {
    pub fn has_event(&self) -> bool {
        self.nmi || self.apic.deliverable().is_some()
    }

    /// A storm keeps to VMGEXITs, so that it never interrupts the handler of its last #HV.
    pub fn take_forced_vector(&mut self, last_exit: u64) -> Option<u8> {
        let (vector, left) = &mut self.storm;
        if last_exit == exit::VMGEXIT && *left > 0 {
            *left -= 1;
            return Some(*vector);
        }
        self.forced_vector.take()
    }
}

#[derive(Default)]
pub(crate) struct Mailbox {
    pub planes: [Plane; VMPL_COUNT],
    /// The plane whose VMSA the vCPU holds in its registers.
    pub loaded: Option<usize>,
    /// That VMSA was replaced or destroyed, and the vCPU has yet to let go of it.
    pub evicted: bool,
    /// How many other vCPUs wait to write that VMSA.
    pub writers: u32,
    /// The selected plane is to leave its halt.
    pub woken: bool,
    /// A hostile host wants this VMPL to run now.
    pub forced_vmpl: Option<usize>,
}

impl Mailbox {
    /// A vCPU as the launch leaves it. All but the first wait to be started.
    pub fn new(vmsa: Option<VmsaAt>, first: bool) -> Self {
        let mut mailbox = Self::default();
        mailbox.planes[0] = Plane {
            exists: true,
            vmsa,
            halted: !first,
            ..Plane::default()
        };
        mailbox
    }

    /// The plane that the vCPU belongs to now (`kvm_vcpu_select_plane`).
    pub fn select(&mut self) -> usize {
        let runnable = self.planes.iter().position(|plane| plane.runnable);
        let plane = runnable.unwrap_or(0);
        self.planes[plane].runnable = true;
        plane
    }
}
