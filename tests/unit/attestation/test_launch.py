"""The launch digest's prediction, on the built firmware and on files made here."""

import random
import subprocess

import pytest
from testkit.formats.amd_evidence import changed
from testkit.formats.igvm_files import (
    DATA,
    OTHER,
    PLATFORMS,
    context,
    igvm,
    packer,
    page,
    parameters,
)
from wallet._attestation.igvm import PageType, launch_pages
from wallet._attestation.launch import launch_digest
from wallet._build import firmware, guest_kernel
from wallet._errors import WalletError

VMSA = context()


def test_the_built_firmware_agrees_with_the_igvm_crate():
    file = firmware.locate().igvm
    assert launch_digest(file.read_bytes()).hex() == packer("measure", file)


def test_the_built_firmware_leaves_its_host_no_choice():
    # KVM measures the VMSA last, and a host may launch a page without data as a ZERO page.
    pages = launch_pages(firmware.locate().igvm.read_bytes())
    assert [page for page in pages if page.type is PageType.VMSA] == pages[-1:]
    assert all(page.offset for page in pages if page.type is PageType.NORMAL)


def entry_offset(elf):
    """Where the code at the entry point is in the file."""
    text = subprocess.check_output(["readelf", "-lW", elf], text=True)
    entry = int(text.split("Entry point")[1].split()[0], 16)
    for row in (line.split() for line in text.splitlines() if " LOAD " in line):
        offset, address, _, size = (int(number, 16) for number in row[1:5])
        if address <= entry < address + size:
            return offset + entry - address
    raise AssertionError(f"{elf} has no code at its entry point")


@pytest.mark.parametrize(("part", "measured"), [("monitor", True), ("gate", True), ("ovmf", False)])
def test_one_byte_of_the_monitor_or_gate_counts_but_not_of_ovmf(tmp_path, part, measured):
    built = firmware.locate()
    files = {"monitor": built.monitor, "gate": built.gate, "ovmf": guest_kernel.stock() / "OVMF.fd"}
    data = files[part].read_bytes()
    offset = entry_offset(files[part]) if measured else len(data) // 2
    files[part] = tmp_path / part
    files[part].write_bytes(changed(data, offset))
    flags = [word for name, file in files.items() for word in (f"--{name}", file)]
    packer("pack", *flags, "--output", tmp_path / "igvm")
    original, repacked = built.igvm.read_bytes(), (tmp_path / "igvm").read_bytes()
    assert repacked != original
    assert (launch_digest(repacked) != launch_digest(original)) == measured


@pytest.mark.parametrize("version", [1, 2])
def test_every_kind_of_page_agrees_with_the_igvm_crate(tmp_path, version):
    data = igvm(
        page(0x1000),
        page(0x2000, offset=0),
        page(0x3000, flags=2),
        page(0x4000, flags=4),
        page(0x5000, mask=OTHER),
        page(0x6000, offset=0, data_type=1),
        page(0x7000, data_type=2),
        *parameters(0x2000),
        VMSA,
        version=version,
    )
    (tmp_path / "igvm").write_bytes(data)
    assert [page.type for page in launch_pages(data)] == [1, 1, 4, 5, 6, 4, 4, 2]
    assert launch_digest(data).hex() == packer("measure", tmp_path / "igvm")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x7fELF", "starts with"),
        (b"IGVM", "cut short"),
        (igvm(VMSA)[:-1], "declares 8192"),
        (igvm(VMSA, version=3), "version 3"),
        (changed(igvm(VMSA), 40), "checksum"),
        (igvm(page(0)), "no SEV-SNP processor"),
        (igvm(VMSA, platforms=PLATFORMS[:1]), "no SEV-SNP processor"),
        (igvm(VMSA, VMSA), "not one for each vCPU"),
        (igvm(VMSA, context(2)), "not one for each vCPU"),
        (igvm(page(1), VMSA), "0x1 is not the address"),
        (igvm(page(0, offset=DATA + 1), VMSA), "outside"),
        (igvm(page(0, flags=1), VMSA), "flags 0x1"),
        (igvm(page(0, data_type=9), VMSA), "type 9"),
        (igvm((0x102, bytes(48)), VMSA), "unsupported type 0x102"),
        (igvm((0x302, bytes(8)), VMSA), "cut short"),
        (igvm(parameters(0)[1], VMSA), "not declared"),
        (igvm(*parameters(1 << 60), VMSA), "more than 100 pages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_measured_is_refused(data, cause, monkeypatch):
    monkeypatch.setattr("wallet._attestation.igvm.MAX_PAGES", 100)
    with pytest.raises(WalletError, match=cause):
        launch_digest(data)


def test_random_headers_give_a_digest_or_a_refusal(monkeypatch):
    monkeypatch.setattr("wallet._attestation.igvm.MAX_PAGES", 100)
    rng, outcomes = random.Random(1), set()
    for _ in range(2000):
        headers = [page(0x1000), *parameters(0x1000), VMSA]
        kind, body = headers[index := rng.randrange(4)]
        headers[index] = kind, changed(body, rng.randrange(len(body)), rng.randrange(256))
        try:
            outcomes.add(len(launch_digest(igvm(*headers))))
        except WalletError:
            outcomes.add("refused")
    assert outcomes == {48, "refused"}
