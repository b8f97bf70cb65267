"""QEMU's arguments for a host with SEV-SNP, and what such a host needs. Untried on silicon.

Both follow COCONUT-SVSM's installation guide and its scripts/launch_guest.sh.
"""

import os
import re
from pathlib import Path

from wallet._errors import WalletError
from wallet._node.qemu import escaped
from wallet._system.tools import run

_C_BIT = 51  # on Milan, Genoa and Turin. QEMU refuses to start if the processor says otherwise
# Its signature is in the launch VMSAs, so the verifier refuses any other. QEMU gives it 40 address
# bits, which hold the guest's RAM, the monitor at 512 GiB, and OVMF's PCI window above that.
_CPU = "EPYC-v4"
_GUEST_VMPL = 2
_OLDEST_QEMU = 11
_FORK = "build the branch `svsm` of COCONUT-SVSM's"


def lacks(qemu: str, root: Path = Path("/")) -> list[str]:
    """What keeps the machine whose files are under `root` from launching a node, with remedies."""
    found = []
    if "sev_snp" not in _text(root / "proc/cpuinfo").split():
        found.append(
            "the processor does not offer SEV-SNP: it takes an AMD EPYC of the third generation "
            "or later, with SNP turned on in the BIOS"
        )
    if _text(root / "sys/module/kvm_amd/parameters/sev_snp").strip() != "Y":
        found.append(f"kvm_amd is not loaded with sev_snp=Y: {_FORK} Linux, and boot it")
    for device in ("dev/kvm", "dev/sev"):
        if not (root / device).exists():
            found.append(f"/{device} does not exist")
        elif not os.access(root / device, os.R_OK | os.W_OK):
            found.append(f"this user may not open /{device}: an administrator can allow that")
    try:
        version = re.findall(r"version ([0-9]+)", run(qemu, "--version"))
        objects = run(qemu, "-object", "help").split()
    except (WalletError, OSError) as error:
        return [*found, f"cannot run QEMU: {error}"]
    missing = [name for name in ("sev-snp-guest", "igvm-cfg") if name not in objects]
    if missing or not version or int(version[0]) < _OLDEST_QEMU:
        fault = f"lacks {' and '.join(missing)}" if missing else f"is older than {_OLDEST_QEMU}.0"
        found.append(f"{qemu} {fault}: {_FORK} QEMU with --enable-igvm, and name it with --qemu")
    return found


def check(qemu: str) -> None:
    if found := lacks(qemu):
        raise WalletError("\n  - ".join(["this machine cannot launch an SEV-SNP VM:", *found]))


def machine_arguments(qemu: str, igvm: Path, *, cpus: int, memory: int) -> list[str]:
    """The arguments, for a guest of `memory` bytes. Add serial ports, disks and a kernel."""
    machine = "q35,confidential-guest-support=sev0,memory-backend=ram1,igvm-cfg=igvm0"
    # Where KVM runs each VMPL as a plane, the devices' interrupts must go to the guest's.
    if "device-plane=" in run(qemu, "-h"):
        machine += f",kernel-irqchip=split,device-plane={_GUEST_VMPL}"
    ram = f"id=ram1,size={memory >> 20}M,share=true,prealloc=false,reserve=false"
    return [
        *("-nodefaults", "-enable-kvm", "-cpu", _CPU, "-machine", machine),
        *("-object", f"memory-backend-memfd,{ram}"),
        *("-object", f"sev-snp-guest,id=sev0,cbitpos={_C_BIT},reduced-phys-bits=1"),
        *("-object", f"igvm-cfg,id=igvm0,file={escaped(igvm)}"),
        *("-smp", str(cpus), "-vga", "none"),
    ]


def _text(path: Path) -> str:
    return path.read_text() if path.exists() else ""
