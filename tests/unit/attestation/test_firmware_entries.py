"""One entry names a firmware: it accepts each safe launch of that firmware, and no other."""

from pathlib import Path

import cbor2
import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sevsnpmeasure.gctx import GCTX
from testkit.formats.amd_evidence import Forger, changed, refusal
from testkit.formats.igvm_files import (
    COUNTING,
    DATA,
    context,
    entry_for,
    first_vmsa,
    igvm,
    packer,
    page,
    reset_vmsa,
    small_firmware,
    small_launch,
    vmsas,
)
from wallet import App, Receipt, VerificationError, WalletError
from wallet._attestation import vmsa
from wallet._attestation.igvm import PageType, launch_pages
from wallet._attestation.launch import firmware_measurement, for_host, launch_digest
from wallet._attestation.platform import Platform
from wallet._build import firmware
from wallet._cli import calls, main
from wallet._client.app import issue
from wallet._formats import crypto
from wallet._formats.messages import EVIDENCE, PROOF, RECEIPT, RECEIPT_FILE

BEFORE_VMSAS = small_launch()
ENTRY = entry_for(BEFORE_VMSAS)
FIRST, RESET = first_vmsa(), reset_vmsa()
DIRECT = 0x80_0000_2000
RELEASED = Path(__file__).parents[2] / "released/deployed"
LINES = (Path(__file__).parents[2] / "vectors/session.txt").read_text().splitlines()
STORED = {k: bytes.fromhex(v) for k, v in (x.split(" = ") for x in LINES if x[0] != "#")}


@pytest.fixture(scope="module")
def chip():
    return Forger(ends=(2999, 2999, 2999))


@pytest.fixture(scope="module")
def built():
    return firmware.locate().igvm.read_bytes()


def accepted(chip, digest, *entries):
    return bytes.fromhex(chip.verify({0x90: digest}, firmwares=entries).firmware)


def extended(digest, *pages, address=GCTX.VMSA_GPA):
    guest = GCTX(digest)
    guest.VMSA_GPA = address
    for each in pages:
        guest.update_vmsa_page(each)
    return guest.ld()


def by_sev_snp_measure(file):
    """Its digest of the file's pages before the VMSAs."""
    guest = GCTX()
    for each in launch_pages(file):
        match each.type:
            case PageType.NORMAL:
                guest.update_normal_pages(each.address, each.contents(file))
            case PageType.UNMEASURED:
                guest.update_unmeasured_pages(each.address, 4096)
            case PageType.SECRETS:
                guest.update_secrets_page(each.address)
            case PageType.CPUID:
                guest.update_cpuid_page(each.address)
    return guest.ld()


def by_the_igvm_crate(file, folder):
    (folder / "igvm").write_bytes(file)
    return bytes.fromhex(packer("measure", folder / "igvm"))


def test_the_vmsas_agree_with_sev_snp_measure_s_layout():
    assert (vmsa.FIRST, vmsa.reset()) == (FIRST, RESET)


def test_the_built_firmware_starts_with_the_first_vmsa(built):
    last = launch_pages(built)[-1]
    assert (last.address, last.vcpu, last.contents(built)) == (0xFFFF_FFFF_F000, 0, vmsa.FIRST)


@pytest.mark.parametrize("cpus", [1, 2, 8, 64])
def test_the_built_firmware_s_digests_agree_with_two_outside_programs(built, chip, cpus, tmp_path):
    entry, before = firmware_measurement(built), by_sev_snp_measure(built)
    assert entry == entry_for(before)
    digest = extended(before, *vmsas(cpus))
    assert digest == launch_digest(for_host(built, cpus), cpus)
    # The crate knows nothing of the VMSAs that KVM adds.
    assert digest == extended(by_the_igvm_crate(built, tmp_path), *[RESET] * (cpus - 1))
    assert accepted(chip, digest, bytes(48), entry) == entry


def test_so_does_its_digest_with_a_direct_vmsa(built, chip, tmp_path):
    entry, launched = firmware_measurement(built), for_host(built, 8, direct_vmsa=True)
    digest = extended(by_sev_snp_measure(built), FIRST, address=DIRECT)
    assert digest == by_the_igvm_crate(launched, tmp_path) == launch_digest(launched, 8)
    assert accepted(chip, digest, entry) == entry == firmware_measurement(launched)


def test_each_number_of_vcpus_is_accepted_without_any_of_our_parsing(chip):
    assert firmware_measurement(small_firmware()) == ENTRY
    for cpus in range(1, 65):
        digest = small_launch(*vmsas(cpus))
        assert launch_digest(small_firmware(), cpus) == digest
        assert accepted(chip, digest, ENTRY) == ENTRY


UNSAFE = {
    "a vCPU that starts elsewhere": small_launch(FIRST, reset_vmsa(start=0x8000)),
    "the last of 8 starts elsewhere": small_launch(*vmsas(7), reset_vmsa(start=0xFFFF_FFF1)),
    "only one, at the reset vector": small_launch(RESET),
    "65 vCPUs": small_launch(*vmsas(65)),
    "a second first VMSA": small_launch(FIRST, FIRST),
    "the reset state first": small_launch(RESET, FIRST),
    "no restricted injection": small_launch(FIRST, reset_vmsa(features=0x21)),
    "another model": small_launch(FIRST, reset_vmsa(model="EPYC-Milan")),
    "a changed page": small_launch(*vmsas(2), code=changed(COUNTING, 7)),
    "a direct VMSA elsewhere": extended(BEFORE_VMSAS, FIRST, address=DIRECT + 4096),
    "a direct VMSA and another": extended(extended(BEFORE_VMSAS, FIRST, address=DIRECT), FIRST),
}


@pytest.mark.parametrize("name", UNSAFE)
def test_any_other_launch_is_refused_and_its_digest_withheld(chip, name):
    refused = refusal(accepted, chip, UNSAFE[name], ENTRY)
    assert refused.check == "measurement"
    assert UNSAFE[name][:8].hex() not in str(refused) + repr(refused)
    assert "launched wrongly. Only `wallet measure` of a build that you trust" in str(refused)


def test_no_entry_accepts_nothing(chip):
    assert refusal(accepted, chip, small_launch(FIRST)).check == "measurement"


def test_a_whole_launch_digest_accepts_that_launch_and_no_further_vcpu(chip):
    # The firmware of such an entry left the reset vector to the host.
    whole = small_launch(changed(FIRST, 0x178))
    assert accepted(chip, whole, whole) == whole
    for further in [RESET], [FIRST], [FIRST, RESET]:
        assert refusal(accepted, chip, extended(whole, *further), whole).check == "measurement"
    assert refusal(accepted, chip, extended(whole, FIRST, address=DIRECT), whole)


@pytest.mark.parametrize(
    "file",
    [
        small_firmware(changed(FIRST, 0x178)),
        small_firmware(reset_flags=2),
        igvm(page(0xFFFF_F000), context(0), context(1), data=FIRST),
        igvm(page(0xFFFF_F000), context(address=DIRECT + 4096), data=FIRST),
    ],
    ids=["another start", "an unmeasured reset vector", "two contexts", "a VMSA elsewhere"],
)
def test_a_file_that_starts_otherwise_is_named_by_its_whole_launch_digest(file):
    assert firmware_measurement(file) == launch_digest(file)


def test_kvm_s_vmsas_count_last_and_in_the_order_of_their_vcpus():
    file = igvm(context(1), context(0, offset=DATA + 4096), page(0), data=RESET + FIRST)
    guest = GCTX()
    guest.update_normal_pages(0, RESET)
    assert launch_digest(file, 3) == extended(guest.ld(), FIRST, RESET, RESET)


def test_another_guest_s_further_vcpus_get_its_sev_features():
    theirs = reset_vmsa(features=1)
    assert launch_digest(small_firmware(theirs), 2) == small_launch(theirs, theirs)


@pytest.mark.parametrize(
    ("file", "cpus", "direct", "cause"),
    [
        (small_firmware(), 0, False, "from 1 to 64 vCPUs"),
        (small_firmware(), 65, True, "from 1 to 64 vCPUs"),
        (small_firmware(reset_vmsa()), 1, True, "no place for a direct VMSA"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_launched_is_refused(file, cpus, direct, cause):
    with pytest.raises(WalletError, match=cause):
        for_host(file, cpus, direct_vmsa=direct)


def test_a_stored_app_file_that_lists_a_whole_launch_digest_still_verifies_its_receipt():
    app, receipt = App.load(RELEASED / "wallet.app"), Receipt.load(RELEASED / "single.receipt")
    monitor = receipt.verify(app, test_root=RELEASED / "root.der").monitor
    assert app.monitors == [monitor.report.measurement.hex()] == [monitor.firmware]


def receipt_of_a_launch(chip, digest):
    """The stored receipt, as a monitor that was launched with `digest` would have signed it."""
    file, key = RECEIPT_FILE.decode(STORED["call_receipt"], "receipt"), Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes_raw()
    keys = {"nonce": bytes(32), "signing_key": public, "sealing_key": bytes(97)}
    binding = crypto.digest(EVIDENCE.type.encode(), *keys.values())
    evidence = EVIDENCE.encode(**keys, report=chip.report({0x50: binding, 0x90: digest}))
    signed = PROOF.decode(file["proofs"][0]["proof"], "proof")["signed"]
    claims = RECEIPT.decode(crypto.Signed(signed, "proof").unverified, "proof")
    record = RECEIPT.encode(**claims | {"evidence": crypto.digest(evidence)})
    signature = key.sign(crypto._to_be_signed(crypto._EDDSA, record))
    signed = crypto._SIGN1 + cbor2.dumps([crypto._EDDSA, {}, record, signature])
    proof = PROOF.encode(evidence=evidence, signed=signed)
    file["proofs"] = [{"proof": proof, "certificates": chip.certificates}]
    return Receipt(RECEIPT_FILE.encode(**file))


def test_a_receipt_shows_the_app_file_s_entry_and_not_the_launch_digest(chip, tmp_path):
    signer, policy = crypto.private_key(STORED["signer"]), App(STORED["app_file"])._policy
    app, digest = issue(signer, policy, Platform((bytes(48), ENTRY))), small_launch(*vmsas(8))
    receipt = receipt_of_a_launch(chip, digest)
    saved, app_file, root = (tmp_path / name for name in ("receipt", "app", "root"))
    for file, data in (saved, receipt), (app_file, app), (root, chip.root):
        file.write_bytes(bytes(data))
    command = "verify", saved, "--app", app_file, "--test-root", root
    printed = CliRunner().invoke(main, list(map(str, command))).stdout
    assert f"monitor   {ENTRY.hex()}" in printed
    assert digest.hex() not in printed
    assert calls.proof(receipt, app, root)["monitor"] == ENTRY.hex()
    with pytest.raises(VerificationError, match="launched wrongly"):
        receipt_of_a_launch(chip, small_launch(FIRST, FIRST)).verify(app, test_root=root)
