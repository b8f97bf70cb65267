"""Evidence under test roots that has the files, names and traits of AMD's in `../shared/data`."""

import json
import ssl
from hashlib import sha256, shake_128
from pathlib import Path

from testkit.formats.amd_evidence import CASES, DEBUG, GENOA, TURIN, VLEK
from testkit.formats.forgery import (
    AUTHORITY,
    amd_extensions,
    certificate,
    revocation_list,
    signed_report,
)

# CPUID's family and model.
CPUS = {"Milan": b"\x19\x01", "Genoa": b"\x19\x11", "Turin": b"\x1a\x02"}
TURIN_CHIP = bytes.fromhex("59790fb1c39f35c1")


def write(folder: Path) -> dict[bytes, str]:
    """Fills `folder`. Gives each root's product, by the root's fingerprint."""
    (folder / "crl").mkdir()
    roots = {}
    for product in CPUS:
        name, key = f"ARK-{product}", f"{product}'s ark"
        root = certificate(name, name, (key, key), 3, [AUTHORITY], 2045)
        roots[sha256(root).digest()] = product
        crl = revocation_list(name, key, [], 2025)
        (folder / f"crl/{product.lower()}.crl.der").write_bytes(crl)
        chains = {}
        for signer, issuer in ("VCEK", f"SEV-{product}"), ("VLEK", f"SEV-VLEK-{product}"):
            link = certificate(issuer, name, (issuer, key), 2, [AUTHORITY], 2045)
            chains[signer] = issuer, ssl.DER_cert_to_PEM_cert(link) + ssl.DER_cert_to_PEM_cert(root)
        for case in CASES:
            if (facts := _facts(case))["product"] == product:
                _write_case(folder / case, facts, *chains[facts["signer"]])
    return roots


def _facts(case: str) -> dict:
    """What the case's report and signer will say. No two fields of a report have one value."""

    def noise(field: str, size: int) -> str:
        return shake_128(f"{case} {field}".encode()).hexdigest(size)

    product, version, signer, *_ = case.split("-")
    tcb = {"bootloader": 4, "tee": 2, "snp": 20, "microcode": 200}
    chip = None if case == VLEK else noise("chip", 64)
    if case == TURIN:
        tcb = {"fmc": 1, "bootloader": 1, "tee": 1, "snp": 4, "microcode": 81}
        chip = TURIN_CHIP.hex()
    return {
        "product": product.title(),
        "version": int(version[1:]),
        "signer": signer.upper(),
        "vmpl": int(case == VLEK),
        "guest_svn": 7,
        "policy": 0xB0000 if case == DEBUG else 0x30000,
        "debug_allowed": case == DEBUG,
        "platform_info": 0x25,
        "measurement": noise("measurement", 48),
        "report_data": noise("report data", 64),
        "host_data": noise("host data", 32),
        "chip_id": (chip or "").ljust(128, "0"),
        "reported_tcb": tcb,
        **{
            f"{name}_tcb": tcb | {"microcode": tcb["microcode"] + newer}
            for newer, name in enumerate(["launch", "committed", "current"], 1)
        },
        "signer_cert": {
            "hwid": chip,
            "not_before": "2020-01-01T00:00:00+00:00",
            "not_after": f"{2025 if case == VLEK else 2032}-01-01T00:00:00+00:00",
        },
        # The revocation lists have expired by the time of this one case.
        "verify_at": f"{2026 if case == GENOA else 2024}-06-01T00:00:00+00:00",
    }


def _write_case(folder: Path, facts: dict, issuer: str, chain: str) -> None:
    key, dates = f"signer of {folder.name}", facts["signer_cert"]
    chip = dates["hwid"] and bytes.fromhex(dates["hwid"])
    extensions = amd_extensions(facts["product"], facts["reported_tcb"], chip)
    until = int(dates["not_after"][:4])
    signer = certificate(f"SEV-{facts['signer']}", issuer, (key, issuer), 1, extensions, until)
    folder.mkdir()
    (folder / f"{facts['signer'].lower()}.der").write_bytes(signer)
    (folder / "chain.pem").write_text(chain)
    (folder / "report.bin").write_bytes(signed_report(_fields(facts), key))
    (folder / "expected.json").write_text(json.dumps(facts))


def _fields(facts: dict) -> dict[int, bytes]:
    """By their offsets in ATTESTATION_REPORT (SEV-SNP firmware ABI, section 7.3)."""
    numbers = {0x00: "version", 0x04: "guest_svn", 0x08: "policy", 0x30: "vmpl"}
    numbers[0x40] = "platform_info"
    strings = {0x50: "report_data", 0x90: "measurement", 0xC0: "host_data", 0x1A0: "chip_id"}
    tcbs = {0x38: "current", 0x180: "reported", 0x1E0: "committed", 0x1F0: "launch"}
    return {
        0x34: b"\1",
        0x48: b"\4" if facts["signer"] == "VLEK" else b"\0",
        0x188: CPUS[facts["product"]] if facts["version"] >= 3 else b"",
        **{at: facts[name].to_bytes(4, "little") for at, name in numbers.items()},
        **{at: bytes.fromhex(facts[name]) for at, name in strings.items()},
        **{at: _tcb(**facts[f"{name}_tcb"]) for at, name in tcbs.items()},
    }


def _tcb(bootloader: int, tee: int, snp: int, microcode: int, fmc: int | None = None) -> bytes:
    if fmc is None:
        return bytes([bootloader, tee, 0, 0, 0, 0, snp, microcode])
    return bytes([fmc, bootloader, tee, snp, 0, 0, 0, microcode])
