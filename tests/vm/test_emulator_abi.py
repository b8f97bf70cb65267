"""The emulator's SEV-SNP as emulator/examiner finds it, against AMD's manuals and KVM."""

import re
import struct
import subprocess
import zlib

import pytest
from wallet._build import firmware
from wallet._emulator import Control, machine_arguments
from wallet._errors import WalletError

PAGE = 4096
IMAGE, IMAGE_SIZE = 0x20_0000, 0x8_0000
UD, GP, PF, VC = (vector << 16 for vector in (6, 13, 14, 29))
NOT_VALIDATED = VC | 0x404
FAIL_INPUT, FAIL_PERMISSION, FAIL_INUSE, FAIL_SIZEMISMATCH, CARRY = 1, 2, 3, 6, 0x100
RAISE, MALFORMED = 1 << 48, 2 << 48
SIGNALLED = 0x8000
ALL_ONES = (1 << 64) - 1
PATTERN = 0x0123_4567_89AB_CDEF

LIES = ["lie-msr 80 bad081", "lie-ghcb 80000005 7 8", "lie-cpuid 40000000 9 0 0 0", "inject 0 1 0e"]

EXPECTED = {
    # What raises an exception.
    "sev_status": 0b10_0111,
    "cpuid": VC | 0x72,
    "port": VC | 0x7B,
    "host_msr": VC | 0x7C,
    "dr7": VC | 0x37,
    "vmmcall": VC | 0x81,
    "mmio": VC | 0x400,
    "ud2": UD,
    "clgi": UD,
    # The host's answers.
    "sev_info": 0x0002_0001_2F00_0001,
    "unknown_msr_request": 0x1234_5FF0,
    "lied_features": 0xBAD081,
    "features": 0x37081,
    "lied_jump_table": 7 << 48 | 8,
    "lied_cpuid": 9,
    "unknown_event": MALFORMED | 6,
    "missing_input": MALFORMED | 4,
    "bad_scratch": MALFORMED | 3,
    "unknown_msr": RAISE | 0x8000_0B0D,
    "private_guest_request": MALFORMED | 5,
    "mmio_ram": ALL_ONES,
    "mmio_emulator": ALL_ONES,
    "hpet": ALL_ONES,
    "control_port": 0xFF,
    # Page states and sizes.
    "make_private": 0,
    "read_unvalidated": NOT_VALIDATED,
    "adjust_unvalidated": NOT_VALIDATED,
    "large_on_small": FAIL_SIZEMISMATCH,
    "bad_size": FAIL_INPUT,
    "validate_shared_mapping": PF | 0b1001,
    "validate": 0,
    "validate_again": CARRY,
    "read_validated": 0,
    "adjust_own_vmpl": FAIL_PERMISSION,
    "read_as_shared": 0,
    "read_after_shared": NOT_VALIDATED,
    "bad_state_change": 1 << 32 | 2,
    "large_misaligned": FAIL_INPUT,
    "validate_large": 0,
    "read_large": 0,
    "rescind_within_large": 0,
    "read_rescinded": NOT_VALIDATED,
    "read_beside_rescinded": 0,
    "adjust_split_large": FAIL_SIZEMISMATCH,
    # The doorbell.
    "private_doorbell": MALFORMED | 5,
    "timer": SIGNALLED | 0x40,
    "timer_hv_count": 1,
    "self_ipi": SIGNALLED | 0x51,
    "before_eoi": 0,
    "after_eoi": SIGNALLED | 0x52,
    "no_further_signal_hv_count": 1,
    # VMPL-1.
    "aligned_vmsa": MALFORMED | 5,
    "create": 0,
    "run_missing": MALFORMED | 5,
    "run_unknown": 1 << 32 | 0x17,
    "replace_own_vmpl_0": MALFORMED | 5,
    "injected_hv_count": 1,
    "lower_pvalidate": GP,
    "lower_grants_own": 0,
    "lower_grants_more": FAIL_PERMISSION,
    "lower_replaces_vmpl_0": MALFORMED | 5,
    "run": 0x17,
    "own_ymm": PATTERN,
    "stored_ymm": PATTERN,
    "timer_of_other_vmpl": 0,
    "lower_timer": SIGNALLED | 0x60,
    "user_cpuid": VC | 0x72,
    "user_rmpadjust": GP,
    "user_exit": 3 << 16 | 0x403,
    # A second vCPU.
    "adjust_running_vmsa": FAIL_INUSE,
    "ipi_reply": SIGNALLED | 0x71,
    "preempting_ipi_reply": SIGNALLED | 0x73,
    "rounds_without_read": 0,
    "rounds_without_write": 0,
    "rounds_without_execute": 0,
    "adjust_destroyed_vmsa": 0,
    "awaiting_remap": 0xC0_0000,
    "read_remapped": NOT_VALIDATED,
}


def igvm(examiner):
    """An IGVM file of the examiner's flat image, which is its VMSA and then its memory."""
    data = examiner.ljust(PAGE + IMAGE_SIZE, b"\0")
    start = PAGE * 2
    directives = [
        (0x001, struct.pack("<IBBHQ", 1, 0, 2, 1, 0)),
        (0x101, struct.pack("<QII", 0x3_0000, 1, 0)),
        *(
            (0x302, struct.pack("<QIIII", IMAGE + offset, 1, start + PAGE + offset, 0, 0))
            for offset in range(0, IMAGE_SIZE, PAGE)
        ),
        (0x304, struct.pack("<QIIQ", 0xFFFF_FFFF_F000, 1, start, 0)),
    ]
    headers = b"".join(struct.pack("<II", kind, len(body)) + body for kind, body in directives)
    fixed = struct.pack("<4s4I", b"IGVM", 1, 24, len(headers), start + len(data))
    checksum = struct.pack("<I", zlib.crc32(fixed + bytes(4) + headers))
    return (fixed + checksum + headers).ljust(start, b"\0") + data


def qemu(folder, file, commands=()):
    (folder / "guest.igvm").write_bytes(file)
    machine = machine_arguments(
        firmware.locate().emulator,
        folder / "guest.igvm",
        cpus=2,
        memory=2 << 30,
        folder=folder,
        commands=commands,
    )
    command = ["timeout", "120", "qemu-system-x86_64", *machine, "-display", "none", "-no-reboot"]
    return subprocess.Popen(
        [*command, "-serial", "stdio"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    )


@pytest.fixture(scope="module")
def examination(tmp_path_factory):
    """The findings, the log, and the control channel's answers just before the end."""
    folder = tmp_path_factory.mktemp("exam,in ation")
    examiner = (firmware.locate().folder / "wallet-examiner").read_bytes()
    findings, answers = {}, {}
    with qemu(folder, igvm(examiner), ["option large-pages", *LIES]) as process:
        try:
            for line in process.stdout:
                name, value = line.split()
                findings[name] = int(value, 16)
                if name == "awaiting_remap":
                    answers = interrogate(Control(folder))
                    Control(folder).command("remap", findings[name])
            process.wait()
        finally:
            process.terminate()
    return findings, (folder / "emulator.log").read_text(), answers


def interrogate(control):
    def refusal(*command):
        with pytest.raises(WalletError) as error:
            control.command(*command)
        return str(error.value)

    return {
        "counters": control.counters(),
        "page": control.command("page", IMAGE),
        "find": control.command("find", 1, 15),
        "refusals": [
            refusal("remap", 3 << 30),
            refusal("run", 2, 0),
            refusal("x" * 200),
            refusal("remap"),
        ],
    }


def test_the_examiner_finds_what_the_manuals_say(examination):
    findings, log, _ = examination
    assert findings == EXPECTED, log
    assert "stopped: the guest asked for termination (set 0, reason 0)" in log.splitlines()[-1]


def test_each_violation_is_logged_once_with_vmpl_address_and_rip(examination):
    _, log, _ = examination
    pattern = r"violation: no permission: cpu=1 vmpl=1 access=(\w+) address=(\w+) rip=0x\w+"
    expected = [("read", "0x1000000"), ("write", "0x1001000"), ("execute", "0x1002000")]
    assert re.findall(pattern, log) == expected
    assert "erased by a shared access: cpu=0 vmpl=0 access=read address=0x800000" in log


def test_the_control_channel_answers(examination):
    _, _, answers = examination
    # Three times into VMPL-1 and back on the first vCPU, and on the second twice in and once back.
    assert answers["counters"]["vmpl_switches"] == 9
    assert answers["counters"]["exits"] > answers["counters"]["vmgexits"] > len(EXPECTED)
    state = {"private": 1, "validated": 1, "large": 0, "vmsa": 0}
    assert answers["page"] == {**state, "vmpl1": 15, "vmpl2": 0, "vmpl3": 0}
    assert answers["find"] == {"address": IMAGE}
    reasons = ["no page is at that address", "no such vCPU", "too long", "no such command"]
    assert all(reason in text for reason, text in zip(reasons, answers["refusals"], strict=True))


def test_a_file_that_cannot_be_launched_ends_qemu_with_the_reason(tmp_path):
    with qemu(tmp_path, b"not an IGVM file at all, but long enough") as process:
        assert process.wait() == 3
    reason = 'stopped: cannot launch the IGVM file: it does not start with "IGVM"\n'
    assert (tmp_path / "emulator.log").read_text() == reason
    with pytest.raises(WalletError, match="no emulator is running"):
        Control(tmp_path).counters()
