"""Stock Linux as a client of the emulator, and the real monitor under a hostile host."""

import ast
from contextlib import suppress

import pytest
from testkit.guest import linux
from testkit.machines.hostile_host import PAGE_TAKEN, termination, wait_for_log
from testkit.machines.in_guest import call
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
    assert call(node, linux.x87_loads_beside_exits) == 0


def test_the_sev_crate_accepts_a_report_from_the_stock_driver(node, tmp_path):
    status, report, table = call(node, linux.extended_report, REPORT_DATA, 2)
    assert status == 0
    measurement = launch_digest(firmware.locate().igvm.read_bytes(), node.cpus)
    found = verify_with_the_sev_crate(tmp_path, report, table, node.test_root)
    assert found == (2, measurement, REPORT_DATA)

    as_vmpl_0 = report[:0x30] + bytes(4) + report[0x34:]
    with pytest.raises(WalletError, match="VEK does not sign"):
        verify_with_the_sev_crate(tmp_path, as_vmpl_0, table, node.test_root)


@pytest.mark.parametrize("vmpl", [0, 1])
def test_the_guest_gets_no_report_for_a_more_privileged_vmpl(node, vmpl):
    status, report, _ = call(node, linux.extended_report, REPORT_DATA, vmpl)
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
