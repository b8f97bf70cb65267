"""Builds the untrusted guest, without root: a disk that seldom changes and a small initrd.

The disk is /usr: Debian's Python, busybox's commands and the libraries that `wallet` needs. The
initrd is the root: init, the kernel modules and the guest's part of the `wallet` package.
"""

import re
import shutil
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wallet._build import debian, guest_files, guest_kernel, guest_packages
from wallet._build.cache import cached, content_key, prune
from wallet._build.firmware import CHECKOUT, PACKAGE
from wallet._system.progress import step
from wallet._system.tools import run

_PYTHON = f"python{guest_packages.PYTHON_VERSION}"
_PACKAGE_IN_GUEST = "opt/wallet"
# Those of Wallet's dependencies that `guest_files.PARTS` import.
_LIBRARIES = ("cbor2", "cryptography", "filelock", "httptools", "httpx", "pydantic")
_WHEEL_PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64", "manylinux_2_34_x86_64")


@dataclass(frozen=True)
class GuestImage:
    """The files that a node boots from."""

    kernel: Path
    initrd: Path
    disk: Path


def source_key() -> str:
    """Changes whenever Wallet's own part of the guest does."""
    return content_key(guest_kernel.MODULE_SOURCE, Path(__file__), guest_files.key())


def build() -> GuestImage:
    """The guest for this installation. Only what changed is built again."""
    kernel = guest_kernel.stock()
    module = guest_kernel.module(guest_kernel.MODULE_SOURCE)
    recipe = Path(__file__)
    listed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    needs = [each for each in listed if re.split(r"[^\w-]", each)[0] in _LIBRARIES]
    python = guest_packages.current().python
    usr = cached(
        "guest-disk",
        content_key(recipe, kernel / "busybox", repr(python), *needs),
        lambda folder: _build_disk(folder, kernel / "busybox", python, needs),
    )
    initrd = cached(
        "guest-initrd",
        content_key(kernel.name, module, source_key()),
        lambda folder: _build_initrd(folder, kernel, module, usr / "root"),
    )
    prune(keep=usr)
    prune(keep=initrd)
    return GuestImage(kernel / "vmlinuz", initrd / "initrd", usr / "usr.ext4")


def install(requirements: Sequence[str], folder: Path) -> None:
    """Put these packages in `folder`, compiled for the guest's Python."""
    _pip(requirements, folder)
    _precompile(build().disk.with_name("root"), folder, "")


def _pip(requirements: Sequence[str], folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:"]
    pip += [f"--python-version={guest_packages.PYTHON_VERSION}", f"--target={folder}"]
    run(*pip, *(f"--platform={name}" for name in _WHEEL_PLATFORMS), *requirements)


def _build_disk(
    folder: Path, busybox: Path, packages: list[debian.Package], requirements: list[str]
) -> None:
    root = folder / "root"
    with step("building the guest's disk"):
        debian.unpack(packages, root)
        for unused in ("doc", "man", "locale"):
            shutil.rmtree(root / "usr/share" / unused, ignore_errors=True)

        programs = root / "usr/bin"
        shutil.copy(busybox, programs)
        for applet in run(busybox, "--list").split():
            if not (programs / applet).exists():
                (programs / applet).symlink_to("busybox")
        for alias in ("python", "python3"):
            (programs / alias).symlink_to(_PYTHON)

        site = root / "usr/lib/python3/dist-packages"
        _pip(requirements, site)
        (site / "wallet.pth").write_text(f"/{_PACKAGE_IN_GUEST}\n")
        # Debian's is a link into /etc, which the guest does not take.
        (root / "usr/lib" / _PYTHON / "sitecustomize.py").unlink()
        _precompile(root, root, "usr/lib")

        # The file is sparse, so room to spare costs nothing.
        mke2fs = ["/sbin/mke2fs", "-q", "-t", "ext4", "-b", "4096", "-O", "^has_journal"]
        run(*mke2fs, "-d", root / "usr", folder / "usr.ext4", "1G")


def _build_initrd(folder: Path, kernel: Path, module: Path, python_root: Path) -> None:
    root = folder / "root"
    for name in ("dev", "etc", "proc", "root", "store", "sys", "tmp", "usr"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64", "sbin"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    shutil.copy(kernel / "busybox", root)
    shutil.copyfile(PACKAGE / "_agent/init.sh", root / "init")
    (root / "init").chmod(0o755)
    shutil.copytree(kernel / "modules", root / "modules")
    shutil.copy(module, root / "modules")  # sorts after the numbered ones

    guest_files.copy(guest_files.PARTS, root / _PACKAGE_IN_GUEST / "wallet")
    _precompile(python_root, root, _PACKAGE_IN_GUEST)

    archive = "./busybox find . | ./busybox cpio -o -H newc -R 0:0 >../initrd"
    run(root / "busybox", "sh", "-o", "pipefail", "-c", archive, cwd=root)
    shutil.rmtree(root)


def _precompile(python_root: Path, root: Path, folder: str) -> None:
    """Compile with the guest's own Python, here, where that is many times quicker."""
    python = [*guest_kernel.loader(python_root), str(python_root / "usr/bin" / _PYTHON)]
    options = ["-qf", "--invalidation-mode=unchecked-hash", "-s", str(root), "-p", "/"]
    environment = {"PYTHONHOME": f"{python_root}/usr", "PYTHONPATH": "", "PYTHONPYCACHEPREFIX": ""}
    run(*python, "-BS", "-m", "compileall", *options, root / folder, env=environment)
