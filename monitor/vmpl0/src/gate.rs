//! Setting up a vCPU's gate at VMPL-1, and entering it.

use core::mem::offset_of;

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::ghcb::exit;
use wallet_abi::snp::rmp::permission::{EXECUTE_SUPERVISOR, EXECUTE_USER, READ, WRITE};
use wallet_abi::snp::vmsa::{EFER_SVME, Vmsa};
use wallet_dispatch::{Job, Mailbox, Stop, layout};
use wallet_snp::ghcb::VmsaTarget;
use wallet_svsm::layout::GUEST_LIMIT;
use wallet_svsm::parameters::Segment;
use wallet_svsm::{TRUSTLET_VMPL, vmsa};
use x86_64::registers::control::{Cr4Flags, EferFlags};
use x86_64::structures::paging::PageTableFlags as Flags;

use crate::boot::Machine;
use crate::cpu::Cpu;
use crate::launch_pages;
use crate::memory::{Pages, Shared};
use crate::panic::OrEnd;

/// No mapping has the user bit, so ring 3 reaches none of the gate.
const CODE: Flags = Flags::PRESENT.union(Flags::ACCESSED).union(Flags::DIRTY);
const TABLE: Flags = CODE.union(Flags::WRITABLE);
const CONSTANT: Flags = CODE.union(Flags::NO_EXECUTE);
const DATA: Flags = TABLE.union(Flags::NO_EXECUTE);

/// SMEP and SMAP keep ring 0 from ring 3's addresses, so no tenant's byte can run there.
const CR4: Cr4Flags = Cr4Flags::FSGSBASE
    .union(Cr4Flags::OSXSAVE)
    .union(Cr4Flags::SUPERVISOR_MODE_EXECUTION_PROTECTION)
    .union(Cr4Flags::SUPERVISOR_MODE_ACCESS_PREVENTION);

/// One vCPU's gate, as VMPL-0 sees it.
pub struct Gate {
    vmsa: Pages,
    /// Without SVME, so that the host cannot run the VMSA.
    efer: u64,
    mailbox: &'static Mailbox,
}

impl Gate {
    /// Builds the address space of [`layout`], and gives the host a VMSA that it cannot run yet.
    pub fn new(machine: &Machine, cpu: Cpu) -> Self {
        let image = &launch_pages::parameters().gate;
        assert!(image.entry != 0, "the firmware has no gate");
        let space = Space::new(cpu, machine.c_bit);
        image
            .segments
            .iter()
            .for_each(|segment| space.load(segment));
        space.allocate(layout::STACK, layout::STACK_END - layout::STACK);
        let cpuid = space.allocate(layout::CPUID, PAGE_SIZE);
        cpuid
            .write(0, launch_pages::cpuid())
            .or_end("cannot copy the CPUID page");
        let [ghcb, doorbell] = [layout::GHCB, layout::DOORBELL].map(|address| {
            let shared = Shared::allocate().address;
            set(&space.pages, address, 12, shared, DATA);
            shared
        });
        let place = space.allocate(layout::MAILBOX, PAGE_SIZE).address() as *mut Mailbox;
        // SAFETY: the page is fresh, large enough and never freed. The gate alone can reach it
        // besides, and does so as a `Mailbox`.
        let mailbox = unsafe {
            place.write(Mailbox::default());
            &*place
        };
        let [idle_table, user_table] = space.top_level_tables();
        space.map(layout::USER_TABLE, &user_table, PAGE_SIZE, DATA);

        let cr3 = idle_table.address() | machine.c_bit;
        let start = vmsa::long_mode(TRUSTLET_VMPL, image.entry, layout::STACK_END - 8, cr3);
        let registers = Vmsa {
            cr4: start.cr4 | CR4.bits(),
            efer: start.efer & !EFER_SVME | EferFlags::SYSTEM_CALL_EXTENSIONS.bits(),
            xcr0: layout::XCR0,
            rdi: machine.c_bit,
            rsi: user_table.address(),
            rdx: ghcb,
            rcx: doorbell,
            // Else ring 3 could name descriptors at address 0, which is its own.
            ldtr: Default::default(),
            ..start
        };
        let vmsa = Pages::new_vmsa(cpu, &registers);
        let target = VmsaTarget {
            address: vmsa.address(),
            apic_id: machine.apic_id(cpu.index()),
            vmpl: TRUSTLET_VMPL,
            sev_features: registers.sev_features,
        };
        cpu.ghcb()
            .register_vmsa(target)
            .or_end("the host refused the gate's VMSA");
        Self {
            vmsa,
            efer: registers.efer,
            mailbox,
        }
    }

    /// Has the gate run `job`. Only the mailbox says when it has, so whatever the host makes fail
    /// here merely keeps this vCPU waiting.
    pub fn dispatch(&self, cpu: Cpu, job: &mut Job) -> Stop {
        self.mailbox.dispatch(job, || {
            self.store(offset_of!(Vmsa, efer), self.efer | EFER_SVME);
            // A VMPL that KVM has preempted stays runnable, and KVM would pick it before the guest
            // and end the VM for its clear SVME. So wait until the gate has left by itself.
            cpu.run_vmpl(TRUSTLET_VMPL);
            while self.vmsa.read(offset_of!(Vmsa, guest_exit_code)) != Ok(exit::VMGEXIT) {
                cpu.run_vmpl(TRUSTLET_VMPL);
            }
            self.store(offset_of!(Vmsa, efer), self.efer);
            // The host may have run it on meanwhile, so the exit's code is read after the ring.
            if self.vmsa.read::<u8>(offset_of!(Vmsa, cpl)) != Ok(0)
                && self.vmsa.read(offset_of!(Vmsa, guest_exit_code)) == Ok(exit::VMGEXIT)
            {
                self.store(offset_of!(Vmsa, rip), layout::CALLED_HOST);
            }
        })
    }

    fn store(&self, offset: usize, value: u64) {
        let _ = self.vmsa.write(offset, &value);
    }
}

/// The gate's address space while it is built.
struct Space {
    cpu: Cpu,
    c_bit: u64,
    /// The page table for the 2 MiB at [`layout::GATE`].
    pages: Pages,
}

/// Zeroed pages that VMPL-1 can read and write.
fn granted(cpu: Cpu, size: u64) -> Pages {
    let pages = Pages::allocate(cpu, size / PAGE_SIZE);
    pages.grant(READ | WRITE);
    pages
}

/// Sets the entry for `address` in `table`, whose entries span 2 to the `shift` bytes.
fn set(table: &Pages, address: u64, shift: u32, target: u64, flags: Flags) {
    let index = (address >> shift) as usize % 512;
    table
        .write(index * 8, &(target | flags.bits()))
        .or_end("cannot write the gate's tables");
}

impl Space {
    fn new(cpu: Cpu, c_bit: u64) -> Self {
        Self {
            cpu,
            c_bit,
            pages: granted(cpu, PAGE_SIZE),
        }
    }

    fn map(&self, address: u64, pages: &Pages, size: u64, flags: Flags) {
        for offset in (0..size).step_by(PAGE_SIZE as usize) {
            set(
                &self.pages,
                address + offset,
                12,
                (pages.address() + offset) | self.c_bit,
                flags,
            );
        }
    }

    fn allocate(&self, address: u64, size: u64) -> Pages {
        let pages = granted(self.cpu, size);
        self.map(address, &pages, size, DATA);
        pages
    }

    /// Code and constants are shared between the vCPUs; data is copied for each.
    fn load(&self, segment: &Segment) {
        let (original, address) = (Pages::of_gate(segment), segment.virtual_address);
        if segment.flags & Segment::WRITABLE != 0 {
            let copy = self.allocate(address, segment.size);
            for offset in (0..segment.size as usize).step_by(PAGE_SIZE as usize) {
                let page = original.read::<[u8; PAGE_SIZE as usize]>(offset);
                page.and_then(|page| copy.write(offset, &page))
                    .or_end("cannot copy the gate");
            }
        } else if segment.flags & Segment::EXECUTABLE != 0 {
            // RMPADJUST refuses the last without the second. Ring 3 has no mapping of the page.
            original.grant(READ | EXECUTE_USER | EXECUTE_SUPERVISOR);
            self.map(address, &original, segment.size, CODE);
        } else {
            original.grant(READ);
            self.map(address, &original, segment.size, CONSTANT);
        }
    }

    /// Two tables that each map the gate and the direct map.
    fn top_level_tables(&self) -> [Pages; 2] {
        let [directory, gate, direct, idle, user] = [(); 5].map(|()| granted(self.cpu, PAGE_SIZE));
        let link = |table: &Pages, address, shift, next: &Pages| {
            set(table, address, shift, next.address() | self.c_bit, TABLE);
        };
        link(&directory, layout::GATE, 21, &self.pages);
        link(&gate, layout::GATE, 30, &directory);
        for address in (0..GUEST_LIMIT).step_by(1 << 30) {
            set(
                &direct,
                address,
                30,
                address | self.c_bit,
                DATA | Flags::HUGE_PAGE,
            );
        }
        for table in [&idle, &user] {
            link(table, layout::GATE, 39, &gate);
            link(table, layout::DIRECT_MAP, 39, &direct);
        }
        [idle, user]
    }
}
