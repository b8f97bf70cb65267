"""The emulator under an examiner that we did not write: COCONUT-SVSM, which runs on silicon.

It starts OVMF and Debian's kernel, so nothing in the VM but a shell script is Wallet's.
"""

import os
import re
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
from wallet import _emulator, _node
from wallet._attestation import Expectations, verify_report
from wallet._build import guest_kernel
from wallet._node import logs, machine, qemu
from wallet._system.tools import run

IGVM = os.environ.get("WALLET_COCONUT_IGVM")
pytestmark = pytest.mark.skipif(
    not IGVM,
    reason="set WALLET_COCONUT_IGVM to the coconut-qemu.igvm that COCONUT-SVSM's installation "
    "guide builds, with FW_FILE naming a recent OVMF.fd such as Debian forky's",
)

CPUS = 2
BOOT_SECONDS = 300
REPORT_DATA = "0123456789abcdef" * 4
# Each vCPU in turn loads sev-guest, gets a report and unloads it. The driver shares pages with the
# host and takes them back, for which Linux must call COCONUT on that vCPU.
INIT = f"""#!/busybox sh
set -e
trap 'echo "init: status=$?"; /busybox poweroff -f' EXIT
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sys /sys
/busybox mount -t devtmpfs dev /dev
/busybox --install -s /bin
export PATH=/bin
for module in /modules/*.ko; do
    insmod "$module"
done
rmmod sev_guest
mount -t configfs config /sys/kernel/config
for switch in /sys/devices/system/cpu/cpu*/online; do
    [ ! -e "$switch" ] || echo 1 >"$switch"
done
dmesg
echo "init: online=$(cat /sys/devices/system/cpu/online)"
echo "init: vmpl=$(cat /sys/devices/system/cpu/sev/vmpl)"
report=/sys/kernel/config/tsm/report/only
for cpu in $(seq 0 {CPUS - 1}); do
    taskset -pc "$cpu" $$
    insmod /modules/*-sev-guest.ko
    mkdir $report
    cat $report/privlevel_floor >$report/privlevel
    printf {REPORT_DATA} >$report/inblob
    echo "init: report$cpu=$(xxd -p $report/outblob | tr -d '\\n')"
    rmdir $report
    rmmod sev_guest
done
"""


def make_initrd(folder, stock):
    root = folder / "root"
    for name in ("bin", "dev", "proc", "sys"):
        (root / name).mkdir(parents=True)
    shutil.copytree(stock / "modules", root / "modules")
    shutil.copy(stock / "busybox", root)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    archive = "./busybox find . | ./busybox cpio -o -H newc -R 0:0 >../initrd"
    run(root / "busybox", "sh", "-o", "pipefail", "-c", archive, cwd=root)
    return folder / "initrd"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """The logs of one boot, by source, once Linux has switched the machine off."""
    folder, stock = tmp_path_factory.mktemp("coconut"), guest_kernel.stock()
    # COCONUT has the first port, and the second shares its interrupt with the emulator's own.
    kernel = " ".join(qemu._KERNEL_ARGUMENTS).replace("ttyS0", "ttyS2")
    command = [
        *machine.command(_node.Settings(cpus=CPUS, memory=2 << 30), Path(IGVM), folder),
        *("-display", "none", "-no-reboot", "-no-user-config"),
        *("-kernel", str(stock / "vmlinuz"), "-initrd", str(make_initrd(folder, stock))),
        *("-append", f"{kernel}{qemu._clock_arguments()} nr_cpus={CPUS}"),
        *("-serial", f"file:{folder}/coconut.log", "-serial", "null"),
        *("-serial", f"file:{folder}/linux.log"),
    ]
    with machine.start(command, folder) as process:
        try:
            process.wait(BOOT_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
    texts = {
        path.stem: logs.printable(path.read_text(errors="replace")) for path in folder.glob("*.log")
    }
    ends = "\n".join(f"{source}:\n{text[-2000:]}" for source, text in texts.items())
    assert process.returncode == 0 and "init: status=0" in texts["linux"], ends
    return texts


def found_by_init(log, name):
    return re.search(rf"^init: {name}=(.*)", log["linux"], re.MULTILINE)[1]


def test_coconut_serves_both_vcpus_and_nothing_breaks_a_rule(log):
    assert "CPU 1 is online" in log["coconut"]
    assert "Launching Firmware" in log["coconut"]
    for cpu in range(CPUS):
        assert f"Launching request-processing task on CPU {cpu}" in log["coconut"]
    assert not re.search("ERROR|Panic", log["coconut"])
    assert not re.search("^(violation|not run|stopped):", log["emulator"], re.MULTILINE)


def test_linux_runs_at_vmpl_2_on_both_vcpus(log):
    assert "Memory Encryption Features active: AMD SEV SEV-ES SEV-SNP" in log["linux"]
    assert found_by_init(log, "vmpl") == "2"
    assert found_by_init(log, "online") == f"0-{CPUS - 1}"
    assert "Call Trace" not in log["linux"]


@pytest.mark.parametrize("cpu", range(CPUS))
def test_a_report_from_the_stock_driver_has_the_digest_of_the_launch(log, cpu):
    digest = bytes.fromhex(re.search(r"launch: digest=(\w+)", log["emulator"])[1])
    chain = _emulator.test_chain()
    verify_report(
        bytes.fromhex(found_by_init(log, f"report{cpu}")),
        [chain.certificate_table()],
        Expectations(measurements=[digest], report_data=REPORT_DATA.encode(), vmpl=2),
        at=datetime.now(UTC),
        test_root=chain.root.read_bytes(),
    )
