//! Which instructions raise #VC, and how the host answers good and bad requests.

use wallet_abi::snp::ghcb::{exit, ioio};
use wallet_abi::snp::{MSR_SEV_STATUS, msr_protocol};

use crate::cpu::{attempt, peek, read_msr, try_read};
use crate::ghcb::{Ghcb, RAX, RCX, SCRATCH, msr_call};
use crate::layout::{HOLE, IMAGE, SHARED};

pub fn examine(ghcb: Ghcb) {
    ghcb.report("sev_status", read_msr(MSR_SEV_STATUS));
    ghcb.report("cpuid", attempt!("cpuid", in("eax") 0xD));
    ghcb.report("port", attempt!("out 0x80, al"));
    ghcb.report("host_msr", attempt!("rdmsr", in("ecx") 0x1B));
    ghcb.report("dr7", attempt!("mov dr7, rax", in("rax") 0x400));
    ghcb.report("vmmcall", attempt!("vmmcall"));
    ghcb.report("mmio", try_read(HOLE));
    ghcb.report("ud2", attempt!("ud2"));
    ghcb.report("clgi", attempt!("clgi"));

    ghcb.report("sev_info", msr_call(msr_protocol::SEV_INFO_REQUEST));
    ghcb.report("unknown_msr_request", msr_call(0x1234_5FF0));
    ghcb.report("lied_features", msr_call(msr_protocol::FEATURES_REQUEST));
    ghcb.report("features", msr_call(msr_protocol::FEATURES_REQUEST));
    ghcb.report("lied_jump_table", ghcb.call(exit::AP_JUMP_TABLE, 1, 0, &[]));
    ghcb.call(exit::CPUID, 0, 0, &[(RAX, 0x4000_0000), (RCX, 0)]);
    ghcb.report("lied_cpuid", ghcb.get(RAX));

    ghcb.report("unknown_event", ghcb.call(0x8000_0FFF, 0, 0, &[]));
    ghcb.report("missing_input", ghcb.call(exit::CPUID, 0, 0, &[(RAX, 0)]));
    ghcb.report(
        "bad_scratch",
        ghcb.call(exit::MMIO_READ, HOLE, 4, &[(SCRATCH, IMAGE)]),
    );
    ghcb.report("unknown_msr", ghcb.write_msr(0xC001_0117, 0));
    ghcb.report(
        "private_guest_request",
        ghcb.call(exit::GUEST_REQUEST, IMAGE, IMAGE, &[]),
    );

    // None of these may reach memory or the emulator's own devices.
    for (name, address) in [
        ("mmio_ram", IMAGE),
        ("mmio_emulator", 1 << 32),
        ("hpet", 0xFED0_0000),
    ] {
        ghcb.call(exit::MMIO_READ, address, 8, &[(SCRATCH, ghcb.buffer())]);
        ghcb.report(name, peek(SHARED + ghcb.buffer()));
    }
    ghcb.call(
        exit::IOIO,
        0x2ED << ioio::PORT_SHIFT | ioio::SIZE_8 | ioio::IN,
        0,
        &[],
    );
    ghcb.report("control_port", ghcb.get(RAX));
}
