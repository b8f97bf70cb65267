"""Debian's stock OVMF and cloud kernel for the guest, and modules built against that kernel."""

import json
import lzma
import re
import shlex
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path

from wallet._build import debian, guest_packages
from wallet._build.cache import cached, content_key, prune
from wallet._build.firmware import CHECKOUT
from wallet._system.progress import step
from wallet._system.tools import run

MODULE_SOURCE = CHECKOUT / "guest-kmod"

# sev-guest asks for its cipher by name, so no dependency leads to GHASH and GCM.
_DRIVERS = ("virtio_blk", "virtio_net", "ghash-generic", "gcm", "sev-guest")
_KBUILD_TOOLS = ("fixdep", "modpost*", "genksyms", "objtool*")


def stock() -> Path:
    """A folder with OVMF.fd, vmlinuz, busybox, and modules/ named in the order that they load."""
    packages = guest_packages.current()
    key = content_key(Path(__file__), repr((packages.boot, packages.kbuild)))
    folder = cached("guest-kernel", key, lambda new: _fetch(new, packages.boot, packages.kbuild))
    prune(keep=folder)
    return folder


def module(source: Path) -> Path:
    """The module that the Kbuild folder `source` makes. It may include guest-kmod's headers."""
    kernel = stock()

    def build(folder: Path) -> None:
        # Kbuild cannot work in a path with spaces, which WALLET_HOME may have.
        with step(f"building the kernel module in {source}"), tempfile.TemporaryDirectory() as work:
            shutil.copy(_compile(source, kernel, Path(work)), folder)

    key = content_key(kernel / "kbuild.json", MODULE_SOURCE, source)
    return next(cached("guest-module", key, build).glob("*.ko"))


def loader(root: Path) -> list[str]:
    """What to put before a program to run it with the libraries under `root`, not the host's."""
    libraries = root / "usr/lib/x86_64-linux-gnu"
    return [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", str(libraries)]


def _fetch(folder: Path, boot: list[debian.Package], kbuild: list[debian.Package]) -> None:
    with step("fetching the guest's kernel and OVMF"), tempfile.TemporaryDirectory() as work:
        root = Path(work)
        debian.unpack(boot, root)
        shutil.copy(root / "usr/share/ovmf/OVMF.fd", folder)
        shutil.copy(root / "usr/bin/busybox", folder)
        shutil.copy(next(root.glob("boot/vmlinuz-*")), folder / "vmlinuz")
        (folder / "modules").mkdir()
        for index, (name, code) in enumerate(_drivers(root).items()):
            (folder / "modules" / f"{index:02}-{name}.ko").write_bytes(code)
        # Fetched now, as the mirror drops a kernel's headers when it replaces the kernel.
        for package in kbuild:
            debian.download(package)
    (folder / "kbuild.json").write_text(json.dumps([asdict(package) for package in kbuild]))


def _drivers(root: Path) -> dict[str, bytes]:
    """The modules that the guest needs, each after those that it depends on."""
    files = {path.name.removesuffix(".ko.xz"): path for path in root.rglob("*.ko.xz")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        code = lzma.decompress(files[name].read_bytes())
        for dependency in re.findall(rb"\0depends=([^\0]*)", code)[0].replace(b",", b" ").split():
            add(dependency.decode())
        ordered.setdefault(name, code)

    for name in _DRIVERS:
        add(name)
    return ordered


def _compile(source: Path, kernel: Path, root: Path) -> Path:
    pinned = json.loads((kernel / "kbuild.json").read_text())
    debian.unpack((debian.Package(**package) for package in pinned), root)
    kbuild = next(root.glob("usr/lib/linux-kbuild-*"))
    # Kbuild's own programs need a newer C library than this machine may have.
    for tool in [path for name in _KBUILD_TOOLS for path in kbuild.rglob(name) if path.is_file()]:
        real = tool.rename(tool.with_name(f"{tool.name}.elf"))
        command = shlex.join([*loader(root), "--argv0", str(tool), str(real)])
        tool.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        tool.chmod(0o755)

    work = shutil.copytree(source, root / "module")
    shutil.copytree(MODULE_SOURCE, root / "include")
    output = next(root.glob("usr/src/linux-headers-*-amd64"))
    makefile = next(root.glob("usr/src/linux-headers-*-common")) / "Makefile"
    settings = [
        f"M={work}",
        f"KCPPFLAGS=-I{root}/include",
        # This machine's compiler, which may be older than the kernel's, and no pahole.
        "CC=gcc",
        "CONFIG_CC_HAS_MIN_FUNCTION_ALIGNMENT=",
        "CONFIG_DEBUG_INFO_BTF_MODULES=",
    ]
    run("make", "-C", output, "-f", makefile, *settings, "modules", env={"MAKEFLAGS": ""})
    built = next(work.glob("*.ko"))
    run("strip", "--strip-debug", built)
    return built
