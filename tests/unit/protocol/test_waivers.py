"""The app file carries the floor, the waivers and the chips to callers, and keys follow them."""

from dataclasses import replace

import pytest
from testkit.formats.amd_evidence import CHIP
from testkit.stand_ins.host_monitor import HostMonitor, chip
from wallet import Client, VerificationError
from wallet._attestation import floor
from wallet._client.app import issue

ALIAS_CHECK = ("SB-3015",)


@pytest.fixture
def unchecked():
    with HostMonitor(report_fields={0x40: b"\0"}) as monitor:
        yield monitor


def call(node, app):
    return Client(node, app, chip().root).invoke("score", 1)


@pytest.mark.filterwarnings("error")
def test_a_waiver_holds_for_callers_and_their_receipts(provider, built, unchecked):
    app = provider.deploy(unchecked, build=replace(built, waive=ALIAS_CHECK))
    proved = call(unchecked, app).receipt.verify(app, test_root=chip().root)
    assert [each.name for each in proved.monitor.under_floor] == [*ALIAS_CHECK]


def test_a_caller_and_a_receipt_are_held_to_the_caller_s_own_app_file(tenant, unchecked):
    strict = replace(tenant.platform, floor=floor.DATE)
    tenant.platform = replace(strict, waive=ALIAS_CHECK)
    receipt = tenant.deploy(unchecked).invoke("score", 1).receipt
    elsewhere = replace(tenant.platform, chips=(bytes(64),))
    for platform, check in ((strict, "floor check"), (elsewhere, "chip check")):
        app = issue(tenant.signer, tenant.policy, platform)
        with pytest.raises(VerificationError, match=check):
            call(unchecked, app)
        with pytest.raises(VerificationError, match=check):
            receipt.verify(app, test_root=chip().root)
    assert len(unchecked.inputs) == 1


def test_a_client_does_not_follow_an_app_to_a_new_waiver(provider, built, host):
    client = Client(host, first := provider.deploy(host, build=built), chip().root)
    provider.deploy(host, build=replace(built, waive=ALIAS_CHECK))
    assert client.refresh() is first
    assert client.widenings(client.offered) == ["a waiver of SB-3015"]


def test_the_key_is_rotated_whenever_fewer_processors_pass(provider, built, host, monkeypatch):
    def key(**settings):
        return provider.deploy(host, build=replace(built, **settings))._policy.app_key

    keys = [key(), key(waive=ALIAS_CHECK), key(), key(chips=(CHIP,)), key()]
    monkeypatch.setattr(floor, "DATE", "2099-01")
    keys.append(key())
    assert [keys.index(each) for each in keys] == [0, 0, 2, 3, 3, 5]
