"""Anyone who builds this commit gets this build's launch digest and LibOS.

With the same C compiler and library, they get its I/O trustlet too.
"""

import os
import shutil
import subprocess
from pathlib import Path

from wallet._build import guest_kernel
from wallet._build.firmware import locate
from wallet._build.image import write_image

ROOT = Path(__file__).parents[2]


def packer(*arguments):
    command = ["cargo", "run", "--quiet", "--release", "-p", "wallet-igvm", "--", *arguments]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def test_a_build_in_another_folder_has_the_same_launch_digest_and_libos(tmp_path):
    copy = tmp_path / "another folder"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", ".venv", "build", "target"))
    # The dependencies' sources get other paths too, as they have for another user.
    cargo_home = tmp_path / "cargo"
    cargo_home.symlink_to(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    for package in ("wallet-monitor", "wallet-gate", "wallet-libos"):
        command = ["cargo", "build", "--quiet", "--release", "--offline", "-p", package]
        subprocess.run(command, cwd=copy, env={**os.environ, "CARGO_HOME": cargo_home}, check=True)
    for program in (locate().io, locate().provided):
        command = ["make", program.name]
        subprocess.run(command, cwd=copy, env={**os.environ, "CARGO_HOME": cargo_home}, check=True)
        assert (copy / "build/firmware" / program.name).read_bytes() == program.read_bytes()

    built, igvm = copy / "target/release", tmp_path / "wallet.igvm"
    packer(
        *("pack", "--monitor", built / "wallet-monitor", "--gate", built / "wallet-gate"),
        *("--ovmf", guest_kernel.stock() / "OVMF.fd", "--output", igvm),
    )
    digest = packer("measure", igvm).strip()
    assert len(bytes.fromhex(digest)) == 48
    assert digest == packer("measure", locate().igvm).strip()

    for name, libos in (("theirs", built / "wallet-libos"), ("ours", locate().libos)):
        write_image({}, libos, tmp_path / name)
    assert (tmp_path / "theirs").read_bytes() == (tmp_path / "ours").read_bytes()
