"""`wallet up --platform snp`, as far as a machine without SEV-SNP can take it."""

import json
import sys

import pytest
from click.testing import CliRunner
from testkit.apps import write
from wallet import _node
from wallet._build.guest_image import GuestImage
from wallet._cli import main
from wallet._node import launch, snp

HOST = {
    "proc/cpuinfo": "flags : sev sev_es sev_snp\n",
    "sys/module/kvm_amd/parameters/sev_snp": "Y\n",
    "dev/kvm": "",
    "dev/sev": "",
}


def qemu(folder, version="11.0.0", objects="sev-snp-guest igvm-cfg", usage="device-plane=N"):
    """A program that answers as a QEMU does, and writes down a launch's arguments."""
    answers = {"--version": f"QEMU emulator version {version}", "-object": objects, "-h": usage}
    source = f"""\
        #!{sys.executable}
        import json, sys
        print({answers!r}.get(sys.argv[1]) or json.dumps(sys.argv[1:]))
    """
    (program := write(folder, {"qemu": source}) / "qemu").chmod(0o755)
    return str(program)


@pytest.mark.parametrize(
    ("files", "program", "cause"),
    [
        ({"proc/cpuinfo": "flags : sev sev_es\n"}, {}, "third generation"),
        ({"sys/module/kvm_amd/parameters/sev_snp": "N\n"}, {}, "sev_snp=Y"),
        ({"dev/sev": None}, {}, "/dev/sev does not exist"),
        ({}, {"objects": "sev-snp-guest"}, "lacks igvm-cfg"),
        ({}, {"version": "10.1.0"}, "older than 11.0"),
    ],
)
def test_each_lack_is_named_alone(tmp_path, files, program, cause):
    write(tmp_path, {name: text for name, text in (HOST | files).items() if text is not None})
    [lack] = snp.lacks(qemu(tmp_path, **program), tmp_path)
    assert cause in lack


@pytest.mark.parametrize(
    ("platform", "version", "cause"),
    [("snp", "7.2.0", "older than 11.0"), ("emulator", "6.2.0", "older than 7.2")],
)
def test_the_doctor_asks_for_each_platforms_qemu(tmp_path, monkeypatch, platform, version, cause):
    monkeypatch.setenv("WALLET_HOME", str(tmp_path))
    options = ["--platform", platform, "--qemu", qemu(tmp_path, version)]
    result = CliRunner().invoke(main, ["doctor", *options])
    assert result.exit_code == 1
    assert result.stdout.startswith("platform  FAIL") and cause in result.stdout


def test_up_lists_what_the_host_lacks(tmp_path, monkeypatch):
    monkeypatch.setenv("WALLET_HOME", str(tmp_path))
    result = CliRunner().invoke(main, ["up", "--platform=snp", "--qemu", qemu(tmp_path, "7.2.0")])
    assert result.exit_code == 1 and "cannot launch" in result.stderr
    assert "older than 11.0" in result.stderr and not _node.running()


@pytest.mark.parametrize("planes", [",kernel-irqchip=split,device-plane=2", ""])
def test_the_launch_is_coconuts_and_no_test_root_is_trusted(tmp_path, monkeypatch, planes):
    monkeypatch.setenv("WALLET_HOME", str(tmp_path))
    monkeypatch.setattr(snp, "lacks", lambda _: [])
    monkeypatch.setattr(launch.guest_image, "build", lambda: GuestImage(*[tmp_path] * 3))
    firmware = write(tmp_path, {"a,b.igvm": "x"}) / "a,b.igvm"
    program = qemu(tmp_path, usage=planes or "usage")
    with pytest.raises(_node.state.Unavailable, match="QEMU ended"):
        _node.up("n", _node.Settings(platform="snp", qemu=program, firmware=firmware))
    node = _node.RunningNode.load("n")
    assert node.test_root is None and "emulated" not in node.about
    line = " ".join(json.loads((node.folder / "qemu.log").read_text()))
    assert line.startswith(
        "-nodefaults -enable-kvm -cpu EPYC-v4 "
        f"-machine q35,confidential-guest-support=sev0,memory-backend=ram1,igvm-cfg=igvm0{planes} "
        "-object memory-backend-memfd,id=ram1,size=4096M,share=true,prealloc=false,reserve=false "
        "-object sev-snp-guest,id=sev0,cbitpos=51,reduced-phys-bits=1 "
        f"-object igvm-cfg,id=igvm0,file={tmp_path}/a,,b.igvm -smp 2 -vga none "
    )
    assert not any(word in line for word in ("wallet-emulator", "tcg", "clearcpuid", "lpj="))
