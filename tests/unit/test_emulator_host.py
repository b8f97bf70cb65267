"""The emulator's host side, and abi/'s SNP layouts against the headers of the guest's Linux."""

import pytest
from testkit.rust_examples import example
from wallet import _emulator
from wallet._build import guest_kernel
from wallet._errors import WalletError
from wallet._system.tools import run

GIB = 1 << 30


def test_linux_agrees_with_the_snp_layouts(tmp_path):
    source = run(example("linux_asserts"))
    assert source.count("static_assert") > 200
    (tmp_path / "Kbuild").write_text("obj-m := layouts.o\n")
    (tmp_path / "layouts.c").write_text(source)
    assert guest_kernel.module(tmp_path).name == "layouts.ko"


@pytest.fixture
def igvm(tmp_path):
    path = tmp_path / "guest.igvm"
    path.write_bytes(b"IGVM")
    return path


def arguments(igvm, cpus=2, memory=2 * GIB):
    return _emulator.machine_arguments(igvm, igvm, cpus=cpus, memory=memory, folder=igvm.parent)


def test_only_the_owner_can_read_the_vcek_or_command_the_host(igvm):
    launch = igvm.parent / "emulator.launch"
    launch.touch(mode=0o644)
    arguments(igvm)
    chain = _emulator.test_chain()
    assert chain.vcek_scalar() in launch.read_bytes()
    for path in [launch, chain.folder / "vcek.key", igvm.parent / "emulator.control.in"]:
        assert path.stat().st_mode & 0o777 == 0o600, path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cpus": 0}, "1 to 64 vCPUs"),
        ({"cpus": 65}, "1 to 64 vCPUs"),
        ({"memory": GIB // 4}, "512 MiB to 256 GiB"),
        ({"memory": 257 * GIB}, "512 MiB to 256 GiB"),
        ({"memory": 2 * GIB + 4096}, "steps of 2 MiB"),
    ],
)
def test_a_machine_past_the_limits_is_refused(igvm, change, message):
    with pytest.raises(WalletError, match=message):
        arguments(igvm, **change)


@pytest.mark.parametrize("size", [0, (96 << 20) + 1])
def test_an_igvm_file_past_the_limits_is_refused(igvm, size):
    with igvm.open("wb") as file:
        file.truncate(size)
    with pytest.raises(WalletError, match="empty or larger than 96 MiB"):
        arguments(igvm)
