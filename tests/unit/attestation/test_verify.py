"""The verifier accepts AMD's reports, and each of its checks refuses what it should."""

import subprocess
import sys
from dataclasses import asdict, replace
from datetime import datetime, timedelta

import pytest
from testkit.formats.amd_evidence import (
    CASES,
    CHIP,
    DEBUG,
    GENOA,
    GENOA_V5,
    MILAN,
    MILAN_V2,
    NOW,
    TCB,
    TURIN,
    VLEK,
    Case,
    Forger,
    changed,
    refusal,
)
from wallet._attestation import Expectations, Tcb, verify_report

ANYTHING = Expectations(measurements=None, report_data=None)


@pytest.mark.parametrize("name", CASES)
def test_a_report_is_accepted_and_read_correctly(amd, name):
    case = Case(amd, name)
    facts = case.facts
    verified = case.verify(
        measurements=[bytes(48), bytes.fromhex(facts["measurement"])],
        report_data=bytes.fromhex(facts["report_data"]),
        minimum_tcb=Tcb(**facts["reported_tcb"]),
        product=facts["product"],
    )
    assert not verified.emulated
    assert (verified.product, verified.tcb) == (facts["product"], Tcb(**facts["reported_tcb"]))
    for field in "version", "vmpl", "guest_svn", "policy", "platform_info", "signer":
        assert getattr(verified.report, field) == facts[field]
    for field in "measurement", "report_data", "host_data", "chip_id":
        assert getattr(verified.report, field).hex() == facts[field]
    for field in "current_tcb", "committed_tcb", "launch_tcb":
        assert Tcb.decode(getattr(verified.report, field), verified.product) == Tcb(**facts[field])
    assert case.verify(certificates=verified.chain) == verified


@pytest.mark.parametrize("name", [MILAN_V2, GENOA_V5, VLEK, TURIN])
def test_a_change_to_any_byte_of_a_report_is_refused(amd, name):
    case = Case(amd, name)
    certificates = case.verify().chain
    for offset in range(len(case.report)):
        report = changed(case.report, offset, 1 << offset % 8)
        # The expectations are not what refuses it.
        check = refusal(case.verify, report, certificates).check
        assert check not in ("VMPL", "debug", "migration agent"), offset


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("link", range(3))
def test_a_change_to_any_byte_of_a_certificate_is_refused(amd, link):
    case = Case(amd, TURIN)
    chain = case.verify().chain
    for offset in range(len(chain[link])):
        certificates = list(chain)
        certificates[link] = changed(chain[link], offset, 1 << offset % 8)
        assert refusal(case.verify, certificates=certificates).check, offset


def test_a_signatures_count_of_unused_bits_must_be_zero():
    # DER allows a count of 1 only if the last bit is clear.
    forger = next(forger for forger in iter(Forger, None) if forger.signer[-1] % 2 == 0)
    forger.certificates[0] = changed(forger.signer, len(forger.signer) - 256 - 1)
    assert refusal(forger.verify).check == "certificate format"


def test_a_refusal_names_the_check_and_both_values(amd):
    case = Case(amd, MILAN)
    assert str(refusal(case.verify, measurements=[b"\xab" * 48])) == (
        f"measurement check failed: expected {'ab' * 48}, found {case.facts['measurement']}"
        ". What a report shows never belongs in `monitors`"
    )


@pytest.mark.parametrize(
    ("name", "expect", "check"),
    [
        (MILAN, {"measurements": []}, "measurement"),
        (MILAN, {"report_data": b"\1" * 64}, "report data"),
        (MILAN, {"report_data": b""}, "report data"),
        (MILAN, {"vmpl": 1}, "VMPL"),
        (VLEK, {"vmpl": 0}, "VMPL"),
        (DEBUG, {"allow_debug": False}, "debug"),
        (GENOA, {"product": "Milan"}, "product"),
        (MILAN, {"minimum_tcb": Tcb(fmc=1)}, "minimum TCB"),
    ],
)
def test_an_unmet_expectation_is_refused(amd, name, expect, check):
    assert refusal(Case(amd, name).verify, **expect).check == check


def test_the_defaults_are_the_strict_ones():
    assert (ANYTHING.vmpl, ANYTHING.allow_debug) == (0, False)
    with pytest.raises(TypeError):
        Expectations()


@pytest.mark.parametrize("level", asdict(Tcb()))
def test_each_patch_level_must_meet_its_own_minimum(amd, level):
    case = Case(amd, TURIN)
    minimum = Tcb(**{level: case.facts["reported_tcb"][level] + 1})
    assert refusal(case.verify, minimum_tcb=minimum).check == "minimum TCB"


@pytest.mark.parametrize(
    ("offset", "name"), [(0x38, "current"), (0x1E0, "committed"), (0x1F0, "launch")]
)
def test_the_minimum_holds_for_every_tcb_in_the_report(offset, name):
    old = {offset: TCB[:6] + b"\7" + TCB[7:]}
    assert Forger().verify(old, minimum_tcb=Tcb(snp=7))
    assert refusal(Forger().verify, old, minimum_tcb=Tcb(snp=8)).found.startswith(name)


@pytest.mark.parametrize(
    ("fields", "check"),
    [
        ({0x00: b"\1"}, "report version"),
        ({0x00: b"\6"}, "report version"),
        ({0x0A: b"\7"}, "migration agent"),
        ({0x30: b"\xff" * 4}, "VMPL"),
        ({0x34: b"\2"}, "signature algorithm"),
        ({0x48: b"\x1c"}, "signing key"),
        ({0x48: b"\x04"}, "signer"),
        ({0x180: TCB[:7] + b"\xff"}, "TCB"),
        ({0x1A0: changed(CHIP, 63)}, "chip id"),
    ],
)
def test_a_well_signed_report_is_still_checked(fields, check):
    assert refusal(Forger().verify, fields).check == check


def test_a_masked_chip_id_and_version_4_are_accepted():
    assert Forger().verify({0x00: b"\4", 0x1A0: bytes(64)}).report.version == 4


@pytest.mark.parametrize(("arc", "check"), [("2", "product"), ("3.3", "TCB"), ("4", "chip id")])
def test_a_signer_without_one_of_amds_extensions_is_refused(arc, check):
    assert refusal(Forger(without=arc).verify).check == check


def test_another_root_is_trusted_only_when_passed_even_under_amds_names():
    forger = Forger()
    arguments = forger.report(), forger.certificates, ANYTHING
    assert refusal(verify_report, *arguments, at=NOW).check == "root"
    other = Forger(ends=(2040, 2040, 2041))
    assert refusal(verify_report, *arguments, at=NOW, test_root=other.signer).check == "root"
    assert verify_report(*arguments, at=NOW, test_root=forger.root).emulated


def test_a_test_root_does_not_make_hardware_emulated(amd):
    assert not Case(amd, MILAN).verify(test_root=Forger().root).emulated


def test_amds_root_does_not_vouch_for_a_forged_link(amd):
    forger, genuine = Forger(), Case(amd, MILAN).verify().chain
    for links in [forger.signer, *genuine[1:]], [forger.signer, forger.intermediate, genuine[2]]:
        assert refusal(verify_report, forger.report(), links, ANYTHING, at=NOW).check == "chain"


def test_an_intermediate_must_be_an_authority():
    assert refusal(Forger(intermediate_is_ca=False).verify).check == "chain"


def test_a_missing_link_is_named(amd):
    case = Case(amd, GENOA)
    chain = case.verify().chain
    for missing, name in enumerate(["VCEK", "SEV-Genoa", "ARK-Genoa"]):
        rest = chain[:missing] + chain[missing + 1 :]
        assert name in refusal(case.verify, certificates=rest).expected


def test_another_chips_certificate_is_refused_but_may_be_mixed_in(amd):
    case, other = Case(amd, GENOA), Case(amd, GENOA_V5)
    assert refusal(case.verify, certificates=[other.signer, other.chain]).check == "chip id"
    assert case.verify(certificates=[other.signer, case.chain, case.signer]) == case.verify()


def test_validity_ends_on_the_second(amd):
    case, second = Case(amd, VLEK), timedelta(seconds=1)
    dates = case.facts["signer_cert"]
    start, end = (datetime.fromisoformat(dates[key]) for key in ("not_before", "not_after"))
    assert case.verify(at=start) == case.verify(at=end)
    for at in start - second, end + second:
        assert refusal(case.verify, at=at).check == "validity"
    with pytest.raises(ValueError, match="time zone"):
        case.verify(at=start.replace(tzinfo=None))


@pytest.mark.parametrize("ends", [(2029, 2040, 2040), (2040, 2029, 2040), (2040, 2040, 2029)])
def test_every_link_must_be_in_date(ends):
    assert refusal(Forger(ends=ends).verify).check == "validity"


def test_a_renewed_signer_is_found_beside_the_expired_one():
    forger = Forger()
    forger.certificates.append(replace(forger, ends=(2029, 2040, 2040)).signer)
    assert forger.verify().chain[0] == forger.signer


def test_amds_revocation_lists(amd):
    milan, genoa = ((amd / f"crl/{name}.crl.der").read_bytes() for name in ("milan", "genoa"))
    case = Case(amd, DEBUG)
    assert case.verify(crls=[genoa, milan]) == case.verify()
    assert refusal(case.verify, crls=[genoa]).check == "CRL issuer"
    assert refusal(Case(amd, GENOA).verify, crls=[genoa]).check == "CRL validity"
    assert refusal(case.verify, crls=[Forger().crl()]).check == "CRL signature"
    for offset in range(len(milan)):
        report = refusal(case.verify, crls=[changed(milan, offset, 1 << offset % 8)])
        assert report.check.startswith("CRL"), offset


def test_a_revoked_intermediate_is_refused():
    forger = Forger()
    assert forger.verify(crls=[forger.crl(99)])
    assert refusal(forger.verify, crls=[forger.crl(2)]).check == "revocation"
    assert refusal(forger.verify, crls=[forger.crl(), forger.crl(2)]).check == "revocation"
    assert refusal(forger.verify, crls=[forger.crl(until=2029)]).check == "CRL validity"
    assert refusal(forger.verify, crls=[forger.crl(key="ask")]).check == "CRL signature"


def test_a_name_in_a_certificate_cannot_steer_the_terminal():
    assert "\\x1b[2J\\n" in refusal(Forger(signer_name="\x1b[2J\n").verify).found


def test_the_verifier_imports_no_slow_package():
    code = "import sys, wallet._client.kds; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"httpx", "pydantic", "rich"} & set(modules)
