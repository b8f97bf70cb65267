"""The floor, the chips and the waivers: which reports an app accepts, and what Wallet says."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner
from testkit.apps import wallet, write
from testkit.formats.amd_evidence import (
    CHIP,
    GENOA,
    GENOA_V5,
    MILAN,
    MILAN_V2,
    PATCHED,
    TURIN,
    VLEK,
    Case,
    Forger,
    refusal,
)
from testkit.shared_data import shared_data
from wallet import VerificationError, WalletError
from wallet._artifacts import prebuilt
from wallet._artifacts.built import BuiltApp
from wallet._attestation import Tcb, floor
from wallet._attestation.platform import WAIVERS, Platform
from wallet._build.config import Config
from wallet._cli import main

MONITOR = bytes(48)
ANY = Platform((MONITOR,))
# The lowest that each processor must show: its CPUID, snp, microcode and mitigation bits.
LOWEST = {
    "Milan": ("190101", 31, 0xDE, [1, 2]),
    "Milan-X": ("190102", 31, 0x47, [1, 2]),
    "Genoa": ("191101", 30, 0x5B, [1, 2, 6]),
    "Genoa-X": ("191102", 30, 0x5B, [1, 2, 6]),
    "Genoa-Bergamo": ("19a002", 30, 0x1F, [1, 2, 6]),
    "Turin": ("1a0201", 8, 0x76, [0, 12]),
    "Turin-Dense": ("1a1100", 8, 0x4E, [0, 12]),
}


def names(verified):
    return [each.name for each in verified.under_floor]


@pytest.mark.parametrize("processor", LOWEST)
def test_a_processor_meets_its_floor_and_nothing_lower_does(processor):
    product, (cpu, snp, microcode, bits) = processor.partition("-")[0], LOWEST[processor]

    def tcb(snp=snp, microcode=microcode):
        levels = bytearray(8)
        levels[3 if product == "Turin" else 6], levels[7] = snp, microcode
        return bytes(levels)

    def vector(without=None):
        return sum(1 << bit for bit in bits if bit != without).to_bytes(8, "little")

    fields = PATCHED["fields"] | {0x188: bytes.fromhex(cpu), 0x1F8: vector(), 0x200: vector()}
    chip = Forger(product=product, tcb=tcb(), fields=fields)
    platform = replace(ANY, waive=("BadFuse",) * (product == "Milan"))
    platform.check_running(chip.verify())

    levels = (tcb(snp=snp - 1), tcb(microcode=microcode - 1))
    changes = [{at: lower} for at in (0x38, 0x1E0, 0x1F0) for lower in levels]
    changes += [{at: vector(bit)} for at in (0x1F8, 0x200) for bit in bits]
    changes += [{0x40: b"\xdf"}, {0: b"\4"}, {0: b"\2"}, {0x18A: b"\x0f"}]
    lower = [chip.verify(change) for change in changes]
    for reported in levels:
        old = Forger(product=product, tcb=reported, fields=fields)
        lower.append(old.verify(dict.fromkeys((0x38, 0x1E0, 0x1F0), tcb())))
    for verified in lower:
        assert refusal(platform.check_running, verified).check == "floor"


def test_a_report_cannot_borrow_the_levels_of_another_product_s_processor():
    assert "SB-3027" in names(Forger(**PATCHED).verify({0x188: bytes.fromhex("190102")}))


def test_milan_is_refused_at_any_level_until_the_app_waives_its_break():
    fields = PATCHED["fields"] | {0x188: b"\x19\1\1", 0x1F8: b"\xff" * 16}
    verified = Forger(tcb=b"\xff" * 8, fields=fields).verify()
    named = replace(ANY, product="Milan")
    assert "BadFuse needs a processor other" in refusal(named.check_running, verified).found
    replace(ANY, waive=("BadFuse",)).check_running(verified)


def test_only_a_waiver_lowers_the_floor_and_only_by_its_own_break():
    verified = Forger(**PATCHED).verify({0x40: b"\0", 0x200: b"\x3f"})
    assert names(verified) == ["SB-3015", "SB-3059"]
    for platform in (replace(ANY, min_tcb=Tcb(snp=22)), replace(ANY, floor="2020-01")):
        assert "SB-3015" in refusal(platform.check_running, verified).found
    found = refusal(replace(ANY, waive=("SB-3015",)).check_running, verified).found
    assert found == "that SB-3059 needs bit 6 of the mitigation vectors"
    replace(ANY, waive=("SB-3015", "SB-3059", "SB-9999")).check_running(verified)


def test_the_past_is_held_to_the_floor_of_its_day():
    verified = Forger(**PATCHED).verify({0x200: b"\x3f"})
    for date in ("", "2026-10"):
        replace(ANY, floor=date).check_past(verified)
    assert refusal(replace(ANY, floor="2026-11").check_past, verified).check == "floor"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (GENOA, "SB-3020 SB-3027 SB-3016 SB-3059 SB-3061"),
        (GENOA_V5, "SB-3020 SB-3027 SB-3016 SB-3059 SB-3061"),
        (TURIN, "SB-3059 SB-3061"),
        (MILAN, "SB-3020 SB-3027 SB-3016 SB-3030 BadFuse SB-3059"),
        (VLEK, "SB-3019 SB-3020 SB-3027 SB-3016 SB-3030 BadFuse SB-3059"),
        (MILAN_V2, "SB-3015 SB-3019 SB-3020 SB-3027 SB-3016 SB-3030 BadFuse SB-3059"),
    ],
)
def test_amd_s_own_reports_lack_the_fixes_that_came_after_them(name, expected):
    assert names(Case(shared_data("amd"), name).verify()) == expected.split()


def test_report_verify_keeps_its_verdict_and_says_what_is_missing(tmp_path):
    chip = Forger(**PATCHED)
    files = dict(zip(("vcek", "ask", "ark"), chip.certificates, strict=True))
    write(tmp_path, files | {"new": chip.report(), "old": chip.report({0x40: b"\0"})})

    def verify(name, *more):
        options = [f"--certs={tmp_path / file}" for file in files] + [f"--test-root={tmp_path}/ark"]
        done = CliRunner().invoke(main, ["report", "verify", str(tmp_path / name), *options, *more])
        assert done.exit_code == 0
        return done.stdout

    assert "FLOOR" not in verify("new") and json.loads(verify("new", "--json"))["under_floor"] == []
    assert f"UNDER THE FLOOR of {floor.DATE}" in verify("old") and "SB-3015" in verify("old")
    verdict = json.loads(verify("old", "--json"))
    assert (verdict["verified"], verdict["under_floor"][0]["name"]) == (True, "SB-3015")


def test_a_chip_is_known_by_its_certificate():
    chip, masked = Forger(), {0x1A0: bytes(64)}
    assert chip.verify(chips=[bytes(64), CHIP]) and chip.verify(masked, chips=[CHIP])
    for fields in ({}, masked):
        assert refusal(chip.verify, fields, chips=[bytes(64)]).found == CHIP.hex()
    vlek = Forger(signer_name="SEV-VLEK", fields={0x48: b"\4"})
    assert vlek.verify() and refusal(vlek.verify, chips=[CHIP]).check == "chip"


NARROW = Platform((MONITOR,), chips=(CHIP,), floor="2026-11", waive=("SB-3061",))


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"chips": ()}, "any chip"),
        ({"chips": (CHIP, bytes(64))}, f"the chip {'0' * 128}"),
        ({"floor": "2026-05"}, "firmware under the floor of 2026-11"),
        ({"floor": ""}, "firmware under the floor of 2026-11"),
        ({"waive": ("SB-3061", "BadFuse")}, "a waiver of BadFuse"),
    ],
)
def test_each_setting_is_recorded_shown_and_can_widen(change, phrase):
    wider = replace(NARROW, **change)
    assert (wider.widenings(NARROW), NARROW.widenings(wider)) == ([phrase], [])
    assert Platform.decode(wider.record, "app file") == wider
    assert wider.describe() != NARROW.describe()


def test_a_record_with_a_date_or_a_name_that_is_none_is_refused():
    for old, new in ((b"2026-11", b"\x1b[2J-11"), (b"SB-3061", b"SB\n3061")):
        with pytest.raises(VerificationError, match="app file refused"):
            Platform.decode(NARROW.record.replace(old, new), "app file")


def settings(tmp_path, lines):
    text = f"version = 1\n[functions.f]\n[platform]\n{lines}"
    return Config(write(tmp_path, {"wallet.toml": text}) / "wallet.toml").platform


def test_the_settings_go_from_wallet_toml_through_a_prebuilt_app(tmp_path):
    lines = f'chips = ["{CHIP.hex().upper()}", "{"ab" * 8}"]\nwaive = ["amd-sb-3061", "badfuse"]'
    table = settings(tmp_path, lines)
    built = BuiltApp({}, (MONITOR,), Tcb(), None, chips=table.chip_ids, waive=table.waivers)
    prebuilt.save(built, tmp_path / "out")
    chips, waive = (CHIP, b"\xab" * 8 + bytes(56)), ("BadFuse", "SB-3061")
    expected = Platform((MONITOR,), chips=chips, floor=floor.DATE, waive=waive)
    assert prebuilt.load(tmp_path / "out").platform == expected


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("chips = []", "chips: it should have at least 1"),
        ('chips = ["ab"]', "chips: 'ab' is not a chip's id"),
        ('waive = ["all"]', f"waive: 'all' is none of {WAIVERS[0]}, "),
    ],
)
def test_a_mistaken_setting_is_refused(tmp_path, line, problem):
    with pytest.raises(WalletError, match=f"line 4: platform.{problem}"):
        settings(tmp_path, line)


def test_init_suggests_the_floor_s_level_and_none_that_refuses_a_patched_processor(tmp_path):
    wallet("init", tmp_path)
    (line,) = (n for n in (tmp_path / "wallet.toml").read_text().splitlines() if "min_tcb" in n)
    assert settings(tmp_path, line.removeprefix("# ")).min_tcb == Tcb(snp=LOWEST["Genoa"][1])
