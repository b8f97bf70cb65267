"""The guest's part of QEMU's command line: what it boots, and its few devices."""

import re
import shlex
import sys
from pathlib import Path

from wallet import _network
from wallet._build.guest_image import GuestImage
from wallet._formats import api
from wallet._node import shelf
from wallet._node.state import RunningNode

PROGRAM = "qemu-system-x86_64"

_KERNEL_HZ = 250
_COMMON_ARGUMENTS = (
    "console=ttyS0",
    "quiet",
    "panic=-1",  # with -no-reboot, a panic ends QEMU
    # These only cost time: the guest holds no secret, and all in it runs as root.
    "cryptomgr.notests",
    "init_on_alloc=0",
    "mitigations=off",
)
_KERNEL_ARGUMENTS = (
    *_COMMON_ARGUMENTS,
    # Emulated devices answer slowly and unevenly, so Linux must not judge its timers by them.
    "no_timer_check",
    "tsc=reliable",
    # QEMU 7.2's CMPXCHG16B can corrupt RFLAGS, which crashes Linux. The CPU keeps the instruction
    # all the same, because wheels built for x86-64-v2, numpy's among them, refuse to load without.
    "clearcpuid=cx16",
    # QEMU 7.2 can go on running code that another CPU has patched. Linux patches most as it boots,
    # so init starts the other vCPUs after that.
    "maxcpus=1",
    # With huge pages Linux keeps some 130 MiB free, and validates all of that as it boots.
    "transparent_hugepage=never",
    # Self-tests of two generators that nothing here uses, and the files of the kernel's tracer.
    "initcall_blacklist=jent_mod_init,crypto_kdf108_init,trace_eval_init,tracer_init_tracefs",
    # Otherwise each packet sent ends in an interrupt, whose vCPU spins until the sender is done.
    "wallet_virtio_net=napi_tx=0",
)
# Only a modern device that honours the platform's DMA rules works in an SEV-SNP guest.
_VIRTIO = "disable-legacy=on,iommu_platform=on"


def guest_arguments(
    guest: GuestImage,
    node: RunningNode,
    token_digest: str,
    closed: bool,
    spare_port: int | None = None,
) -> list[str]:
    """The agent is the only way in, and if `closed`, deploying to it needs a token.

    Without a network, the only ways out are to the host's services for storage and the registry.
    """
    folder = node.folder
    features = {"public": node.public_url, "registry": node.registry, "tenants": closed}
    kernel_arguments = " ".join(_KERNEL_ARGUMENTS if node.emulated else _COMMON_ARGUMENTS)
    kernel_arguments += _clock_arguments() if node.emulated else ""
    kernel_arguments += _memory_arguments(node.memory, node.cpus)
    kernel_arguments += f" nr_cpus={node.cpus}"  # ACPI also lists the CPU that the emulator parks
    kernel_arguments += f" {api.TOKEN_ARGUMENT}={token_digest}"
    kernel_arguments += f" {api.FEATURES_ARGUMENT}={','.join(filter(features.get, features))}"
    kernel_arguments += f" {_network.KERNEL_ARGUMENT}={node.network}"
    arguments = ["-display", "none", "-no-reboot", "-no-user-config"]
    arguments += ["-kernel", str(guest.kernel), "-initrd", str(guest.initrd)]
    arguments += ["-append", kernel_arguments]
    for log in ("guest", "monitor", "agent"):
        arguments += ["-chardev", f"file,id={log},path={escaped(folder / log)}.log"]
    for name, disk in {"usr": guest.disk, "shelf": shelf.disk(folder)}.items():  # vda and vdb
        arguments += ["-drive", f"if=none,id={name},format=raw,readonly=on,file={escaped(disk)}"]
        arguments += ["-device", f"virtio-blk-pci,drive={name},num-queues=1,{_VIRTIO}"]
    return [
        *arguments,
        *("-serial", "chardev:guest", "-serial", "chardev:monitor"),
        *("-device", f"virtio-serial-pci,max_ports=1,{_VIRTIO}"),
        *("-device", "virtconsole,chardev=agent"),
        *("-netdev", ",".join(_user_network(node, spare_port))),
        *("-device", f"virtio-net-pci,netdev=net,romfile=,{_VIRTIO}"),
    ]


def _user_network(node: RunningNode, spare_port: int | None) -> list[str]:
    options = ["user", "id=net", f"restrict={'off' if node.network else 'on'}", "ipv6=off"]
    for url, port in ((node.url, api.GUEST_PORT), (node.public_url, api.PUBLIC_PORT)):
        if url:
            options.append(f"hostfwd=tcp:{url.removeprefix('http://')}-{api.GUEST_ADDRESS}:{port}")
    if spare_port:
        options.append(f"hostfwd=tcp:127.0.0.1:{spare_port}-{api.GUEST_ADDRESS}:{api.SPARE_PORT}")
    log = f"{node.folder}/storage.log"
    options.append(_service(_network.STORAGE_SERVICE, "_storage.service", node.storage, log))
    if node.registry:
        arguments = (node.registry, node.url, str(node.folder))
        options.append(_service(api.REGISTRY_SERVICE, "_node.puller", *arguments))
    return options


def _service(address: tuple[str, int], module: str, *arguments: str) -> str:
    """Has QEMU start a module of Wallet's for each connection that the guest makes to `address`."""
    command = shlex.join([sys.executable, "-Pm", f"wallet.{module}", *arguments])
    return "guestfwd=tcp:{}:{}-cmd:{}".format(*address, escaped(command))


def _memory_arguments(memory: int, cpus: int) -> str:
    """Most of a boot goes on validating pages, so these have Linux ask for few.

    Until it has set its watermarks, Linux 6.12 accepts 4 MiB more for each page that it takes from
    a zone. Its own pages never come from the movable zone, which `kernelcore` leaves the rest to.
    Each page of the bounce buffers is converted too. They come in slabs of 2 KiB.
    """
    kernel_mib, slabs = max(256, memory >> 24), 2048 * min(max(cpus, 2), 8)
    return f" kernelcore={kernel_mib}M swiotlb={slabs}"


def _clock_arguments() -> str:
    """Tells Linux the rate of the time stamp counter, which it often fails to measure here.

    QEMU passes on the host's counter, and on x86 Linux reports twice its MHz as BogoMIPS.
    """
    bogomips = re.findall(r"bogomips\s*: ([0-9.]+)", Path("/proc/cpuinfo").read_text())[0]
    khz = round(float(bogomips) * 500)
    return f" tsc_early_khz={khz} lpj={khz * 1000 // _KERNEL_HZ}"


def escaped(path: Path | str) -> str:
    return str(path).replace(",", ",,")
