"""Stock Linux as a client of the emulator, and the real monitor under a hostile host."""

import ast
from contextlib import suppress

import pytest
from testkit.machines.hostile_host import PAGE_TAKEN, termination, wait_for_log
from testkit.machines.in_guest import python
from testkit.rust_examples import example
from wallet import _node
from wallet._attestation.launch import launch_digest
from wallet._build import firmware
from wallet._emulator import Control
from wallet._errors import WalletError
from wallet._node import logs
from wallet._system.tools import run

INVALID_PARAMETER = 0x16
REPORT_DATA = bytes(range(64))
# The main stack of the monitor's second vCPU.
MONITOR_STACK = range(0x80_0069_0000, 0x80_006D_0000, 4096)


def extended_report(node, vmpl):
    """The status, report and certificate table that Linux's sev-guest driver gets."""
    script = f"""
        import ctypes, fcntl, struct
        SNP_GET_EXT_REPORT = 0xC0205302
        buffer, at = ctypes.create_string_buffer, ctypes.addressof
        table, response = buffer(16384), buffer(4000)
        request = buffer(struct.pack("<64sI28xQI4x", {REPORT_DATA}, {vmpl}, at(table), len(table)))
        with open("/dev/sev-guest") as device:
            call = struct.pack("BQQQ", 1, at(request), at(response), 0)
            fcntl.ioctl(device, SNP_GET_EXT_REPORT, call)
        status, size = struct.unpack_from("<II", response)
        print((status, response.raw[32 : 32 + size], table.raw))
    """
    return python(node, script)


def verify_with_the_sev_crate(folder, report, table, root):
    (folder / "report").write_bytes(report)
    (folder / "table").write_bytes(table)
    printed = run(example("sev_verify"), folder / "report", folder / "table", root)
    vmpl, measurement, report_data = ast.literal_eval(printed)
    return vmpl, bytes(measurement), bytes(report_data)


def test_linux_finds_sev_snp_and_vmpl_2(node):
    messages = node.run(["dmesg"]).stdout.decode()
    assert "Memory Encryption Features active: AMD SEV SEV-ES SEV-SNP" in messages
    assert "SNP running at VMPL2" in messages
    # Linux takes this name from the CPUID page.
    assert b"QEMU TCG CPU" in node.run(["cat", "/proc/cpuinfo"]).stdout


def test_x87_loads_on_one_vcpu_do_not_derail_the_exits_of_another(node):
    """On QEMU's first CPU they would: see "Working around QEMU" in docs/emulator.md."""
    script = """
        import ctypes, mmap, os, time
        def repeat(cpu, code):
            os.sched_setaffinity(0, [cpu])
            page = mmap.mmap(-1, 4096, prot=7)
            page.write(bytes.fromhex(code + "ffcf 75f4 c3"))  # dec edi; jnz to the start; ret
            address = ctypes.addressof(ctypes.c_char.from_buffer(page))
            run = ctypes.CFUNCTYPE(None, ctypes.c_int)(address)
            end = time.monotonic() + 3
            while time.monotonic() < end:
                run(1000)
        if not os.fork():
            repeat(1, "d97424c0 d96424c0")  # fnstenv [rsp - 64]; fldenv [rsp - 64]
            os._exit(0)
        repeat(0, "53 31c0 0fa2 5b 90 90")  # push rbx; xor eax, eax; cpuid; pop rbx; nop; nop
        print(os.wait()[1])
    """
    assert python(node, script) == 0


def test_the_sev_crate_accepts_a_report_from_the_stock_driver(node, tmp_path):
    status, report, table = extended_report(node, vmpl=2)
    assert status == 0
    measurement = launch_digest(firmware.locate().igvm.read_bytes(), node.cpus)
    found = verify_with_the_sev_crate(tmp_path, report, table, node.test_root)
    assert found == (2, measurement, REPORT_DATA)

    as_vmpl_0 = report[:0x30] + bytes(4) + report[0x34:]
    with pytest.raises(WalletError, match="VEK does not sign"):
        verify_with_the_sev_crate(tmp_path, as_vmpl_0, table, node.test_root)


@pytest.mark.parametrize("vmpl", [0, 1])
def test_the_guest_gets_no_report_for_a_more_privileged_vmpl(node, vmpl):
    status, report, _ = extended_report(node, vmpl)
    assert (status, report) == (INVALID_PARAMETER, b"")


def test_the_monitor_withstands_being_run_out_of_turn_and_stops_at_a_remapped_page():
    with _node.booted(_node.Settings(memory=2 << 30)) as node, node.remote() as remote:
        host = Control(node.folder)
        remote.attest_monitor(bytes(32))
        pages = remote.status()
        for cpu in (0, 1):
            host.command("run", cpu, 1)
            wait_for_log(node, "emulator", f"not run: cpu={cpu} vmpl=1: the VMSA's EFER.SVME")
            host.command("inject", cpu, 0, 0x80)
            host.command("run", cpu, 0)
        assert remote.status() == pages
        assert host.counters()["hv_exceptions"] == 2

        with suppress(WalletError):  # the machine may stop before the last command
            for page in MONITOR_STACK:
                host.command("remap", page)
            host.command("run", 1, 0)
        wait_for_log(node, "emulator", "stopped: the guest asked for termination")
        assert "violation: not validated: cpu=1 vmpl=0" in logs.read(node, "emulator")
        assert termination(node.folder) == (0, PAGE_TAKEN)
        # It has been attested, so it may hold a tenant's data, and does not say where it stopped.
        assert logs.read(node, "monitor").endswith("monitor ends the VM\n")
        assert "  at 0x" not in logs.read(node, "monitor")
