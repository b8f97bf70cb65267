"""The guest's part of QEMU's command line: what it boots, and its few devices."""

import re
import shlex
import sys
from pathlib import Path

from wallet import _network
from wallet._agent import api
from wallet._build.guest_image import GuestImage
from wallet._node import shelf

PROGRAM = "qemu-system-x86_64"

_KERNEL_HZ = 250
_KERNEL_ARGUMENTS = (
    "console=ttyS0",
    "quiet",
    "panic=-1",  # with -no-reboot, a panic ends QEMU
    # Emulated devices answer slowly and unevenly, so Linux must not judge its timers by them.
    "no_timer_check",
    "tsc=reliable",
    # QEMU 7.2's CMPXCHG16B can corrupt RFLAGS, which crashes Linux. The CPU keeps the instruction
    # all the same, because wheels built for x86-64-v2, numpy's among them, refuse to load without.
    "clearcpuid=cx16",
    "swiotlb=16384",  # 32 MiB of bounce buffers; each page of them is converted at boot
    # These only cost time: the guest holds no secret, and all in it runs as root.
    "cryptomgr.notests",
    "init_on_alloc=0",
    "mitigations=off",
)
# Only a modern device that honours the platform's DMA rules works in an SEV-SNP guest.
_VIRTIO = "disable-legacy=on,iommu_platform=on"


def guest_arguments(
    guest: GuestImage,
    folder: Path,
    host: str,
    port: int,
    token_digest: str,
    network: _network.Network,
    storage: str,
    cpus: int,
) -> list[str]:
    """Logs go to `folder`. The agent at `host`:`port` is the only way in.

    Without a `network`, the only way out is to the service for the location `storage`.
    """
    kernel_arguments = " ".join([*_KERNEL_ARGUMENTS, f"{api.TOKEN_ARGUMENT}={token_digest}"])
    kernel_arguments += _clock_arguments()
    kernel_arguments += f" nr_cpus={cpus}"  # ACPI also lists the CPU that the emulator parks
    kernel_arguments += f" {_network.KERNEL_ARGUMENT}={network}"
    service = [sys.executable, "-Pm", "wallet._storage.service", storage, f"{folder}/storage.log"]
    outward = "restrict={},guestfwd=tcp:{}:{}-cmd:{}".format(
        "off" if network else "on", *_network.STORAGE_SERVICE, _escaped(shlex.join(service))
    )
    forward = f"tcp:{host}:{port}-{api.GUEST_ADDRESS}:{api.GUEST_PORT}"
    arguments = ["-display", "none", "-no-reboot", "-no-user-config"]
    arguments += ["-kernel", str(guest.kernel), "-initrd", str(guest.initrd)]
    arguments += ["-append", kernel_arguments]
    for log in ("guest", "monitor", "agent"):
        arguments += ["-chardev", f"file,id={log},path={_escaped(folder / log)}.log"]
    for name, disk in {"usr": guest.disk, "shelf": shelf.disk(folder)}.items():  # vda and vdb
        arguments += ["-drive", f"if=none,id={name},format=raw,readonly=on,file={_escaped(disk)}"]
        arguments += ["-device", f"virtio-blk-pci,drive={name},num-queues=1,{_VIRTIO}"]
    return [
        *arguments,
        *("-serial", "chardev:guest", "-serial", "chardev:monitor"),
        *("-device", f"virtio-serial-pci,max_ports=1,{_VIRTIO}"),
        *("-device", "virtconsole,chardev=agent"),
        *("-netdev", f"user,id=net,{outward},ipv6=off,hostfwd={forward}"),
        *("-device", f"virtio-net-pci,netdev=net,romfile=,{_VIRTIO}"),
    ]


def _clock_arguments() -> str:
    """Tells Linux the rate of the time stamp counter, which it often fails to measure here.

    QEMU passes on the host's counter, and on x86 Linux reports twice its MHz as BogoMIPS.
    """
    bogomips = re.findall(r"bogomips\s*: ([0-9.]+)", Path("/proc/cpuinfo").read_text())[0]
    khz = round(float(bogomips) * 500)
    return f" tsc_early_khz={khz} lpj={khz * 1000 // _KERNEL_HZ}"


def _escaped(path: Path | str) -> str:
    return str(path).replace(",", ",,")
