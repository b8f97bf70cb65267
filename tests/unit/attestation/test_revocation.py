"""AMD's revocation list, from a key server on the loopback interface."""

import os
from dataclasses import replace
from datetime import UTC, datetime
from unittest import mock

import pytest
from testkit.formats.amd_evidence import GENOA, MILAN, PATCHED, VLEK, Case, Forger, changed, refusal
from testkit.formats.forgery import revocation_list
from testkit.shared_data import shared_data
from testkit.stand_ins.key_server import key_server
from wallet import Unavailable
from wallet._client import revocation
from wallet._system.home import home

PATH = "/vcek/v1/Genoa/crl"
ASK = 2  # the serial number of the authority that `Forger` makes


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with key_server(tmp_path, monkeypatch) as server:
        yield server


@pytest.fixture
def check():
    verified = Forger(**PATCHED).verify()
    return lambda required=True: revocation.check(verified, required=required)


def crl(*serials, since=2021, until=2999, key="ark"):
    return revocation_list("ARK-Genoa", key, serials, until, since=datetime(since, 1, 1))


def next_day():
    for file in home("cache", "kds-v1").iterdir():
        os.utime(file, (0, 0))


def set_date(monkeypatch, *date):
    now = datetime(*date, tzinfo=UTC)
    monkeypatch.setattr(revocation, "datetime", mock.Mock(now=lambda _: now))


@pytest.mark.parametrize(
    ("name", "path"),
    [(GENOA, PATH), (MILAN, "/vcek/v1/Milan/crl"), (VLEK, "/vlek/v1/Milan/crl")],
)
def test_amd_s_lists_serve_until_they_expire(server, monkeypatch, name, path):
    amd = shared_data("amd")
    verified = Case(amd, name).verify()
    genuine = (amd / f"crl/{verified.product.lower()}.crl.der").read_bytes()
    set_date(monkeypatch, 2023, 1, 1)
    server.files[path] = changed(genuine, len(genuine) - 1)
    with pytest.raises(Unavailable, match="CRL signature"):
        revocation.check(verified, required=True)
    server.files[path] = genuine
    for _ in range(2):
        revocation.check(verified, required=True)
    assert server.asked == [path, path]
    set_date(monkeypatch, 2024, 1, 1)
    with pytest.raises(Unavailable, match="has expired"):
        revocation.check(verified, required=True)


@pytest.mark.parametrize("required", [True, False])
def test_the_authority_that_amd_has_revoked_is_refused_even_by_an_expired_list(server, required):
    amd = shared_data("amd")
    verified = Case(amd, GENOA).verify()
    signer, authority, root = verified.chain
    # Today's authority with the serial number of Genoa's first, which is the one on the list.
    first = authority.replace(bytes.fromhex("0203020002"), bytes.fromhex("0203020001"), 1)
    server.files[PATH] = (amd / "crl/genoa.crl.der").read_bytes()
    revoked = replace(verified, chain=(signer, first, root))
    assert refusal(revocation.check, revoked, required=required).check == "revocation"


def test_a_revocation_arrives_within_a_day_and_no_older_list_undoes_it(server, check):
    server.files[PATH] = crl()
    check()
    server.files[PATH] = crl(ASK, since=2022)
    check()
    assert server.asked == [PATH]
    for _ in range(2):
        next_day()
        assert refusal(check).check == "revocation"
        server.files[PATH] = crl()
    assert server.asked == [PATH] * 3


@pytest.mark.parametrize("answer", [b"", b"<html>", crl(key="ask"), crl(until=2022)], ids=range(4))
def test_without_a_current_list_a_node_is_refused_unless_the_app_waives_that(server, check, answer):
    server.files[PATH] = answer
    with pytest.raises(Unavailable, match=r"revocation list for Genoa.*current-CRL"):
        check()
    check(required=False)
    assert server.asked == [PATH]
    server.files[PATH] = crl()
    check()


@pytest.mark.parametrize("outage", ["off", "failing"])
def test_offline_the_kept_list_serves_until_it_expires(server, check, monkeypatch, outage):
    server.files[PATH] = crl(until=2900)
    check()
    next_day()
    server.failures += [(503, None)] * 9
    if outage == "off":
        monkeypatch.setenv("WALLET_KDS_URL", "")
    check()
    check()
    assert len(server.asked) == 1 + (outage == "failing")
    set_date(monkeypatch, 2901, 1, 1)
    with pytest.raises(Unavailable):
        check()
