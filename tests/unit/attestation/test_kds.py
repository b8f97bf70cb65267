"""The key server's client, against a mock on the loopback interface."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import pairwise

import pytest
from testkit.formats.amd_evidence import (
    GENOA,
    GENOA_V5,
    MILAN,
    MILAN_V2,
    TURIN,
    VLEK,
    Case,
    Forger,
    refusal,
)
from testkit.stand_ins.key_server import key_server
from wallet._client import kds
from wallet._errors import Unavailable

TURIN_VCEK = "/vcek/v1/Turin/59790fb1c39f35c1?fmcSPL=1&blSPL=1&teeSPL=1&snpSPL=4&ucodeSPL=81"
TURIN_CHAIN = "/vcek/v1/Turin/cert_chain"


def offer(server, amd, name):
    case = Case(amd, name)
    facts, tcb = case.facts["signer_cert"], case.facts["reported_tcb"]
    base = f"/{case.facts['signer'].lower()}/v1/{case.facts['product']}"
    query = "blSPL={bootloader}&teeSPL={tee}&snpSPL={snp}&ucodeSPL={microcode}".format(**tcb)
    vcek = TURIN_VCEK if name == TURIN else f"{base}/{facts['hwid']}?{query}"
    server.files |= {f"{base}/cert_chain": case.chain, vcek: case.signer}
    return case


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    set_year(monkeypatch, 2027)
    with key_server(tmp_path, monkeypatch) as server:
        yield server


def set_year(monkeypatch, year):
    class Clock:
        @staticmethod
        def now(zone):
            return datetime(year, 1, 1, tzinfo=zone)

    monkeypatch.setattr(kds, "datetime", Clock)


@pytest.mark.parametrize("name", [MILAN_V2, MILAN, GENOA, TURIN])
def test_a_chain_is_fetched_once(amd, server, name):
    case = offer(server, amd, name)
    for _ in range(2):
        assert case.verify(certificates=kds.complete(case.report, [])) == case.verify()
        assert sorted(server.asked) == sorted(server.files)


def test_a_report_of_version_2_tries_each_product(amd, server):
    offer(server, amd, MILAN)
    case = offer(server, amd, GENOA)
    report = b"\2" + case.report[1:]
    assert case.signer in kds.complete(report, [])
    server.asked.clear()
    assert case.signer in kds.complete(report, [])
    # The changed version breaks the signature, so that the other product is tried as well.
    assert not any("Genoa" in path for path in server.asked)


def test_only_what_is_missing_is_fetched(amd, server):
    case, forger = offer(server, amd, VLEK), Forger()
    assert kds.complete(case.report, [case.chain, case.signer]) == [case.chain, case.signer]
    assert kds.complete(forger.report(), forger.certificates) == forger.certificates
    assert "cloud provider" in refusal(kds.complete, case.report, []).expected
    assert "masked" in refusal(kds.complete, forger.report({0x1A0: bytes(64)}), []).expected
    assert refusal(kds.complete, forger.report({0x188: b"\x17"}), []).check == "product"
    assert server.asked == []
    assert case.verify(certificates=kds.complete(case.report, [case.signer])) == case.verify()
    assert server.asked == ["/vlek/v1/Milan/cert_chain"]


def test_another_chips_or_tcbs_whole_chain_does_not_stop_the_fetch(amd, server):
    case = offer(server, amd, GENOA)
    for other in Case(amd, GENOA_V5), Case(amd, MILAN):
        whole = kds.complete(case.report, [other.signer, other.chain])
        assert case.verify(certificates=whole) == case.verify()
    assert case.verify(certificates=kds.complete(case.report, [*whole[:2], case.signer]))
    # The same chip with another boot loader: the mock is asked, and has no such VCEK.
    updated = case.report[:0x180] + b"\xee" + case.report[0x181:]
    assert "blSPL=238" in refusal(kds.complete, updated, [case.signer, case.chain]).expected


def test_callers_at_the_same_time_share_their_requests(amd, server):
    case = offer(server, amd, TURIN)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: kds.complete(case.report, []), range(6)))
    assert results == [results[0]] * 6
    assert server.asked == [TURIN_CHAIN, TURIN_VCEK]


def test_requests_are_spaced_and_wait_as_long_as_they_are_told(amd, server, monkeypatch):
    monkeypatch.setattr(kds, "_SPACING", 0.3)
    monkeypatch.setattr(kds, "_BACK_OFF", 0.6)
    server.failures = [(429, "1"), (429, None)]
    kds.complete(offer(server, amd, TURIN).report, [])
    gaps = [later - earlier for earlier, later in pairwise(server.times)]
    assert all(gap >= least for gap, least in zip(gaps, [1, 0.6, 0.3], strict=True))


def test_a_long_ban_is_remembered_and_not_waited_for(amd, server):
    server.failures = [(429, "600")]
    case = offer(server, amd, TURIN)
    for _ in range(2):
        with pytest.raises(Unavailable, match=r"try again in (600|5\d\d) s"):
            kds.complete(case.report, [])
    assert len(server.asked) == 1


def test_the_client_gives_up(amd, server):
    case = offer(server, amd, TURIN)
    server.failures = [(429, "0")] * 3 + [(503, None)]
    for message in "limits our rate", "status 503":
        with pytest.raises(Unavailable, match=message):
            kds.complete(case.report, [])
    assert len(server.asked) == 4
    server.files[TURIN_CHAIN] = bytes(1 << 19)
    with pytest.raises(Unavailable, match="too long"):
        kds.complete(case.report, [])
    del server.files[TURIN_CHAIN]
    assert "404" in refusal(kds.complete, case.report, []).found


def test_a_wrong_answer_is_refused_and_not_cached(amd, server):
    case = offer(server, amd, GENOA)
    chain_path, vcek_path = right = dict(server.files)
    for path, wrong in (
        (chain_path, b"<html>Please log in</html>"),
        (chain_path, Case(amd, MILAN).chain),
        (vcek_path, Forger().signer),
        (vcek_path, Case(amd, GENOA_V5).signer),
    ):
        server.files = right | {path: wrong}
        assert refusal(kds.complete, case.report, []).check
    server.files = right
    assert case.verify(certificates=kds.complete(case.report, [])) == case.verify()


def test_a_damaged_or_expired_cache_is_renewed(amd, server, tmp_path, monkeypatch):
    case = offer(server, amd, TURIN)
    whole = kds.complete(case.report, [])
    for file in (tmp_path / "cache/kds-v1").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert kds.complete(case.report, []) == whole
    set_year(monkeypatch, 2034)
    assert kds.complete(case.report, []) == whole
    assert server.asked == [TURIN_CHAIN, TURIN_VCEK] * 2 + [TURIN_VCEK]


def test_an_empty_address_leaves_only_the_cache(amd, server, monkeypatch):
    cached, other = offer(server, amd, TURIN), offer(server, amd, MILAN)
    whole = kds.complete(cached.report, [])
    monkeypatch.setenv("WALLET_KDS_URL", "")
    assert kds.complete(cached.report, []) == whole
    assert "key server is off" in refusal(kds.complete, other.report, []).expected
    assert len(server.asked) == 2
