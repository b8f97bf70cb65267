"""Providers, clients and receipts hold a node to the floor, the revocation list and the chips."""

from dataclasses import replace

import pytest
from click.testing import CliRunner
from testkit.formats.amd_evidence import CHIP
from testkit.stand_ins.host_monitor import PLATFORM, HostMonitor, appraiser, chip
from testkit.stand_ins.key_server import key_server
from wallet import Client, Unavailable, VerificationError
from wallet._attestation import floor
from wallet._attestation.certificates import load_certificates
from wallet._attestation.chain import AMD_ROOTS
from wallet._cli import main
from wallet._client.app import issue
from wallet._provider.keys import Keys


@pytest.fixture
def raise_floor(monkeypatch):
    """Stands for a later Wallet, which knows of one more break."""

    def install():
        later = floor.Break("SB-9999", "2099-01", snp={"Genoa": 99})
        monkeypatch.setattr(floor, "BREAKS", (*floor.BREAKS, later))
        monkeypatch.setattr(floor, "DATE", later.date)

    return install


def call(node, app):
    return Client(node, app, chip().root).invoke("score", 1)


def test_a_provider_gives_no_key_to_a_node_under_the_floor(provider, built):
    with HostMonitor(report_fields={0x40: b"\0"}) as unchecked:
        with pytest.raises(VerificationError, match=r"floor check failed.*SB-3015"):
            provider.deploy(unchecked, build=built)
        assert not unchecked.provisions


def test_a_provider_gives_no_key_to_a_chip_that_is_not_listed(provider, built, host):
    with pytest.raises(VerificationError, match="chip check failed"):
        provider.deploy(host, build=replace(built, chips=(bytes(64),)))
    assert not host.provisions
    assert call(host, provider.deploy(host, build=replace(built, chips=(CHIP,)))).value == 1


def test_a_client_holds_a_node_to_its_own_floor(provider, built, host, raise_floor):
    app = provider.deploy(host, build=built)
    raise_floor()
    with pytest.raises(VerificationError, match="SB-9999"):
        call(host, app)
    assert not host.inputs


def test_an_old_receipt_keeps_its_verdict_and_says_so(provider, built, host, raise_floor, tmp_path):
    app = provider.deploy(host, build=built)
    receipt = call(host, app).receipt
    receipt.save(tmp_path / "receipt")
    app.save(tmp_path / "app")
    (tmp_path / "root").write_bytes(chip().root)
    line = [
        "verify",
        f"{tmp_path}/receipt",
        f"--app={tmp_path}/app",
        f"--test-root={tmp_path}/root",
    ]
    assert "FLOOR" not in CliRunner().invoke(main, line).output
    raise_floor()
    with pytest.warns(UserWarning, match="UNDER THE FLOOR.*SB-9999 needs snp=99, not 30"):
        assert receipt.verify(app, test_root=chip().root).monitor.under_floor
    done = CliRunner().invoke(main, line)
    assert (done.exit_code, done.output.count("UNDER THE FLOOR")) == (0, 1)


def test_a_node_under_amd_s_root_is_held_to_the_revocation_list(host, tmp_path, monkeypatch):
    monkeypatch.setitem(AMD_ROOTS, load_certificates([chip().root])[0].fingerprint, "Genoa")
    lenient = replace(PLATFORM, waive=("current-CRL",))
    with key_server(tmp_path, monkeypatch) as server:
        assert appraiser(host, lenient).attest()
        with pytest.raises(Unavailable, match="revocation list"):
            appraiser(host).attest()
        server.files["/vcek/v1/Genoa/crl"] = chip().crl(2, until=2999)
        for platform in (PLATFORM, lenient):
            with pytest.raises(VerificationError, match="revocation check failed"):
                appraiser(host, platform).attest()


def test_a_receipt_of_the_app_file_s_own_policy_meets_its_floor(provider, built, host, raise_floor):
    first = provider.deploy(host, build=built)
    receipt = call(host, first).receipt
    changed = replace(built.functions["score"], timeout=2.5)
    second = provider.deploy(host, build=replace(built, functions={"score": changed}))
    raise_floor()
    for app in (first, second):
        app._platform = built.platform
    with pytest.raises(VerificationError, match="floor check failed"):
        receipt.verify(first, test_root=chip().root)
    with pytest.warns(UserWarning, match="UNDER THE FLOOR"):
        assert receipt.verify(second, test_root=chip().root).earlier


def test_an_earlier_policy_excuses_only_a_floor_that_the_app_once_had(
    provider, built, host, raise_floor
):
    first = provider.deploy(host, build=built)
    receipt, signer = call(host, first).receipt, Keys(provider.keys).signer
    raise_floor()
    later = replace(first._policy, version=first.version + 1)
    with pytest.raises(VerificationError, match="floor check failed"):
        receipt.verify(issue(signer, later, built.platform), test_root=chip().root)
    descended = issue(signer, later, built.platform, first)
    for app in (
        descended,
        issue(signer, replace(later, version=1 << 40), built.platform, descended),
    ):
        with pytest.warns(UserWarning, match="UNDER THE FLOOR"):
            assert receipt.verify(app, test_root=chip().root).earlier
