//! Runs the packer on small made-up inputs, and reads its output back with the `igvm` crate.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use igvm::{IgvmDirectiveHeader as Directive, IgvmFile, IgvmInitializationHeader};
use uuid::uuid;
use wallet_abi::snp::vmsa::Vmsa;
use wallet_svsm::layout::{self, Stack};
use wallet_svsm::parameters::{Gate, Parameters, Region, Segment};
use zerocopy::{FromBytes, IntoBytes};

const CODE: u32 = 5;
const DATA: u32 = 6;
const TEXT: u64 = layout::IMAGE.start;

/// Flags, address, contents and size in memory.
type Load = (u32, u64, &'static [u8], u64);

struct Inputs {
    monitor: Vec<Load>,
    gate: Vec<Load>,
    /// Start, size and kind.
    sections: Vec<[u32; 3]>,
    ovmf_filler: u8,
    reset_vector: [u8; 16],
}

impl Inputs {
    fn new() -> Self {
        Self {
            monitor: vec![
                (CODE, TEXT, b"code", 4),
                (DATA, TEXT + 0x1000, b"data", 0x1001),
            ],
            gate: vec![
                (CODE, Gate::BASE, b"gate", 4),
                (DATA, Gate::BASE + 0x3008, b"x", 1),
            ],
            sections: vec![
                [0x80_0000, 0x9000, 1],
                [0x80_D000, 0x1000, 2],
                [0x80_E000, 0x1000, 3],
                [0x80_F000, 0x1000, 4],
            ],
            ovmf_filler: 0,
            reset_vector: *b"\x0F\x20\xC0and then more",
        }
    }

    fn ovmf(&self) -> Vec<u8> {
        let header = [
            u32::from_le_bytes(*b"ASEV"),
            0,
            1,
            self.sections.len() as u32,
        ];
        let mut image = [header.as_bytes(), self.sections.as_bytes()].concat();
        let table = [
            0x2000u32.as_bytes(),
            22u16.as_bytes(),
            &uuid!("dc886566-984a-4798-a75e-5585a7bf67cc").to_bytes_le(),
            40u16.as_bytes(),
            &uuid!("96b582de-1fb2-45f7-baea-a366c55a082d").to_bytes_le(),
            &[0; 16],
            &self.reset_vector,
        ]
        .concat();
        image.resize(0x1000, self.ovmf_filler);
        image.resize(0x2000 - table.len(), 0);
        [image, table].concat()
    }

    /// The IGVM file and its launch digest, or the error message.
    fn pack(&self) -> Result<(Vec<u8>, String), String> {
        pack(&elf(&self.monitor), &elf(&self.gate), &self.ovmf())
    }
}

/// An executable that starts at its first segment.
fn elf(loads: &[Load]) -> Vec<u8> {
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x02\0\x3e\0\x01\0\0\0".to_vec();
    file.extend([loads[0].1, 64, 0].as_bytes());
    file.extend([0, 0, 64, 56, loads.len() as u16, 64, 0, 0].as_bytes());
    let mut offset = 64 + 56 * loads.len() as u64;
    for &(flags, address, bytes, size) in loads {
        file.extend([1, flags].as_bytes());
        file.extend([offset, address, address, bytes.len() as u64, size, 1].as_bytes());
        offset += bytes.len() as u64;
    }
    file.extend(loads.iter().flat_map(|load| load.2));
    file
}

fn pack(monitor: &[u8], gate: &[u8], ovmf: &[u8]) -> Result<(Vec<u8>, String), String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in [("monitor", monitor), ("gate", gate), ("ovmf", ovmf)] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let run = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wallet-igvm"));
        let done = command
            .args(arguments.split(' '))
            .current_dir(&folder)
            .output()
            .unwrap();
        match done.status.code() {
            Some(0) => Ok(String::from_utf8(done.stdout).unwrap()),
            Some(1) => Err(String::from_utf8(done.stderr).unwrap()),
            _ => panic!("{done:?}"),
        }
    };
    run("pack --monitor monitor --gate gate --ovmf ovmf --output out")?;
    Ok((
        fs::read(folder.path().join("out")).unwrap(),
        run("measure out")?,
    ))
}

fn changed(change: impl FnOnce(&mut Inputs)) -> Result<(Vec<u8>, String), String> {
    let mut inputs = Inputs::new();
    change(&mut inputs);
    inputs.pack()
}

fn packed() -> IgvmFile {
    IgvmFile::new_from_binary(&Inputs::new().pack().unwrap().0, None).unwrap()
}

fn measured_pages(file: &IgvmFile) -> BTreeMap<u64, &[u8]> {
    let pages = file
        .directives()
        .iter()
        .filter_map(|directive| match directive {
            Directive::PageData {
                gpa, flags, data, ..
            } if !flags.unmeasured() => Some((*gpa, &data[..])),
            _ => None,
        });
    pages.collect()
}

/// The entry that maps `address` in the monitor's page tables, or zero.
fn leaf(pages: &BTreeMap<u64, &[u8]>, address: u64) -> u64 {
    let mut entry = layout::PAGE_TABLES.start;
    for shift in [39, 30, 21, 12] {
        let table = <[u64; 512]>::read_from_bytes(pages[&(entry & 0xFF_FFFF_F000)]).unwrap();
        entry = table[(address >> shift) as usize % 512];
        assert_eq!(entry & 1, 0, "present before the C-bit has been proved");
        if entry == 0 || entry & 0x80 != 0 {
            break;
        }
    }
    entry
}

#[test]
fn the_digest_covers_the_monitor_the_gate_and_the_metadata_and_of_ovmfs_code_only_the_last_page() {
    let (file, digest) = Inputs::new().pack().unwrap();
    assert!(Inputs::new().pack().unwrap().0 == file);
    assert_eq!(changed(|inputs| inputs.ovmf_filler = 1).unwrap().1, digest);
    assert_ne!(
        changed(|inputs| inputs.reset_vector[15] = 0).unwrap().1,
        digest
    );
    assert_ne!(
        changed(|inputs| inputs.monitor[0].2 = b"cod3").unwrap().1,
        digest
    );
    assert_ne!(
        changed(|inputs| inputs.gate[0].2 = b"gat3").unwrap().1,
        digest
    );
    assert_ne!(
        changed(|inputs| inputs.sections[0][1] = 0x8000).unwrap().1,
        digest
    );
}

#[test]
fn the_reset_vector_is_a_measured_loop_and_the_guest_starts_after_it() {
    let file = packed();
    let pages = measured_pages(&file);
    assert_eq!(
        &pages[&layout::RESET_PAGE][0xFF0..],
        b"\xF4\xEB\xFDand then more"
    );
    let guest = Vmsa::read_from_bytes(pages[&layout::GUEST_BOOT_VMSA]).unwrap();
    assert_eq!(
        (guest.cs.base + guest.rip, guest.rax, guest.vmpl),
        (0xFFFF_FFF3, guest.cr0, 2)
    );
}

#[test]
fn the_cpuid_page_is_ovmfs_own_and_so_below_4_gib() {
    let file = packed();
    let cpuid = file
        .directives()
        .iter()
        .filter_map(|directive| match directive {
            Directive::PageData {
                gpa,
                data_type: igvm_defs::IgvmPageDataType::CPUID_DATA,
                ..
            } => Some(*gpa),
            _ => None,
        });
    assert_eq!(cpuid.collect::<Vec<_>>(), [0x80_E000]);
}

#[test]
fn the_policy_allows_neither_debugging_nor_migration() {
    let file = packed();
    let [IgvmInitializationHeader::GuestPolicy { policy, .. }] = file.initializations() else {
        panic!("no policy");
    };
    assert_eq!(*policy, 0x3_0000);
}

#[test]
fn the_parameters_describe_ovmf_and_the_gate() {
    let file = packed();
    let pages = measured_pages(&file);
    let (Parameters { firmware, gate }, _) =
        Parameters::read_from_prefix(pages[&layout::PARAMETERS]).unwrap();
    assert_eq!(
        firmware.image,
        Region {
            start: 0xFFFF_E000,
            end: 1 << 32
        }
    );
    assert_eq!(
        firmware.memory[0],
        Region {
            start: 0x80_0000,
            end: 0x80_9000
        }
    );
    assert_eq!(
        [
            firmware.secrets_page,
            firmware.cpuid_page,
            firmware.calling_area
        ],
        [0x80_D000, 0x80_E000, 0x80_F000]
    );
    let physical_address = layout::GATE.start + 0x3000;
    let data = Segment {
        physical_address,
        virtual_address: Gate::BASE + 0x3000,
        size: 0x1000,
        flags: 6,
    };
    assert_eq!((gate.entry, gate.segments[1]), (Gate::BASE, data));
    assert_eq!(&pages[&physical_address][7..10], b"\0x\0");
}

#[test]
fn only_code_is_executable_and_only_the_shared_pages_are_shared() {
    let file = packed();
    let pages = measured_pages(&file);
    let guest = (0..layout::GUEST_LIMIT)
        .step_by(1 << 30)
        .map(|address| layout::DIRECT_MAP + address);
    for address in layout::MONITOR.step_by(4096).chain(guest) {
        let entry = leaf(&pages, address);
        assert_eq!(
            entry != 0 && entry >> 63 == 0,
            address == TEXT,
            "{address:#x}"
        );
        assert_eq!(
            entry >> layout::ENTRY_SHARED_BIT & 1 == 1,
            layout::SHARED.contains(&address)
        );
    }
    for read_only in [TEXT, layout::PARAMETERS, layout::SECRETS] {
        assert_eq!(leaf(&pages, read_only) & 0xFF_FFFF_F002, read_only);
    }
    for unmapped in [
        0,
        layout::PAGE_TABLES.start,
        layout::DIRECT_MAP + layout::GUEST_LIMIT,
    ] {
        assert_eq!(leaf(&pages, unmapped), 0);
    }
}

#[test]
fn every_stack_lies_between_guard_pages_and_the_first_vcpus_are_measured() {
    let file = packed();
    let pages = measured_pages(&file);
    for cpu in 0..layout::MAX_CPUS {
        for stack in Stack::ALL.map(|stack| stack.range(cpu)) {
            assert_eq!(
                [leaf(&pages, stack.start - 1), leaf(&pages, stack.end)],
                [0, 0]
            );
            assert!(
                stack
                    .step_by(4096)
                    .all(|page| pages.contains_key(&page) == (cpu == 0) && leaf(&pages, page) != 0)
            );
        }
    }
}

#[test]
fn a_bad_input_is_refused_with_its_cause() {
    let refused = |cause: &str, change: fn(&mut Inputs)| {
        let message = changed(change).err().unwrap_or_default();
        assert!(message.contains(cause), "{cause}: {message}");
    };
    refused("both writable and executable", |inputs| {
        inputs.monitor[0].0 = 7
    });
    refused("entry point", |inputs| inputs.monitor[0].0 = 4);
    refused("not its first byte", |inputs| inputs.monitor[0].1 += 8);
    refused("reset vector", |inputs| inputs.reset_vector[0] = 0x90);
    refused("does not start on a page", |inputs| {
        inputs.monitor[1].1 = TEXT + 8
    });
    refused("smaller than its contents", |inputs| {
        inputs.monitor[1].3 = 1
    });
    refused("lies outside", |inputs| inputs.monitor[1].3 = u64::MAX);
    refused("gate: the segment at 0xffffffff80100000", |inputs| {
        inputs.gate[1].1 = Gate::BASE + (1 << 20)
    });
    refused("overlaps", |inputs| inputs.sections[0][1] = 0xE000);
    refused("overlaps", |inputs| inputs.sections[0][0] = 0xFFFF_8000);
    refused("not whole pages", |inputs| inputs.sections[0][1] = 1);
    refused("unknown kind", |inputs| inputs.sections[0][2] = 9);
    refused("SVSM calling area", |inputs| inputs.sections.truncate(3));
    refused("the limit is 16", |inputs| {
        inputs.sections.resize(17, [0, 0, 1])
    });

    let (monitor, gate) = (elf(&Inputs::new().monitor), elf(&Inputs::new().gate));
    assert!(
        pack(&monitor, &gate, &[0; 4096])
            .unwrap_err()
            .contains("no SEV metadata")
    );
    assert!(pack(&monitor, &gate, b"").unwrap_err().contains("0 bytes"));
    assert!(
        pack(b"#!/bin/sh", &gate, b"")
            .unwrap_err()
            .contains("not an ELF file")
    );
}
